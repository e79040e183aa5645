"""Break a whole labelled figure into pieces like those that are dug up."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.cuts import random_cell
from pcmamba.datasets.breaking.geometry import Mesh, log_uniform
from pcmamba.datasets.breaking.parts import MeshPart, Part, cloud_parts, mesh_parts, welded
from pcmamba.datasets.breaking.surfaces import POINTS, patch, scanned, shell, solid
from pcmamba.errors import PcmError
from pcmamba.scans.sampling import lengths
from pcmamba.scans.scan import Scan

CLASSES = ["arm", "body", "head", "leg"]
SIZES = {"whole": 0.24, "half": 0.3, "quarter": 0.35, "eighth": 0.11}  # and their shares
KINDS = {"patch": 0.38, "shell": 0.42, "solid": 0.2}
SPARSE = 0.2  # the share of pieces that are only the vertices of a coarse mesh
SMALLEST = 200  # points; a sparse cloud is not cut into pieces with fewer


@dataclass(frozen=True)
class Piece:
    scan: Scan  # points in the figure's unit, centred, in a random pose
    label: int  # index into CLASSES
    size: str
    kind: str


def break_figure(figure: Scan, rng: Generator, pieces: int) -> list[Piece]:
    """Draw `pieces` pieces, evenly from the classes that the figure has. They may overlap.

    Labels outside CLASSES, such as a plinth's, are left out. A figure without faces gives patches.
    """
    parts, scale = _take_apart(figure, rng)
    area = sum(
        part.area for found in parts.values() for part in found if isinstance(part, MeshPart)
    )
    labels = np.resize(rng.permutation(list(parts)), pieces).tolist()
    broken = []
    for number, label in enumerate(labels):
        part = parts[label][rng.integers(len(parts[label]))]
        size = str(rng.choice(list(SIZES), p=list(SIZES.values())))
        kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
        if not isinstance(part, MeshPart):
            kind = "patch"
            if len(part.points) < SMALLEST * 2 ** list(SIZES).index(size):
                size = "whole"
        points = _surface(part, list(SIZES).index(size), kind, area, rng)
        scan = Scan(scanned(points, rng) * scale, name=f"piece {number} of {figure.name}")
        broken.append(Piece(scan, label, size, kind))
    return broken


def _take_apart(figure: Scan, rng: Generator) -> tuple[dict[int, list[Part]], float]:
    """The parts of each class, shrunk into the unit ball, and the scale that restores them."""
    remedy = "Give each vertex a `label`: " + ", ".join(f"{i} {c}" for i, c in enumerate(CLASSES))
    if figure.labels is None:
        raise PcmError(f"{figure.name} has no labels. {remedy}.")
    centred = figure.vertices - figure.vertices.mean(0)
    scale = float(lengths(centred).max()) or 1.0
    mesh = Mesh((centred / scale).astype(np.float32), figure.faces)
    if len(mesh.faces):
        mesh = welded(mesh)
    parts = {}
    for label in range(len(CLASSES)):
        if len(mesh.faces):
            found = mesh_parts(mesh, figure.labels, label, rng)
        else:
            found = cloud_parts(mesh.vertices[figure.labels == label], label, rng)
        if found:
            parts[label] = found
    if not parts:
        raise PcmError(f"{figure.name} has no labelled part large enough to break. {remedy}.")
    return parts, scale


def _surface(
    part: Part, halvings: int, kind: str, figure_area: float, rng: Generator
) -> np.ndarray:
    rough = rng.random() < (0.85 if kind == "solid" else 0.4)
    cell = random_cell(part.points, halvings, rough, rng)
    samples = POINTS * 2**halvings
    if isinstance(part, MeshPart) and rng.random() < SPARSE:
        part = part.sparse(log_uniform(rng, 130, 900) * 2**halvings, rng)
    if kind == "patch" or not isinstance(part, MeshPart):
        return patch(part, cell, samples)
    if kind == "solid":
        return solid(part, cell, samples * 3 // 4, rng)
    # A potter keeps to one thickness all over a figure, or suits it to the part.
    if rng.random() < 0.55:
        thickness = min(log_uniform(rng, 0.004, 0.028) * figure_area**0.5, 0.9 * part.radius)
    else:
        thickness = log_uniform(rng, 0.07, 0.55) * part.radius
    return shell(part, cell, samples // 2, thickness, rng)
