"""Score a fragment classifier on real figures, real sherds and foreign objects.

    python benchmarks/fragments.py DATA [--model RUN] [--validation]

DATA holds figures/psb, figures/statues, figures/broken and modelnet40 (see docs/model-card.md).
--validation uses the even-numbered subjects and ModelNet40's training shapes, and no bust.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from plain_pieces import CLASSES, SIZES, PlainPiece, plain_pieces, read_figure, subset
from scipy.spatial.transform import Rotation
from timing import markdown_table

import pcmamba
from pcmamba.evaluation.metrics import class_means
from pcmamba.inference.classifier import Classifier
from pcmamba.inference.result import Result
from pcmamba.parallel import ordered_map
from pcmamba.scans.scan import Scan

UNLABELLED_ARMS = "psb04-18"
NECKS = {"plato": 0.5, "epic_metro": 0.53, "gutenberg": 0.66, "demosthenes": 0.5, "nefertiti": 0.28}
SHERDS = {"venus-01": "body", "venus-02": "head"}  # model-labelled
VERDICTS = "confident", "unsure", "unfamiliar"
PIECES_VARIED = 40


def classify_all(model: Classifier, sources: list) -> list[Result]:
    return list(ordered_map(partial(Classifier.classify, model), sources, len(sources)))


def real_pieces(folder: Path, validation: bool) -> Iterator[PlainPiece]:
    for number, path in enumerate(sorted(folder.glob("psb*.ply"))):
        if (int(path.stem[3:5]) % 2 == 0) == validation and path.stem != UNLABELLED_ARMS:
            yield from plain_pieces(*read_figure(path), np.random.default_rng(number))


def accuracy_table(model: Classifier, pieces: list[PlainPiece]) -> str:
    results = classify_all(
        model, [Scan(p.mesh.vertices.view(np.ndarray), p.mesh.faces) for p in pieces]
    )
    labels = np.array([piece.label for piece in pieces])
    right = np.array([result.label for result in results]) == np.array(CLASSES)[labels]
    sure = np.array([result.verdict == "confident" for result in results])

    def row(name: str, sizes: list[str]) -> list[object]:
        own = np.array([piece.size in sizes for piece in pieces])
        kinds = (own & [piece.kind == kind for piece in pieces] for kind in ("patch", "shell"))
        shares = [class_means(right[k], labels[k]) for k in kinds]
        shares += [sure[own].mean(), right[own & sure].mean()]
        return [name, own.sum(), *(f"{100 * share:.1f}" for share in shares)]

    rows = [*(row(size, [size]) for size in SIZES), row("whole to quarter", SIZES[:3])]
    header = "Size", "Pieces", "Open patch", "Hollow shell", "Confident", "Of those, right"
    return markdown_table(header, rows)


def forms(mesh: trimesh.Trimesh, rng: np.random.Generator) -> dict[str, Scan]:
    """One piece as different scanners and exporters would deliver it."""
    vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    points = np.array(trimesh.sample.sample_surface(mesh, 20_000, seed=rng)[0])
    along = (points[:, 0] - points[:, 0].min()) / np.ptp(points[:, 0])
    strays = rng.normal(size=(5, 3)) * np.geomspace(1, 100, 5)[:, None] * mesh.scale
    return {
        "another pose": Scan(Rotation.from_quat(rng.normal(size=4)).apply(vertices), faces),
        "millimetres": Scan(vertices * 1000, faces),
        "map coordinates": Scan(vertices + np.array([500_000, 5_800_000, 400]), faces),
        "20,000 surface points": Scan(points),
        "those points, sorted": Scan(points[along.argsort()]),
        "one end 10 times as dense": Scan(points[rng.random(len(points)) < 0.1**along]),
        "five stray points": Scan(np.vstack([points, strays])),
        "the mesh's bare vertices": Scan(vertices),
    }


def steadiness_table(model: Classifier, pieces: list[PlainPiece]) -> str:
    rng, moves = np.random.default_rng(0), {}
    large = [piece.mesh for piece in pieces if piece.size != "eighth"]
    for number in rng.permutation(len(large))[:PIECES_VARIED]:
        plain = model.classify(large[number]).probabilities
        for form, scan in forms(large[number], rng).items():
            varied = model.classify(scan).probabilities
            moves.setdefault(form, []).append(max(abs(varied[c] - plain[c]) for c in plain))
    rows = [(form, f"{np.mean(each):.3f}") for form, each in moves.items()]
    return markdown_table(("The mesh, against", "Largest change in a probability, mean"), rows)


def verdict_table(model: Classifier, data: Path, validation: bool) -> str:
    pack = np.load(data / "modelnet40" / ("train.npz" if validation else "test.npz"))
    labels, clouds = pack["labels"], pack["points"]
    objects = [label for label, name in enumerate(pack["class_names"]) if name != "person"]
    groups = {
        "ModelNet40, 10 of each class but `person`": [
            clouds[row] for label in objects for row in np.flatnonzero(labels == label)[:10]
        ]
    }
    for name in ("brick", "gargoyle", "sculpture", "venus"):
        groups[f"Sherds of the {name}"] = sorted((data / "figures/broken").glob(f"{name}-*.ply"))
    rows = []
    for name, sources in groups.items():
        counts = Counter(result.verdict for result in classify_all(model, sources))
        rows.append((name, len(sources), *(counts[verdict] for verdict in VERDICTS)))
    return markdown_table(("Objects", "Count", *VERDICTS), rows)


def named_table(model: Classifier, figures: Path, validation: bool) -> str:
    named = {name: (figures / f"broken/{name}.ply", label) for name, label in SHERDS.items()}
    for name, neck in {} if validation else NECKS.items():
        bust = trimesh.load(figures / f"statues/{name}.ply", process=False)
        low, high = bust.bounds[:, 1]
        head = subset(bust, np.flatnonzero(bust.triangles_center[:, 1] > low + neck * (high - low)))
        named[f"{name}, above the neck"] = head, "head"
    results = [(name, label, model.classify(source)) for name, (source, label) in named.items()]
    rows = [(name, label, r.label, f"{r.confidence:.2f}", r.verdict) for name, label, r in results]
    return markdown_table(("Piece", "Is", "Answer", "Confidence", "Verdict"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    model, figures = pcmamba.load(options.model), options.data / "figures"
    pieces = list(real_pieces(figures / "psb", options.validation))
    print(accuracy_table(model, pieces), flush=True)
    print(steadiness_table(model, pieces), flush=True)
    print(verdict_table(model, options.data, options.validation), flush=True)
    print(named_table(model, figures, options.validation))


if __name__ == "__main__":
    main()
