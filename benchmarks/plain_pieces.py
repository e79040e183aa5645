"""Cut labelled figures into pieces in the plainest way, to judge a classifier.

It shares no code with pcmamba.datasets.breaking, so a score on these pieces is not a score on
the habits of the breaker that made the training set.

    python benchmarks/plain_pieces.py OUT FIGURE.ply [FIGURE.ply ...]

Each FIGURE is named <subject>-<n>.ply and has a per-vertex `label`. Pieces are saved as
OUT/<class>/<subject>/<name>-<size>-<kind>-<n>.ply.
"""

import argparse
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

CLASSES = ["arm", "body", "head", "leg"]
SIZES = ["whole", "half", "quarter", "eighth"]
CRUMB = 0.2  # of the area of the class's largest part
WALL = 0.012  # of the square root of the figure's area: about 16 mm at life size
LONGEST_EDGE = 0.03  # likewise


class PlainPiece(NamedTuple):
    mesh: trimesh.Trimesh
    label: int
    size: str
    kind: str


def plain_pieces(
    figure: trimesh.Trimesh, labels: np.ndarray, rng: np.random.Generator
) -> Iterator[PlainPiece]:
    """Every part of a welded mesh at every size, as an open patch and as a hollow shell."""
    extent = np.sqrt(figure.area)
    inwards = -np.sign(figure.volume) * WALL * extent
    for label, part in parts(figure, labels):
        patches = [
            part.subdivide() if part.edges_unique_length.mean() > LONGEST_EDGE * extent else part
        ]
        for size in SIZES:
            if size != "whole":
                patches = [half for patch in patches for half in halves(patch, rng)]
            for patch in patches:
                for kind, mesh in (("patch", patch), ("shell", hollow(patch, inwards))):
                    turned = Rotation.from_quat(rng.normal(size=4)).apply(
                        mesh.vertices - mesh.centroid
                    )
                    yield PlainPiece(
                        trimesh.Trimesh(turned, mesh.faces, process=False), label, size, kind
                    )


def parts(figure: trimesh.Trimesh, labels: np.ndarray) -> Iterator[tuple[int, trimesh.Trimesh]]:
    for label in range(len(CLASSES)):
        own = np.flatnonzero((labels[figure.faces] == label).all(1))
        groups = trimesh.graph.connected_components(
            figure.face_adjacency, nodes=own, engine="scipy"
        )
        areas = [figure.area_faces[group].sum() for group in groups]
        for group, area in zip(groups, areas):
            if area >= CRUMB * max(areas):
                yield label, subset(figure, group)


def subset(mesh: trimesh.Trimesh, faces: np.ndarray) -> trimesh.Trimesh:
    used, corners = np.unique(mesh.faces[faces], return_inverse=True)
    return trimesh.Trimesh(mesh.vertices[used], corners.reshape(-1, 3), process=False)


def halves(patch: trimesh.Trimesh, rng: np.random.Generator) -> list[trimesh.Trimesh]:
    """Split the area equally by a plane: across the longest axis or, as often, at random."""
    centres, areas = patch.triangles_center, patch.area_faces
    normal = rng.normal(size=3)
    if rng.random() < 0.5:
        normal = np.linalg.eigh(np.cov(centres.T, aweights=areas))[1][:, -1]
    order = np.argsort(centres @ normal)
    middle = np.searchsorted(np.cumsum(areas[order]), areas.sum() / 2)
    return [subset(patch, faces) for faces in np.split(order, [middle])]


def hollow(patch: trimesh.Trimesh, offset: float) -> trimesh.Trimesh:
    """The patch, a copy moved along its normals, and a band that joins their borders."""
    return walled(patch, patch.vertices + offset * patch.vertex_normals)


def thick_eighths(head: trimesh.Trimesh, rng: np.random.Generator) -> list[trimesh.Trimesh]:
    """Eighths of a head, around a smooth hollow: an ellipsoid of 0.7 times the head's size."""
    spread = np.cov(head.triangles_center.T, aweights=head.area_faces)
    precision = np.linalg.inv(3 * spread)  # on a sphere, each coordinate has a third of r²
    patches = [head]
    for _ in range(3):
        patches = [half for patch in patches for half in halves(patch, rng)]
    sherds = []
    for patch in patches:
        offsets = patch.vertices - head.centroid
        radii = np.sqrt(((offsets @ precision) * offsets).sum(1, keepdims=True))
        sherd = walled(patch, head.centroid + offsets * np.minimum(0.7 / radii, 0.95))
        sherd.vertices = Rotation.from_quat(rng.normal(size=4)).apply(sherd.vertices)
        sherds.append(sherd)
    return sherds


def walled(patch: trimesh.Trimesh, inner: np.ndarray) -> trimesh.Trimesh:
    count = len(patch.vertices)
    start, end = patch.edges[trimesh.grouping.group_rows(patch.edges_sorted, require_count=1)].T
    band = np.c_[end, start, start + count, end, start + count, end + count].reshape(-1, 3)
    vertices = np.vstack([patch.vertices, inner])
    return trimesh.Trimesh(
        vertices, np.vstack([patch.faces, patch.faces[:, ::-1] + count, band]), process=False
    )


def read_figure(path: Path) -> tuple[trimesh.Trimesh, np.ndarray]:
    figure = trimesh.load(path, process=False)
    return figure, np.ravel(figure.metadata["_ply_raw"]["vertex"]["data"]["label"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("figures", type=Path, nargs="+")
    parser.add_argument("--exclude", nargs="+", default=[], help="file names without .ply")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for path in options.figures:
        if path.stem in options.exclude:
            continue
        rng = np.random.default_rng([options.seed, zlib.crc32(path.stem.encode())])
        pieces = list(plain_pieces(*read_figure(path), rng))
        for number, piece in enumerate(pieces):
            folder = options.out / CLASSES[piece.label] / path.stem.split("-")[0]
            folder.mkdir(parents=True, exist_ok=True)
            piece.mesh.export(folder / f"{path.stem}-{piece.size}-{piece.kind}-{number}.ply")
        print(f"{path.name}: {len(pieces)} pieces")


if __name__ == "__main__":
    main()
