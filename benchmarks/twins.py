"""How well fingerprints find a piece that was saved again, and how the search scales.

    python benchmarks/twins.py FIGURE.ply [FIGURE.ply ...] [--pieces 200] [--scaling]

The figures are cut as in plain_pieces.py. Each chosen piece is written as a PLY mesh, and again in
another format, pose, unit and resolution. To decimate is to halve the faces, which needs
`pip install fast-simplification`. A coarse mesh is subdivided first: halved as it is, it loses up
to a third of its area. That harder case, and a mesh's bare vertices, are counted apart.
"""

import argparse
import tempfile
import time
from pathlib import Path

import fast_simplification
import numpy as np
import trimesh
from plain_pieces import PlainPiece, plain_pieces, read_figure
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pcmamba.datasets.alignment import lie_together
from pcmamba.datasets.identity import fingerprints, has_twin, twin_groups
from pcmamba.scans.handling import FRAGMENT_HANDLING
from pcmamba.scans.model_input import to_model_input
from pcmamba.scans.pieces import find_pieces
from pcmamba.scans.read import read_scan

RESOLUTIONS = ["subdivided", "decimated", "cloud"]
COARSE = 2000  # faces


def saved_again(mesh: trimesh.Trimesh, how: str, folder: Path, rng: np.random.Generator) -> Path:
    mesh = mesh.copy()
    mesh.vertices = Rotation.random(random_state=rng).apply(mesh.vertices) + rng.normal(size=3)
    mesh.vertices *= rng.choice([10, 39.37, 1000])
    if how in ("cloud", "vertices"):
        points = mesh.vertices
        if how == "cloud":
            count = int(rng.choice([3000, 10_000, 30_000]))
            points = trimesh.sample.sample_surface(mesh, count, seed=rng.integers(2**31))[0]
        np.savetxt(folder / "again.xyz", points, "%.5f")
        return folder / "again.xyz"
    if how == "subdivided" or (how == "decimated" and len(mesh.faces) < COARSE):
        mesh = mesh.subdivide()
    if how != "subdivided":
        vertices, faces = fast_simplification.simplify(
            np.array(mesh.vertices), np.array(mesh.faces), 0.5, preserve_border=True
        )
        mesh = trimesh.Trimesh(vertices, faces, process=False)
    file = folder / f"again.{rng.choice(['obj', 'stl', 'glb', 'off'])}"
    mesh.export(file)
    return file


def stored_cloud(file: Path) -> np.ndarray:
    """As `prepare terracotta` stores it. A cut that left several islands is compared whole."""
    scan = read_scan(file)
    pieces = find_pieces(scan).pieces
    return to_model_input(pieces[0].scan if len(pieces) == 1 else scan, FRAGMENT_HANDLING)


def chosen_pieces(figures: list[Path], count: int, rng: np.random.Generator) -> list[PlainPiece]:
    """Each patch is followed by its hollow shell, the hardest thing to tell it from."""
    pairs = []
    for figure in figures:
        pieces = list(plain_pieces(*read_figure(figure), rng))
        pairs += zip(pieces[::2], pieces[1::2])
    order = rng.permutation(len(pairs))[: count // 2]
    return [piece for row in order for piece in pairs[row]]


def measure_finding(pieces: list[PlainPiece], rng: np.random.Generator) -> np.ndarray:
    """Print what is found, and return the fingerprints of the originals."""
    hows = np.resize(RESOLUTIONS, len(pieces))
    originals, copies = [], []
    harder = {"vertices": [], "halved": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for piece, how in zip(pieces, hows):
            piece.mesh.export(folder / "piece.ply")
            originals.append(stored_cloud(folder / "piece.ply"))
            copies.append(stored_cloud(saved_again(piece.mesh, how, folder, rng)))
            hard = "halved" if len(piece.mesh.faces) < COARSE else "vertices"
            harder[hard].append(stored_cloud(saved_again(piece.mesh, hard, folder, rng)))
    fingerprints(np.array(originals[:1]))  # compiles
    start = time.process_time()
    known, again = fingerprints(np.array(originals)), fingerprints(np.array(copies))
    print(f"A fingerprint takes {500 * (time.process_time() - start) / len(pieces):.1f} ms.")

    prints, clouds = np.r_[known, again], [*originals, *copies]
    piece_of = np.tile(np.arange(len(pieces)), 2)
    for judge, evidence in ("Fingerprints alone", None), ("With alignment", clouds):
        groups = twin_groups(prints, evidence)
        found = groups[: len(pieces)] == groups[len(pieces) :]
        false = (groups[:, None] == groups) & (piece_of[:, None] < piece_of)
        print(f"{judge}: {found.sum()} of {len(pieces)} found, {false.sum()} false pairs")
        for row in np.flatnonzero(~found):
            print(f"  missed: {hows[row]}, {len(pieces[row].mesh.faces)} faces")
    others = cdist(prints, prints)[piece_of[:, None] < piece_of]
    own = np.quantile(np.linalg.norm(known - again, axis=1), [0.5, 0.9, 0.99, 1])
    print(f"Distance to the copy (median, 90 %, 99 %, most): {own.round(1)}")
    print(f"Least distances between different pieces: {np.sort(others)[:8].round(1)}")

    mirrors = np.array(originals) * [-1, 1, 1]
    alike = np.flatnonzero(has_twin(fingerprints(mirrors), known))
    fitting = sum(lie_together(mirrors[row], originals[row]) for row in alike)
    print(f"Mirror images taken for the piece: {len(alike)}; with alignment, {fitting}")
    for hard, what in (
        ("halved", "Coarse meshes, halved"),
        ("vertices", "Finer ones' vertices"),
    ):
        found = has_twin(fingerprints(np.array(harder[hard])), known)
        print(f"{what}: {found.sum()} of {len(found)} found")
    return known


def measure_scaling(real: np.ndarray, rng: np.random.Generator) -> None:
    """Time the search among made-up fingerprints, scattered around real ones, a tenth twins."""
    for count in 12_500, 25_000, 50_000, 100_000:
        a, b, c = real[rng.integers(len(real), size=(3, count))]
        prints = a + 0.25 * (b - c)
        twins = count // 10
        prints[-twins:] = prints[:twins] + rng.normal(size=(twins, real.shape[1]))
        start = time.process_time()
        groups = twin_groups(prints)
        seconds = time.process_time() - start
        found = (groups[-twins:] == groups[:twins]).sum()
        print(f"{count:,} fingerprints: {seconds:.2f} s, {found:,} of {twins:,} twins found")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("figures", type=Path, nargs="+")
    parser.add_argument("--pieces", type=int, default=200)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    real = measure_finding(chosen_pieces(options.figures, options.pieces, rng), rng)
    if options.scaling:
        measure_scaling(real, rng)


if __name__ == "__main__":
    main()
