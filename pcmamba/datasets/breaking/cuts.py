"""Where a part breaks: a convex cell, in a space that is warped to make its walls rough."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import Waves, axes_of, log_uniform, unit
from pcmamba.scans.sampling import lengths


@dataclass(frozen=True)
class Cell:
    normals: np.ndarray  # (walls, 3), pointing out
    offsets: np.ndarray  # (walls,)
    warp: Waves

    def beyond(self, points: np.ndarray) -> np.ndarray:
        """How far each point is past the nearest wall; negative inside the cell."""
        heights = self.normals @ (points + self.warp(points)).T - self.offsets[:, None]
        return heights.max(0, initial=-np.inf)

    def wall_points(self, near: np.ndarray, density: float, rng: Generator) -> np.ndarray:
        """Points on the walls, so many to a unit of area, wherever they face the `near` points."""
        walls = [np.empty((0, 3))]
        for normal, offset in zip(self.normals, self.offsets):
            flat = near - np.outer(near @ normal, normal)
            axes = axes_of(flat)[:2]
            low, high = (axes @ flat.T).min(1), (axes @ flat.T).max(1)
            low, high = low - 0.05 * (high - low), high + 0.05 * (high - low)
            count = min(int(np.prod(high - low) * density), 6000)
            walls.append(rng.uniform(low, high, (count, 2)) @ axes + offset * normal)
        warped = np.concatenate(walls)
        heights = self.normals @ warped.T - self.offsets[:, None]
        warped = warped[heights.max(0, initial=-np.inf) < 1e-4]
        return warped - self.warp(warped - self.warp(warped))


def random_cell(points: np.ndarray, halvings: int, rough: bool, rng: Generator) -> Cell:
    """A cell that holds about 1 / 2**halvings of `points`; a rough whole may lose a corner."""
    points = points[:512]
    reach = float(np.median(lengths(points - points.mean(0)))) / 1.3**halvings
    height = log_uniform(rng, 0.02, 0.13) * reach if rough else 0
    warp = Waves(rng, reach * rng.uniform(1.6, 3.2), height, 3)
    points = points + warp(points)
    if not halvings:
        normals = unit(rng.normal(size=(rng.integers(3) if rough else 0, 3)))
        offsets = np.array([np.quantile(points @ n, rng.uniform(0.9, 1)) for n in normals])
    elif rng.random() < (0.5 if halvings > 2 else 0.25):
        normals, offsets = _voronoi(points, 2**halvings, rng)
    else:
        normals, offsets = _halved(points, halvings, rng)
    return Cell(normals.astype(np.float32), offsets.astype(np.float32), warp)


def _halved(points: np.ndarray, halvings: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Cut again and again: across the longest axis, obliquely, along it or anyhow."""
    style = rng.choice(["across", "oblique", "mixed", "anyhow"], p=[0.3, 0.2, 0.15, 0.35])
    unevenness = rng.choice([0, 0.15])
    normals, offsets = [], []
    for _ in range(halvings):
        normal = rng.normal(size=3)
        if style != "anyhow":
            axis = axes_of(points)[rng.integers(3) if style == "mixed" else 0]
            normal = axis * rng.choice([-1, 1]) + normal * (0.02 if style == "across" else 0.3)
        normals.append(unit(normal))
        heights = points @ normals[-1]
        share = 0.5 + unevenness * rng.uniform(-1, 1)
        offsets.append(np.sort(heights)[int(share * len(heights))])
        points = points[heights <= offsets[-1]]
    return np.array(normals), np.array(offsets)


def _voronoi(points: np.ndarray, cells: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """One cell round random seeds, after a few or many steps of k-means."""
    seeds = points[rng.choice(len(points), cells, replace=False)]
    for _ in range(rng.integers(1, 8)):
        members = np.eye(cells)[(points @ seeds.T - (seeds**2).sum(1) / 2).argmax(1)]
        seeds = (members.T @ points + seeds) / (members.sum(0) + 1)[:, None]
    own = rng.choice(cells, p=members.mean(0))
    others = np.delete(seeds, own, 0)
    normals = unit(others - seeds[own])
    return normals, (normals * (others + seeds[own])).sum(1) / 2
