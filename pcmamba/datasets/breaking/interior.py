"""The inside of a part, on a coarse grid: what is solid, and how deep it lies."""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import axes_of

CELLS = np.array([42, 30, 26])  # along the part's principal axes
MARGIN = 2  # empty cells on each side


class Interior:
    """A cell is inside if the surface hides it from five of the six directions.

    That needs neither a watertight mesh nor a consistent winding.
    """

    def __init__(self, surface: np.ndarray, lids: np.ndarray) -> None:
        from scipy.ndimage import uniform_filter

        axes = axes_of(surface[:1000])
        local = axes @ np.vstack([surface, lids]).T
        low, extent = local.min(1), np.ptp(local, axis=1)
        self.steps = np.maximum(extent, 1e-3 * extent.max()) / (CELLS - 2 * MARGIN)
        self.to_cells, self.shift = axes.T / self.steps, MARGIN - low / self.steps
        cells = (local / self.steps[:, None] + self.shift[:, None] + 0.5).astype(int)
        self.skin = np.zeros(CELLS + 1, bool)
        self.skin[tuple(cells[:, : len(surface)])] = True
        closed = np.zeros_like(self.skin)
        closed[tuple(cells)] = True
        hidden = np.zeros(closed.shape, np.uint8)
        for axis in range(3):
            hidden += np.logical_or.accumulate(closed, axis)
            hidden += np.flip(np.logical_or.accumulate(np.flip(closed, axis), axis), axis)
        self.full = uniform_filter(np.where(closed, 0.5, hidden >= 5).astype(np.float32), 3)
        self.volume = float(self.full.sum() * self.steps.prod())

    def fullness(self, points: np.ndarray) -> np.ndarray:
        """1 well inside the part, about a half on its surface, 0 outside."""
        return self._at(self.full, points @ self.to_cells + self.shift)

    def depth(self, points: np.ndarray) -> np.ndarray:
        """The distance from the outer face, blurred so that it forgets the face's relief."""
        return self._at(self._depths, points @ self.to_cells + self.shift)

    @cached_property
    def deepest(self) -> float:
        return float(self._depths[self.full > 0.5].max(initial=0))

    def cells_at(self, depth: float) -> np.ndarray:
        """The middles of the cells that the surface at `depth` runs through, or beside."""
        near = np.abs(self._depths - depth) < self._band / 2
        return self._to_points(np.argwhere(near & (self.full > 0.3)))

    def wall(self, cells: np.ndarray, depth: float, density: float, rng: Generator) -> np.ndarray:
        """Points at `depth`, so many to a unit of area, from some of `cells_at(depth)`."""
        count = int(len(cells) * self.steps.prod() / self._band * density)
        if not count:
            return np.empty((0, 3))
        places = cells[rng.integers(len(cells), size=count)] @ self.to_cells + self.shift
        slopes = self._slopes[tuple(np.rint(places).astype(int).T)]
        places += rng.uniform(-0.5, 0.5, places.shape)
        downhill = slopes / np.maximum((slopes**2).sum(1, keepdims=True), 0.3) / self.steps
        for _ in range(2):  # Newton's method
            excess = self._at(self._depths, places) - depth
            places -= excess[:, None] * downhill
        arrived = (np.abs(excess) < self._band / 3) & (self._at(self.full, places) > 0.5)
        return self._to_points(places[arrived])

    @property
    def _band(self) -> float:
        return float(self.steps.max())

    @cached_property
    def _depths(self) -> np.ndarray:
        from scipy.ndimage import distance_transform_edt, gaussian_filter

        distances = distance_transform_edt(~self.skin, self.steps).astype(np.float32)
        signed = np.where(self.full > 0.3, distances, -distances)
        return gaussian_filter(signed, 1.3, truncate=2.5)

    @cached_property
    def _slopes(self) -> np.ndarray:
        return np.stack(np.gradient(self._depths, *self.steps), 3)

    def _to_points(self, places: np.ndarray) -> np.ndarray:
        return (places - self.shift) @ np.linalg.inv(self.to_cells)

    @staticmethod
    def _at(grid: np.ndarray, places: np.ndarray) -> np.ndarray:
        from scipy.ndimage import map_coordinates

        return map_coordinates(grid, places.T, order=1)
