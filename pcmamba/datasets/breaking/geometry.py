"""Small geometric tools that figures, pieces and foreign objects share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pcmamba.scans.frame import principal_axes
from pcmamba.scans.sampling import lengths, points_in_triangles

X, Y, Z = np.eye(3)


class Mesh(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray

    def placed(
        self, scale: ArrayLike = 1, at: ArrayLike = 0, turn: np.ndarray | None = None
    ) -> Mesh:
        scaled = self.vertices * np.asarray(scale)
        return Mesh((scaled if turn is None else scaled @ turn.T) + np.asarray(at), self.faces)


def join(meshes: Sequence[Mesh]) -> Mesh:
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    return Mesh(
        np.concatenate([mesh.vertices for mesh in meshes]),
        np.concatenate([mesh.faces + start for mesh, start in zip(meshes, starts)]),
    )


def loft(rings: np.ndarray) -> Mesh:
    """The closed surface through (levels, sides, 3) rings, wound outwards if they rise in y."""
    levels, sides, _ = rings.shape
    lids = np.repeat(rings[[0, -1]].mean(1, keepdims=True), sides, 1)
    here = np.arange((levels + 1) * sides)
    beside = here - here % sides + (here + 1) % sides
    faces = np.stack([here, beside, beside + sides, here, beside + sides, here + sides], 1)
    return Mesh(np.concatenate([lids[:1], rings, lids[1:]]).reshape(-1, 3), faces.reshape(-1, 3))


def outline(sides: int, squareness: float = 2) -> np.ndarray:
    """A unit superellipse in the x-z plane. Four sides make a square."""
    angle = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    ring = np.stack([np.sin(angle), 0 * angle, np.cos(angle)], 1)
    ring = np.sign(ring) * np.abs(ring) ** (2 / squareness)
    return ring / np.abs(ring).max()


def lathe(radii: ArrayLike, heights: ArrayLike, sides: int = 16, squareness: float = 2) -> Mesh:
    """A profile turned about the y axis."""
    rings = np.asarray(radii)[:, None, None] * outline(sides, squareness)
    return loft(rings + np.asarray(heights)[:, None, None] * Y)


def blob(squareness: float = 2) -> Mesh:
    """The unit ball; a greater `squareness` takes it towards a rounded cube."""
    angle = np.linspace(-1.5, 1.5, 12)
    power = 2 / squareness
    heights = np.sign(angle) * np.abs(np.sin(angle)) ** power
    return lathe(np.cos(angle) ** power, heights, 20, squareness)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(lengths(vectors), 1e-20)[..., None]


def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle of the bounding box, and half its extent."""
    low, high = points.min(0), points.max(0)
    return (low + high) / 2, (high - low) / 2


def face_vectors(mesh: Mesh) -> np.ndarray:
    """Each face's normal, as long as the face is large."""
    a, b, c = (mesh.vertices.take(corner, 0) for corner in mesh.faces.T)
    return np.cross(b - a, c - a) / 2


def weighted_indices(weights: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """`count` indices in proportion to `weights`, in random order."""
    shares = np.cumsum(weights, dtype=float)
    ends = (shares / shares[-1] * count + rng.random()).astype(int)
    return rng.permutation(np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0)))


def points_on(mesh: Mesh, chosen: np.ndarray, rng: Generator) -> np.ndarray:
    """One uniformly random point on each of the `chosen` faces."""
    return points_in_triangles(mesh.vertices, mesh.faces.take(chosen, 0), rng).points


def axes_of(points: np.ndarray) -> np.ndarray:
    """The principal axes as rows, longest first."""
    return principal_axes(points - points.mean(0)).T


def rotation(axis: np.ndarray, degrees: float) -> np.ndarray:
    return Rotation.from_rotvec(unit(axis) * degrees, degrees=True).as_matrix()


def swing(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The shortest rotation from one direction to another."""
    axis = np.cross(start, end)
    return rotation(axis, np.degrees(np.arctan2(lengths(axis), start @ end)))


def random_rotation(rng: Generator) -> np.ndarray:
    return Rotation.from_quat(rng.normal(size=4)).as_matrix()


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    return np.clip((values - zero) / (one - zero), 0, 1)


class Waves:
    """A random vector field of about the given height, with detail down to 1 / 2**octaves of
    `length`. Finer waves are lower, as on a fracture."""

    def __init__(self, rng: Generator, length: float, height: float, octaves: float = 0) -> None:
        fineness = 2 ** np.linspace(0, octaves, 8)[:, None]
        wavenumbers = unit(rng.normal(size=(8, 3))) * fineness * 2 * np.pi / length
        self.wavenumbers = wavenumbers.T.astype(np.float32)
        self.phases = rng.uniform(0, 2 * np.pi, 8).astype(np.float32)
        self.heights = (rng.normal(size=(8, 3)) * height / 2 / fineness).astype(np.float32)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if not self.heights.any():
            return np.zeros(points.shape, np.float32)
        return (
            np.sin(points.astype(np.float32, copy=False) @ self.wavenumbers + self.phases)
            @ self.heights
        )
