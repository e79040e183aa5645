"""The size of a piece, in the unit of its file."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from pcmamba.scans.frame import principal_axes
from pcmamba.scans.kernels import first_hits, local_planes, next_layers
from pcmamba.scans.sampling import (
    faces_by_area,
    first_copies,
    is_mesh,
    lengths,
    nearest_in,
    points_in_triangles,
    triangle_areas,
)
from pcmamba.scans.scan import Scan
from pcmamba.scans.strays import far_points

SAMPLE = 640  # points that give the principal axes, and whose neighbours give a cloud's area
BOX_CORNERS = 4000  # vertices that turn the box
MOST_POINTS = 30_000  # of a cloud. Closer together, its noise would count as area.
MOST_CORNERS = 200_000  # vertices that the box must hold
NEIGHBOURS = 16
DENSE = 5000  # points from which a cloud shows its noise
PROBES = 32  # places where the wall is measured
EVEN_WALL = 0.35  # most probes are within this share of the median
THICKEST_WALL = 1 / 3  # of the width; a thicker piece is solid


@dataclass(frozen=True)
class Measurements:
    length: float  # the sides of a tight box around the piece, longest first
    width: float
    depth: float
    area: float  # of all that was scanned: both walls, and the breaks
    thickness: float | None  # between two walls that run alongside each other


class _Surface(NamedTuple):
    sample: np.ndarray
    corners: np.ndarray  # the points that the box must hold
    area: float
    gaps: np.ndarray  # from each probe to the next wall
    noise: float = 0  # a standard deviation


def measure(scan: Scan) -> Measurements:
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        surface = _of_mesh(scan, rng) if is_mesh(scan) else _of_cloud(scan, rng)
        centre = surface.sample.mean(0)
        some_corners = surface.corners[:: 1 + len(surface.corners) // BOX_CORNERS]
        axes = _box_axes(principal_axes(surface.sample - centre), some_corners - centre)
        sides = [_extent(along, surface.noise) for along in axes.T @ (surface.corners - centre).T]
        length, width, depth = sorted(sides, reverse=True)
        middle = float(np.median(surface.gaps))
        is_even = np.mean(np.abs(surface.gaps - middle) < EVEN_WALL * middle) > 0.5
    is_wall = is_even and middle < THICKEST_WALL * width
    return Measurements(length, width, depth, surface.area, middle if is_wall else None)


def _extent(values: np.ndarray, noise: float) -> float:
    """From end to end. A noisy end is the middle of its outermost layer of points."""
    low, high = values.min(), values.max()
    if noise:
        low = np.median(values[values <= low + 6 * noise])
        high = np.median(values[values >= high - 6 * noise])
    return float(high - low)


def _of_mesh(scan: Scan, rng: np.random.Generator) -> _Surface:
    vertices, faces = scan.vertices, scan.faces
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    areas = triangle_areas(vertices, faces)
    far = np.zeros(len(vertices), bool)
    far[used] = far_points(vertices if used.all() else vertices[used])
    if far.any():
        spikes = far[faces].any(1)
        if not areas.sum() / 4 < areas[spikes].sum() < np.inf:  # a cone's tip carries its sides
            areas[spikes], used[far] = 0, False
    if not 0 < areas.sum() < np.inf:
        return _of_cloud(scan, rng)
    chosen = faces[faces_by_area(areas, SAMPLE)]
    sample = points_in_triangles(vertices, chosen, rng).points
    probes = np.linspace(0, SAMPLE - 1, PROBES).astype(int)
    a, b, c = vertices[chosen[probes].T]
    normals = np.cross(b - a, c - a)
    gaps = first_hits(vertices, faces, sample[probes], normals / lengths(normals)[:, None])
    corners = vertices if used.all() else vertices[used]
    return _Surface(sample, _at_most(corners, MOST_CORNERS, rng), float(areas.sum()), gaps)


def _of_cloud(scan: Scan, rng: np.random.Generator) -> _Surface:
    corners = _at_most(scan.vertices, MOST_CORNERS, rng)
    corners = corners[~far_points(corners)]
    points = _at_most(corners, MOST_POINTS, rng)
    points = points[first_copies(points) == np.arange(len(points))]
    sample = _at_most(points, SAMPLE, rng)
    near = nearest_in(points, sample, min(NEIGHBOURS + 1, len(points)))
    reach = lengths(points[near[:, -1]] - sample)
    # A disc of that radius holds so many points, so each stands for its share of the disc.
    area = len(points) * np.pi * np.mean(reach**2) / max(near.shape[1] - 1, 1)

    probes = np.linspace(0, len(sample) - 1, PROBES).astype(int)
    near, reach = near[probes], reach[probes]
    normals = local_planes(points, near)[0]
    starts = points[near].mean(1)
    gaps = next_layers(points, starts, normals, reach)
    noise = 0.0
    if len(points) >= DENSE:  # in a sparse cloud, the scatter about a plane is the surface's curve
        heights = np.einsum("pki,pi->pk", points[near] - starts[:, None], normals)
        noise = float(np.median(heights.std(1)))
    return _Surface(sample, corners, float(area), gaps, noise)


def _box_axes(axes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The principal axes, turned while that shrinks the box. Alone, they fit a cube badly."""
    directions, rounds = _trials()
    outermost = offsets[np.unique((directions @ (offsets @ axes).T).argmax(1))]
    for turns in rounds:
        tried = axes @ turns
        along = outermost @ tried.transpose(1, 0, 2).reshape(3, -1)
        a, b, c = np.ptp(along, axis=0).reshape(-1, 3).T
        axes = tried[(a * b + b * c + c * a).argmin()]
    return axes


@cache
def _trials() -> tuple[np.ndarray, np.ndarray]:
    """Directions all round, and rounds of ever smaller turns: none, and about each of 13 axes."""
    directions = np.random.default_rng(0).normal(size=(160, 3))
    pivots = np.indices((3, 3, 3)).reshape(3, -1).T - 1.0
    pivots /= np.maximum(lengths(pivots), 1)[:, None]
    pivots = np.roll(pivots, -13, axis=0)  # no turn comes first, and so wins a tie
    cross = np.cross(np.eye(3), pivots[:, None])
    angles = np.radians([40, 25, 15, 10, 6, 4, 2.5, 1.5, 1, 0.5, 0.25])[:, None, None, None]
    return directions, np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * cross @ cross


def _at_most(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if len(points) <= count:
        return points
    return points.take(rng.choice(len(points), count, replace=False), axis=0)
