"""Break a whole labelled figure into pieces like those that are dug up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.cuts import random_cell
from pcmamba.datasets.breaking.figure import CloudFigure, Figure, MeshFigure
from pcmamba.datasets.breaking.geometry import log_uniform
from pcmamba.datasets.breaking.mounts import mounted
from pcmamba.datasets.breaking.parts import MeshPart, Part
from pcmamba.datasets.breaking.surfaces import POINTS, Surface, patch, scanned, shell, sherd, solid
from pcmamba.errors import PcmError
from pcmamba.models.point_labels import BODY, CLASSES, HEAD, OTHER
from pcmamba.scans.scan import Scan

SIZES = ["whole", "half", "quarter", "eighth"]
SIZE_SHARES = [0.22, 0.28, 0.34, 0.16]
HEAD_SIZE_SHARES = [0.22, 0.22, 0.28, 0.28]  # even a small piece of a head can be told
KINDS = {"patch": 0.3, "shell": 0.36, "sherd": 0.18, "solid": 0.16}  # and their shares
WHOLE_FIGURES = 0.15  # the share of pieces that are the whole figure, or half of it
LOST = 0.12  # the chance that such a figure lacks its arms; and so its head, legs and plinth
OTHERS = 0.04  # the share that is cut from plinths and supports
ACROSS_BORDERS = 0.45  # the share of parts that keep some of their neighbours
SPARSE = 0.12  # the share of pieces that are only the vertices of a coarse mesh
PIECES_A_PART = 12  # sampling a part costs more than cutting it
SMALLEST = 200  # points; a sparse cloud is not cut into pieces with fewer
LEAST_FIGURE = 0.2  # a piece with less than this share of figure on its outer face has no class


@dataclass(frozen=True)
class Piece:
    scan: Scan  # points in the figure's unit, centred, in a random pose, with POINT_LABELS
    label: int | None  # into CLASSES: its largest part. None for what is not of the figure
    size: str
    kind: str


def break_figure(scan: Scan, rng: Generator, pieces: int) -> list[Piece]:
    """Cut `pieces` pieces, about evenly from the classes that the figure has. They may overlap.

    A figure without faces gives patches.
    """
    remedy = "Give each vertex a `label`: " + ", ".join(f"{i} {c}" for i, c in enumerate(CLASSES))
    if scan.labels is None:
        raise PcmError(f"{scan.name} has no labels. {remedy}.")
    figure = MeshFigure(scan) if len(scan.faces) else CloudFigure(scan, rng)
    if not figure.stretches:
        raise PcmError(f"{scan.name} has no labelled part large enough to break. {remedy}.")
    broken: list[Piece] = []
    for surface, size, kind in _surfaces(figure, pieces, rng):
        surface = scanned(surface, rng)
        name = f"piece {len(broken)} of {scan.name}"
        points = Scan(surface.points * figure.scale, name=name, labels=surface.labels)
        broken.append(Piece(points, largest_part(surface.labels), size, kind))
    return broken


def largest_part(point_labels: np.ndarray) -> int | None:
    counts = np.bincount(point_labels, minlength=OTHER + 1)[: OTHER + 1]
    if counts[:OTHER].sum() < LEAST_FIGURE * counts.sum():
        return None
    return int(counts[:OTHER].argmax())


def _surfaces(figure: Figure, pieces: int, rng: Generator) -> Iterator[tuple[Surface, str, str]]:
    """Each with its size and its kind."""
    labels = [label for label in figure.stretches if label != OTHER]
    wholes = rng.binomial(pieces, WHOLE_FIGURES) if len(labels) > 1 else 0
    if wholes:
        whole = figure.whole(rng)
        for halvings in rng.integers(2, size=wholes).tolist():
            left = _what_is_left(whole, rng)
            cell = random_cell(left.points, halvings, bool(halvings), rng)
            yield patch(left, cell, POINTS * 2**halvings), "figure", "patch"
    counts = {OTHER: pieces - wholes}
    if labels:
        counts[OTHER] = rng.binomial(pieces - wholes, OTHERS) if OTHER in figure.stretches else 0
        turns = np.resize(rng.permutation(labels), pieces - wholes - counts[OTHER])
        counts |= {label: int((turns == label).sum()) for label in labels}
    for label, count in counts.items():
        for done in range(0, count, PIECES_A_PART):
            part = _part(figure, label, rng)
            for _ in range(min(PIECES_A_PART, count - done)):
                yield _cut(part, label, figure.area, rng)


def _what_is_left(whole: Part, rng: Generator) -> Part:
    lost = rng.random(OTHER + 1) < LOST
    lost[BODY] = False
    kept = ~lost[whole.labels]
    if kept.sum() < POINTS:
        return whole
    return Part(whole.points[kept], whole.labels[kept])


def _part(figure: Figure, label: int, rng: Generator) -> Part:
    stretches = figure.stretches[label]
    crosses = label != OTHER and rng.random() < ACROSS_BORDERS
    reach = log_uniform(rng, 0.04, 0.35) if crosses else 0.0
    return figure.part(stretches[rng.integers(len(stretches))], reach, rng)


def _cut(part: Part, label: int, figure_area: float, rng: Generator) -> tuple[Surface, str, str]:
    halvings = int(rng.choice(len(SIZES), p=HEAD_SIZE_SHARES if label == HEAD else SIZE_SHARES))
    if not isinstance(part, MeshPart):
        halvings = halvings if len(part.points) >= SMALLEST * 2**halvings else 0
        cell = random_cell(part.points, halvings, rng.random() < 0.4, rng)
        return patch(part, cell, POINTS * 2**halvings), SIZES[halvings], "patch"

    kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
    on_stand = not halvings and label != OTHER and rng.random() < (0.3 if label == HEAD else 0.08)
    kind = "solid" if on_stand else kind
    rough = rng.random() < (0.85 if kind in ("solid", "sherd") else 0.35)
    cell = random_cell(part.points, halvings, rough, rng)
    samples = POINTS * 2**halvings
    if rng.random() < SPARSE:
        part = part.sparse(log_uniform(rng, 150, 1800) * 2**halvings, rng)
    if kind == "patch":
        surface = patch(part, cell, samples)
    elif kind == "solid":
        surface = solid(part, cell, samples * 3 // 4, rng)
    elif kind == "sherd":
        thickness = rng.uniform(0.15, 0.55) * part.interior.deepest
        surface = sherd(part, cell, samples // 2, thickness, rng)
    else:
        surface = shell(part, cell, samples // 2, _wall(part, figure_area, rng), rng)
    if on_stand:
        surface = mounted(surface, part, samples * 3 // 4, rng)
    if len(surface.points) < SMALLEST // 2:  # the cell missed a thin part
        return Surface(part.points[:POINTS], part.labels[:POINTS]), "whole", "patch"
    return surface, SIZES[halvings], kind


def _wall(part: MeshPart, figure_area: float, rng: Generator) -> float:
    """A potter keeps to one thickness all over a figure, or suits it to the part."""
    if rng.random() < 0.65:
        return log_uniform(rng, 0.004, 0.024) * figure_area**0.5
    return log_uniform(rng, 0.07, 0.5) * part.radius
