"""Measure how well `classify` finds the pieces in a scan, and leaves single pieces whole.

    python benchmarks/scenes.py DATA [--develop] [--count N] [--sheet FILE.png]

DATA holds figures/museum and figures/broken. Pieces are plain cuts of museum/labelled/val, or with
--develop of museum/labelled/train, which is what the thresholds were chosen on.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image
from plain_pieces import plain_pieces, read_figure
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from timing import markdown_table
from trimesh import Trimesh, creation

import pcmamba
from pcmamba.inference.classifier import Classifier
from pcmamba.report.render import colours_of, render
from pcmamba.scans.frame import principal_axes
from pcmamba.scans.pieces import Scene, find_pieces
from pcmamba.scans.scan import Scan

CONTROL = "alone, and scanned again"
SCENES = CONTROL, "beside a bar", "on a table", "on a turntable", "in 5 % fog", "three to a tray"
CLOUD_POINTS = 30_000
NOISE = 0.001  # of a piece's length, on every point of a cloud
TRIMMED = 0.01  # of a piece's area, or of its points
Rng = np.random.Generator


def lying(piece: Trimesh, rng: Rng) -> Trimesh:
    """The piece, of length 1 and on its broadest side, above the origin of the plane z = 0."""
    offsets = piece.vertices - piece.vertices.mean(0)
    local = offsets @ principal_axes(offsets)
    local = Rotation.from_euler("z", rng.uniform(0, 7)).apply(local / np.ptp(local[:, 0]))
    low, high = local.min(0), local.max(0)
    return Trimesh(local - [*(low + high)[:2] / 2, low[2]], piece.faces, process=False)


def block(sides: list[float], at: list[float]) -> Trimesh:
    return creation.box(sides).apply_translation(at)


def board(length: float, width: float, rng: Rng) -> Trimesh:
    """With its top at z = 0: a slab, or as often the top alone, which is all a scanner sees."""
    thickness = rng.uniform(0.02, 0.1)
    slab = block([length, width, thickness], [0, 0, -thickness / 2])
    if rng.random() < 0.5:
        slab.update_faces(slab.face_normals[:, 2] > 0.5)
        slab.remove_unreferenced_vertices()
    return slab.subdivide().subdivide().subdivide()


def arrange(kind: str, pieces: list[Trimesh], rng: Rng) -> tuple[list[Trimesh], list[Trimesh]]:
    """The pieces in their places, and the other things in the scene."""
    piece = lying(pieces[0], rng)
    if kind == "beside a bar":
        length, width, depth = (
            rng.uniform(0.5, 1.2),
            rng.uniform(0.04, 0.1),
            rng.uniform(0.005, 0.04),
        )
        away = piece.bounds[1, 1] + width / 2 + rng.uniform(0.05, 0.4)
        return [piece], [block([length, width, depth], [0, away, depth / 2])]
    if kind == "on a table":
        return [piece], [board(*rng.uniform(1.5, 4, 2), rng)]
    if kind == "on a turntable":
        radius = rng.uniform(1.2, 2) * np.linalg.norm(piece.vertices[:, :2], axis=1).max()
        height = rng.uniform(0.03, 0.2)
        disc = creation.cylinder(radius, height, sections=64)
        return [piece], [disc.apply_translation([0, 0, -height / 2])]
    if kind != "three to a tray":
        return [piece], []
    placed = [lying(each, rng).apply_scale(rng.uniform(0.5, 1)) for each in pieces]
    end = 0.0
    for each in placed:
        each.apply_translation([end + rng.uniform(0.08, 0.3) - each.bounds[0, 0], 0, 0])
        end = each.bounds[1, 0]
    length, height = end + 0.2, rng.uniform(0.05, 0.2)
    width = max(each.extents[1] for each in placed) + rng.uniform(0.2, 0.8)
    tray = [board(length, width, rng)]
    for side in (-0.5, 0.5):
        tray.append(block([length, 0.02, height], [0, side * width, height / 2]))
        tray.append(block([0.02, width, height], [side * length, 0, height / 2]))
    return [each.apply_translation([-length / 2, 0, 0]) for each in placed], tray


def scanned(things: list[Trimesh], as_cloud: bool, foggy: bool, rng: Rng) -> Scan:
    """Each vertex is labelled with the number of its thing, and fog with -1."""
    whole = trimesh.util.concatenate(things)
    vertices, faces = np.array(whole.vertices), np.array(whole.faces)
    labels = np.repeat(np.arange(len(things)), [len(thing.vertices) for thing in things])
    if as_cloud:
        points, sources = trimesh.sample.sample_surface(whole, CLOUD_POINTS, seed=rng)
        vertices = np.array(points) + rng.normal(0, NOISE, points.shape)
        labels, faces = labels[faces[sources, 0]], faces[:0]
    if foggy:  # of points in a cloud, and of small triangles in a mesh
        count = (len(faces) or len(vertices)) // 20
        specks = whole.bounds.mean(0) + rng.uniform(-0.75, 0.75, (count, 3))
        if not as_cloud:
            specks = specks.repeat(3, 0) + rng.normal(0, 0.005, (3 * count, 3))
            faces = np.vstack([faces, len(vertices) + np.arange(3 * count).reshape(-1, 3)])
        vertices, labels = np.vstack([vertices, specks]), np.r_[labels, np.full(len(specks), -1)]
    return Scan(vertices, faces, labels=labels)


def trial(kind: str, pieces: list[Trimesh], as_cloud: bool, rng: Rng) -> tuple[Scan, list[Scan]]:
    """A scene in a random pose and unit, and each of its pieces as if it were cropped by hand."""
    placed, others = arrange(kind, pieces, rng)
    scan = scanned(placed + others, as_cloud, "fog" in kind, rng)
    turn = Rotation.random(rng=rng).as_matrix() * 10 ** rng.uniform(-1, 3)
    scan = replace(scan, vertices=(scan.vertices + rng.normal(size=3)) @ turn)
    if kind == CONTROL:
        return scan, [scanned(placed, as_cloud, False, rng)]
    return scan, [scan.select(scan.labels == number) for number in range(len(placed))]


def scenes_table(model: Classifier, pieces: list[Trimesh], count: int, pictures: list) -> str:
    rows = []
    for kind in SCENES:
        row: list[object] = [kind]
        for as_cloud in (False, True):
            counted, labels = [], []
            for number in range(count):
                rng = np.random.default_rng([SCENES.index(kind), number])
                chosen = [pieces[n] for n in rng.choice(len(pieces), 3, replace=False)]
                scan, cropped = trial(kind, chosen, as_cloud, rng)
                scene, results = find_pieces(scan), model.classify_pieces(scan)
                owners = [int(np.median(piece.scan.labels)) for piece in scene.pieces]
                counted.append(sorted(owners) == list(range(len(cropped))))
                for owner, alone in enumerate(map(model.classify, cropped)):
                    same = counted[-1] and results[owners.index(owner)].label == alone.label
                    labels.append((same, alone.verdict == "confident"))
                if number < 4 and kind != CONTROL:
                    pictures.append(picture(scan, scene))
            same, sure = np.array(labels).T
            row += [f"{100 * np.mean(each):.1f}" for each in (counted, same, same[sure])]
        rows.append(row)
    columns = "right count", "same label", "where confident alone"
    header = [f"{form}: {column}" for form in ("Mesh", "Cloud") for column in columns]
    return markdown_table(["Scene", *header], rows)


def surface(scan: Scan, count: int) -> np.ndarray:
    if not len(scan.faces):
        return scan.vertices
    mesh = Trimesh(scan.vertices, scan.faces, process=False)
    return np.array(trimesh.sample.sample_surface(mesh, count, seed=0)[0])


def picture(scan: Scan, scene: Scene) -> np.ndarray:
    """From above: each piece in a colour, and what was set aside in grey."""
    points = surface(scan, 16_000)
    colours = np.full(points.shape, 200)
    for number, piece in enumerate(scene.pieces):
        away = KDTree(surface(piece.scan, 100_000)).query(points)[0]
        colours[away <= 0.01 * np.ptp(piece.scan.vertices, axis=0).max()] = colours_of(number)
    offsets = points - points.mean(0)
    local = offsets @ principal_axes(offsets)[:, [0, 2, 1]]
    if local[colours[:, 0] != 200, 1].mean() < 0:
        local[:, 1:] *= -1
    return render(local, colours, 200, (20, 35))


def amount(scan: Scan) -> float:
    return Trimesh(scan.vertices, scan.faces, process=False).area or len(scan.vertices)


def wholeness_table(groups: dict[str, list[Scan]]) -> str:
    rows = []
    for name, scans in groups.items():
        scenes = [find_pieces(scan) for scan in scans]
        split = sum(len(scene.pieces) > 1 for scene in scenes)
        trimmed = sum(
            len(scene.pieces) == 1 and amount(scene.pieces[0].scan) < (1 - TRIMMED) * amount(scan)
            for scan, scene in zip(scans, scenes)
        )
        untouched = sum(scene.pieces[0].scan is scan for scan, scene in zip(scans, scenes))
        rows.append((name, len(scans), split, trimmed, untouched))
    return markdown_table(("Single pieces", "Count", "Split", "Trimmed", "Untouched"), rows)


def cuts(figures: list[Path]) -> Iterator[tuple[Trimesh, str]]:
    for number, path in enumerate(figures):
        for piece in plain_pieces(*read_figure(path), np.random.default_rng(number)):
            if piece.size != "eighth":
                yield piece.mesh, piece.kind


def single_pieces(figures: Path, develop: bool, shells: list[Trimesh]) -> dict[str, list[Scan]]:
    patterns = ["museum/pieces/train", "museum/finds/train"]
    if not develop:
        patterns = ["museum/pieces/*", "museum/finds/*", "broken"]
    groups = {
        pattern: [pcmamba.read_scan(file) for file in sorted(figures.glob(f"{pattern}/*.ply"))]
        for pattern in patterns
    }
    # A plane through a bent limb can leave parts that do not touch, and yet bear one name.
    for name, connected in ("plain-cut shells", True), ("those that the cut left in parts", False):
        groups[name] = [
            Scan(np.array(shell.vertices), np.array(shell.faces))
            for shell in shells
            if (shell.body_count == 1) == connected
        ]
    rng = np.random.default_rng(0)
    for name in ("museum/pieces/train", "museum/pieces/*", "plain-cut shells"):
        if name in groups:
            meshes = [Trimesh(scan.vertices, scan.faces, process=False) for scan in groups[name]]
            clouds = [scanned([lying(mesh, rng)], True, False, rng) for mesh in meshes]
            groups[f"{name}, as clouds"] = clouds
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--count", type=int, default=60, help="scenes of each kind and form")
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--sheet", type=Path, help="draw what was kept and what was set aside")
    options = parser.parse_args()
    figures = options.data / "figures"
    files = sorted(figures.glob(f"museum/labelled/{'train' if options.develop else 'val'}/*.ply"))
    pieces = list(cuts(files[::7] if options.develop else files))
    shells = [mesh for mesh, kind in pieces if kind == "shell"]
    print(wholeness_table(single_pieces(figures, options.develop, shells)), flush=True)
    connected = [mesh for mesh, _ in pieces if mesh.body_count == 1]
    pictures: list[np.ndarray] = []
    print(scenes_table(pcmamba.load(options.model), connected, options.count, pictures))
    if options.sheet:
        rows = [np.hstack(pictures[n : n + 8]) for n in range(0, len(pictures), 8)]
        Image.fromarray(np.vstack(rows)).save(options.sheet)


if __name__ == "__main__":
    main()
