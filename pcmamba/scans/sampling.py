"""Ways to draw points: from triangles by area, and from clouds by grid or by distance."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pcmamba import ops
from pcmamba.scans.kernels import triangle_areas as triangle_areas
from pcmamba.scans.scan import Scan

MIN_POINTS = 32  # distinct points that a cloud needs


@dataclass(frozen=True)
class SurfacePoints:
    points: np.ndarray  # (n, 3) float64, in the scan's coordinates
    sources: np.ndarray  # (n,), the vertex of the scan that each point is, or lies beside
    faces: np.ndarray | None = None  # (n,), the triangle of a mesh that each lies on

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray | slice) -> SurfacePoints:
        faces = None if self.faces is None else self.faces[rows]
        return SurfacePoints(self.points[rows], self.sources[rows], faces)

    def __add__(self, other: SurfacePoints) -> SurfacePoints:
        return SurfacePoints(np.r_[self.points, other.points], np.r_[self.sources, other.sources])


def is_mesh(scan: Scan) -> bool:
    """A stray triangle or two do not make a cloud a mesh."""
    return len(scan.faces) >= max(min(MIN_POINTS, len(scan.vertices) / 10), 1)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def sample_triangles(
    vertices: np.ndarray, faces: np.ndarray, areas: np.ndarray, count: int, rng: np.random.Generator
) -> SurfacePoints:
    """`count` points by area."""
    chosen = faces_by_area(areas, count)
    return replace(points_in_triangles(vertices, faces.take(chosen, axis=0), rng), faces=chosen)


def faces_by_area(areas: np.ndarray, count: int) -> np.ndarray:
    """`count` face numbers, rising. Equal steps along the summed areas leave no region short."""
    summed = np.cumsum(areas)
    steps = (np.arange(count) + 0.5) * (summed[-1] / count)
    return np.searchsorted(summed, steps)


def points_in_triangles(
    vertices: np.ndarray, corners: np.ndarray, rng: np.random.Generator
) -> SurfacePoints:
    """One uniformly random point in each triangle of (n, 3) `corners`."""
    weights = rng.standard_exponential(corners.shape)  # normalised, these are uniform on a triangle
    weights /= weights @ np.ones((3, 1))
    points = (weights[:, None] @ vertices.take(corners, axis=0))[:, 0]
    return SurfacePoints(points, corners[np.arange(len(corners)), weights.argmax(1)])


def first_copies(vertices: np.ndarray) -> np.ndarray:
    """For each vertex, the first at the same place: STL stores every triangle's corners anew."""
    x, y, z = vertices.T
    _, first, copy_of = np.unique(x + np.e * y + np.pi * z, return_index=True, return_inverse=True)
    return first[copy_of]


def one_per_cell(points: np.ndarray, cells: int) -> np.ndarray:
    """Indices that leave one point in each cell of a grid, `cells` wide, around the points."""
    x, y, z = ((_unit(points) + 1) * (cells / 2)).astype(np.int64).T
    keys = (x * (cells + 1) + y) * (cells + 1) + z
    order = keys.argsort()
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return np.minimum.reduceat(order, firsts)  # whichever way the sort broke ties


def farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` different indices in farthest-point order, starting from point 0."""
    count = min(count, len(points))
    order = ops.farthest_points(torch.from_numpy(_unit(points))[None], count)[0].numpy()
    unused = np.flatnonzero(np.bincount(order, minlength=len(points)) == 0)
    distinct = len(points) - len(unused)  # once only copies are left, indices come round again
    return np.r_[order[:distinct], unused[: count - distinct]]


def neighbours_of(points: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
    """(rows, k): the nearest other points to each of `points[rows]`, nearest first."""
    cloud = torch.from_numpy(_unit(points))[None]
    found = ops.nearest_neighbours(cloud[:, rows], cloud, min(k + 1, len(points)))
    return found[0, :, 1:].numpy()


def nearest_in(points: np.ndarray, queries: np.ndarray, k: int = 1) -> np.ndarray:
    """(queries, k): the nearest of `points` to each query, nearest first."""
    offsets = points - points[0]
    scale = np.abs(offsets).max() or 1.0
    cloud = (offsets / scale).astype(np.float32, order="C")
    asked = np.clip((queries - points[0]) / scale, -1e6, 1e6).astype(np.float32, order="C")
    found = ops.nearest_neighbours(torch.from_numpy(asked)[None], torch.from_numpy(cloud)[None], k)
    return found[0].numpy()


def _unit(points: np.ndarray) -> np.ndarray:
    """Float32 within [-1, 1]. The offset goes first: float32 cannot hold map coordinates."""
    offsets = points - points[0]
    return (offsets / (np.abs(offsets).max() or 1.0)).astype(np.float32, order="C")
