"""Score a fragment classifier on real statues, loose pieces, sherds and other finds.

    python benchmarks/fragments.py FIGURES [--model RUN] [--validation] [--only TABLE ...]

FIGURES holds the folders museum, psb and broken (see docs/model-card.md). --validation uses the
museum's validation files and the even-numbered subjects of psb, and no really broken piece.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import trimesh
from museum_figures import museum_rows
from plain_pieces import (
    CLASSES,
    SIZES,
    PlainPiece,
    parts,
    plain_pieces,
    read_figure,
    subset,
    thick_eighths,
)
from scipy.spatial.transform import Rotation
from timing import markdown_table

import pcmamba
from pcmamba.evaluation.metrics import class_means
from pcmamba.inference.classifier import Classifier
from pcmamba.inference.result import Result
from pcmamba.parallel import ordered_map
from pcmamba.scans.scan import Scan

UNLABELLED_ARMS = "psb04-18"
# Model-labelled, from where each piece lies in the assembled figurine. The fifth is at the hip.
VENUS = {"01": "body", "02": "head", "03": "leg", "04": "leg", "06": "leg", "07": "leg"}
VERDICTS = "confident", "unsure", "unfamiliar"
PIECES_VARIED = 40


@dataclass
class Material:
    figures: Path
    validation: bool

    def museum(self, folder: str) -> list[dict[str, str]]:
        split = "val" if self.validation else "test"
        rows = museum_rows(self.figures / "museum")
        return [row for row in rows if row["split"] == split and row["file"].startswith(folder)]

    def path(self, row: dict[str, str]) -> Path:
        return self.figures / "museum" / row["file"]

    @cached_property
    def statue_pieces(self) -> list[PlainPiece]:
        return cut([self.path(row) for row in self.museum("labelled")])


def cut(figures: list[Path]) -> list[PlainPiece]:
    """Whole parts, halves and quarters."""
    pieces = []
    for number, path in enumerate(figures):
        pieces += plain_pieces(*read_figure(path), np.random.default_rng(number))
    return [piece for piece in pieces if piece.size != "eighth"]


def scan_of(mesh: trimesh.Trimesh) -> Scan:
    return Scan(np.array(mesh.vertices), np.array(mesh.faces))


def posed(path: Path, seed: int) -> Scan:
    scan = pcmamba.read_scan(path)
    turn = Rotation.from_quat(np.random.default_rng(seed).normal(size=4))
    return Scan(turn.apply(scan.vertices), scan.faces, labels=scan.labels)


def classify_all(model: Classifier, scans: list[Scan]) -> list[Result]:
    return list(ordered_map(partial(Classifier.classify, model), scans, len(scans)))


def accuracy_table(model: Classifier, pieces: list[PlainPiece]) -> str:
    results = classify_all(model, [scan_of(piece.mesh) for piece in pieces])
    labels = np.array([piece.label for piece in pieces])
    right = np.array([result.label for result in results]) == np.array(CLASSES)[labels]
    sure = np.array([result.verdict == "confident" for result in results])

    def row(name: str, sizes: list[str]) -> list[object]:
        own = np.array([piece.size in sizes for piece in pieces])
        kinds = (own & [piece.kind == kind for piece in pieces] for kind in ("patch", "shell"))
        shares = [class_means(right[k], labels[k]) for k in kinds]
        shares += [sure[own].mean(), right[own & sure].mean()]
        return [name, own.sum(), *(f"{100 * share:.1f}" for share in shares)]

    rows = [*(row(size, [size]) for size in SIZES[:3]), row("all", SIZES)]
    header = "Size", "Pieces", "Open patch", "Hollow shell", "Confident", "Of those, right"
    return markdown_table(header, rows)


def statues(model: Classifier, material: Material) -> str:
    return accuracy_table(model, material.statue_pieces)


def humans(model: Classifier, material: Material) -> str:
    meshes = sorted((material.figures / "psb").glob("psb*.ply"))
    meshes = [path for path in meshes if (int(path.stem[3:5]) % 2 == 0) == material.validation]
    return accuracy_table(model, cut([path for path in meshes if path.stem != UNLABELLED_ARMS]))


def head_sherds(head: trimesh.Trimesh, seed: int) -> list[tuple[Scan, str]]:
    return [(scan_of(sherd), "head") for sherd in thick_eighths(head, np.random.default_rng(seed))]


def loose_pieces(model: Classifier, material: Material) -> str:
    groups: dict[str, list[tuple[Scan, str]]] = defaultdict(list)
    for seed, row in enumerate(material.museum("pieces")):
        is_head = row["label"] == "head"
        name = "Heads, on their mounts" if is_head else "Hands and feet"
        groups[name].append((posed(material.path(row), seed), row["label"]))
        if is_head:
            mesh = trimesh.load(material.path(row), process=False)
            above = mesh.triangles_center[:, 1] > float(row["mount_below_y"] or "-inf")
            head = subset(mesh, np.flatnonzero(above))
            groups["Eighths of those heads, as thick sherds"] += head_sherds(head, seed)
    for seed, row in enumerate(material.museum("labelled")):
        for label, part in parts(*read_figure(material.path(row))):
            if CLASSES[label] == "head":
                groups["Eighths of the statues' heads, likewise"] += head_sherds(part, seed)
    for seed, (number, label) in enumerate({} if material.validation else VENUS.items()):
        scan = posed(material.figures / "broken" / f"venus-{number}.ply", seed)
        groups["Really broken pieces of a figurine"].append((scan, label))

    rows = []
    for name, pairs in groups.items():
        scans, labels = zip(*pairs)
        answers = list(zip(classify_all(model, list(scans)), labels))
        right = sum(result.answer == label for result, label in answers)
        sure = [result.label == label for result, label in answers if result.verdict == "confident"]
        rows.append((name, len(pairs), right, sum(sure), sure.count(False)))
    header = "Pieces", "Count", "Right, and familiar", "Confidently right", "Confidently wrong"
    return markdown_table(header, rows)


def finds(model: Classifier, material: Material) -> str:
    groups = {
        "Pot sherds, stones and other finds": list(map(material.path, material.museum("finds")))
    }
    for name in () if material.validation else ("brick", "sculpture"):
        groups[f"Really broken pieces of a {name}"] = sorted(
            material.figures.glob(f"broken/{name}*")
        )
    rows = []
    for name, paths in groups.items():
        scans = [posed(path, seed) for seed, path in enumerate(paths)]
        counts = Counter(result.verdict for result in classify_all(model, scans))
        rows.append((name, len(paths), *(counts[verdict] for verdict in VERDICTS)))
    return markdown_table(("Objects", "Count", *VERDICTS), rows)


def points(model: Classifier, material: Material) -> str:
    """Intersection over union by area, pooled over the whole statues and busts."""
    if not model.card.point_labels:
        return "This model labels no points.\n"
    names = model.card.point_labels
    confusion = np.zeros((len(names), len(names)))
    called_arm = 0
    for seed, row in enumerate(material.museum("labelled")):
        scan = posed(material.path(row), seed)
        areas = trimesh.Trimesh(scan.vertices, scan.faces, process=False).area_faces
        corners = scan.faces[:, 0]
        predicted = model.label_points(scan)
        np.add.at(confusion, (scan.labels[corners], predicted[corners]), areas / areas.sum())
        called_arm += model.classify(scan).answer == "arm"
    both = confusion.diagonal()
    ious = (both / (confusion.sum(0) + confusion.sum(1) - both + 1e-12))[:-1]  # none is a break
    cells = [f"{100 * iou:.1f}" for iou in (*ious, ious.mean())]
    return markdown_table((*names[:-1], "Mean", "Called `arm`"), [(*cells, called_arm)])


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


def steadiness(model: Classifier, material: Material) -> str:
    rng, moves = np.random.default_rng(0), {}
    meshes = [piece.mesh for piece in material.statue_pieces]
    for number in rng.permutation(len(meshes))[:PIECES_VARIED]:
        plain = model.classify(meshes[number]).probabilities
        for form, scan in forms(meshes[number], rng).items():
            varied = model.classify(scan).probabilities
            moves.setdefault(form, []).append(max(abs(varied[c] - plain[c]) for c in plain))
    rows = [(form, f"{np.mean(each):.3f}") for form, each in moves.items()]
    return markdown_table(("The mesh, against", "Largest change in a probability, mean"), rows)


TABLES = {f.__name__: f for f in (statues, loose_pieces, finds, points, humans, steadiness)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("figures", type=Path)
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    model, material = pcmamba.load(options.model), Material(options.figures, options.validation)
    for name in options.only:
        print(TABLES[name](model, material), flush=True)


if __name__ == "__main__":
    main()
