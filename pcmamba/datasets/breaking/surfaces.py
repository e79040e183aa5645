"""The surface of one piece, as a patch, a shell or a solid, and what time and scanning do to it."""

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.cuts import Cell
from pcmamba.datasets.breaking.geometry import Waves, log_uniform, random_rotation
from pcmamba.datasets.breaking.parts import MeshPart, Part
from pcmamba.scans.sampling import lengths

POINTS = 3500


def patch(part: Part, cell: Cell, samples: int) -> np.ndarray:
    """The outer face alone, from the part's first `samples` points."""
    points = part.points[:samples]
    return points[cell.beyond(points) < 0]


def shell(part: MeshPart, cell: Cell, samples: int, thickness: float, rng: Generator) -> np.ndarray:
    """The outer face, an inner wall and the break faces between them."""
    points, normals = part.points[:samples], part.normals[:samples]
    beyond = cell.beyond(points)
    outer, outward = points[beyond < 0], normals[beyond < 0]
    inner = outer - thickness * outward
    if rng.random() < 0.45:  # modelled by hand: uneven, and solid where the part is too thin
        inner += Waves(rng, 3 * part.radius, 0.15 * thickness, 2)(inner)
        inner = inner[part.fullness(inner - 0.8 * thickness * outward) > 0.55]
    elif rng.random() < 0.35:  # a bare offset of the outer face
        return np.vstack([outer, inner])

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
    return np.vstack([outer, inner, rim - across * thickness * rng.random((len(rim), 1))])


def solid(part: MeshPart, cell: Cell, samples: int, rng: Generator) -> np.ndarray:
    """The outer face, closed by break faces right through the part."""
    share = min(samples / len(part.points), 1)
    closed = np.vstack([part.points[:samples], part.lids[: int(share * len(part.lids))]])
    outer = closed[cell.beyond(closed) < 0]
    if len(outer) < 8:
        return outer
    walls = cell.wall_points(outer[::4], share * len(part.points) / part.area, rng)
    return np.vstack([outer, walls[part.fullness(walls) > 0.5]])


def scanned(points: np.ndarray, rng: Generator) -> np.ndarray:
    """Centre a piece in a random pose, with wear, holes and noise, each some of the time."""
    points = points.take(rng.permutation(len(points))[:POINTS], 0)
    points = (points - points.mean(0)) @ random_rotation(rng)
    reach = float(np.sqrt((points**2).sum() / len(points)))
    if rng.random() < 0.25:
        points += Waves(rng, reach * rng.uniform(0.5, 1.5), reach * rng.uniform(0, 0.02), 2)(points)
    if rng.random() < 0.15:
        for _ in range(rng.integers(1, 4)):
            distances = lengths(points - points[rng.integers(len(points))])
            points = points[distances >= np.quantile(distances, rng.uniform(0.005, 0.05))]
    if rng.random() < 0.3:
        points += (
            rng.standard_normal(points.shape, np.float32) * reach * log_uniform(rng, 0.002, 0.015)
        )
    return points
