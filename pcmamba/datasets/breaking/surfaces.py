"""The surface of one piece, as a patch, shell or solid, and what time and scanning do to it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.cuts import Cell
from pcmamba.datasets.breaking.geometry import Waves, log_uniform, random_rotation
from pcmamba.datasets.breaking.parts import MeshPart, Part
from pcmamba.models.point_labels import BREAK
from pcmamba.scans.sampling import lengths

POINTS = 6000  # the most in a piece


@dataclass(frozen=True)
class Surface:
    points: np.ndarray
    labels: np.ndarray  # into POINT_LABELS

    def __getitem__(self, rows: np.ndarray) -> Surface:
        return Surface(self.points[rows], self.labels[rows])

    def joined(self, label: int, *others: np.ndarray) -> Surface:
        points = np.vstack([self.points, *others])
        added = np.full(len(points) - len(self.points), label, np.uint8)
        return Surface(points, np.concatenate([self.labels, added]))


def patch(part: Part, cell: Cell, samples: int) -> Surface:
    """The outer face alone, from the part's first `samples` points."""
    inside = np.flatnonzero(cell.beyond(part.points[:samples]) < 0)
    return Surface(part.points, part.labels)[inside]


def shell(part: MeshPart, cell: Cell, samples: int, thickness: float, rng: Generator) -> Surface:
    """A wall of even thickness, as cast in a mould: its inside repeats the outer relief."""
    points, normals = part.points[:samples], part.normals[:samples]
    beyond = cell.beyond(points)
    inside = np.flatnonzero(beyond < 0)
    outer, outward = Surface(part.points, part.labels)[inside], normals[inside]
    inner = outer.points - thickness * outward
    if rng.random() < 0.25:  # uneven, and solid where the part is too thin
        inner += Waves(rng, 3 * part.radius, 0.15 * thickness, 2)(inner)
        inner = inner[part.interior.fullness(inner - 0.8 * thickness * outward) > 0.55]

    # A strip of the outer face as wide as the wall is thick has as many points as the break face.
    strip = np.flatnonzero(np.abs(beyond) < thickness / 2)
    rim, across = points[strip], normals[strip]
    if len(strip):
        wall = (cell.normals @ (rim + cell.warp(rim)).T - cell.offsets[:, None]).argmax(0)
        slide = cell.normals[wall] - across * (cell.normals[wall] * across).sum(1, keepdims=True)
        rim = rim - slide * (beyond[strip] / np.maximum(lengths(slide) ** 2, 0.3))[:, None]
    border, border_normals = part.border_points(part.area / len(points) / thickness, rng)
    kept = cell.beyond(border) < 0
    rim, across = np.vstack([rim, border[kept]]), np.vstack([across, border_normals[kept]])
    return outer.joined(BREAK, inner, rim - across * thickness * rng.random((len(rim), 1)))


def solid(part: MeshPart, cell: Cell, samples: int, rng: Generator) -> Surface:
    """The outer face, closed by break faces right through the part."""
    outer = patch(part, cell, samples)
    return outer.joined(BREAK, _break_faces(part, cell, outer, samples, rng))


def sherd(part: MeshPart, cell: Cell, samples: int, thickness: float, rng: Generator) -> Surface:
    """A thick wall, as built by hand: its inside is smooth, and owes little to the outside."""
    outer = patch(part, cell, samples)
    faces = _break_faces(part, cell, outer, samples, rng)
    faces = faces[part.interior.depth(faces) < thickness]
    cells = part.interior.cells_at(thickness)
    cells = cells[cell.beyond(cells) < part.interior.steps.max()]
    inner = part.interior.wall(cells, thickness, _density(part, samples), rng)
    inner += Waves(rng, part.radius * rng.uniform(1, 3), rng.uniform(0, 0.1) * thickness, 2)(inner)
    return outer.joined(BREAK, faces, inner[cell.beyond(inner) < 0])


def _density(part: MeshPart, samples: int) -> float:
    return min(samples, len(part.points)) / part.area


def _break_faces(
    part: MeshPart, cell: Cell, outer: Surface, samples: int, rng: Generator
) -> np.ndarray:
    """Where the part came off the figure, and where the cell's walls pass through it."""
    lids = part.lids[: len(part.lids) * samples // len(part.points)]
    lids = lids[cell.beyond(lids) < 0]
    if len(outer.points) < 32:
        return lids
    near = np.vstack([outer.points[:400], lids[:100]])
    walls = cell.wall_points(near, _density(part, samples), rng)
    return np.vstack([lids, walls[part.interior.fullness(walls) > 0.52]])


def scanned(surface: Surface, rng: Generator) -> Surface:
    """Centre a piece in a random pose, with wear, holes and noise, each some of the time."""
    surface = surface[rng.permutation(len(surface.points))[:POINTS]]
    points = (surface.points - surface.points.mean(0)) @ random_rotation(rng)
    reach = float(np.sqrt((points**2).sum() / len(points)))
    if rng.random() < 0.25:
        points += Waves(rng, reach * rng.uniform(0.5, 1.5), reach * rng.uniform(0, 0.02), 2)(points)
    if rng.random() < 0.15:
        points += rng.standard_normal(points.shape) * reach * log_uniform(rng, 0.002, 0.012)
    surface = Surface(points, surface.labels)
    for _ in range(rng.integers(1, 4) if rng.random() < 0.1 else 0):
        distances = lengths(surface.points - surface.points[rng.integers(len(surface.points))])
        surface = surface[distances >= np.quantile(distances, rng.uniform(0.005, 0.05))]
    return surface
