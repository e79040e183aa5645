"""A part of a figure, as labelled samples that are quick to cut, and what lies inside it."""

from copy import copy
from functools import cached_property

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import (
    Mesh,
    Waves,
    face_vectors,
    points_on,
    unit,
    weighted_indices,
)
from pcmamba.datasets.breaking.interior import Interior
from pcmamba.scans.kernels import components
from pcmamba.scans.sampling import lengths

SAMPLES = 32_000  # per part


class Part:
    """Points in random order, so that the first n of them are an even sample too."""

    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        self.points, self.labels = points.astype(np.float32), labels


class MeshPart(Part):
    """A part with a surface, and so with an inside."""

    def __init__(
        self, mesh: Mesh, face_labels: np.ndarray, rng: Generator, samples: int = SAMPLES
    ) -> None:
        self.mesh, self._rng = Mesh(mesh.vertices.astype(np.float32), mesh.faces), rng.spawn(1)[0]
        vectors = face_vectors(self.mesh)
        areas = lengths(vectors)
        self.area, self._face_normals = float(areas.sum()), unit(vectors)
        self._sampled = weighted_indices(areas, samples, rng)
        super().__init__(points_on(self.mesh, self._sampled, rng), face_labels[self._sampled])

    def sparse(self, count: float, rng: Generator) -> MeshPart:
        """The same part with about `count` points, spread like the vertices of a coarse mesh."""
        spacing = (self.area / count) ** 0.5
        uneven = Waves(rng, 12 * spacing, rng.uniform(0, 1.2) * spacing, 1)
        some = self.points[: int(8 * count)]
        places = (some + uneven(some)) / (1.2 * spacing)
        central_first = np.argsort(lengths(places % 1 - 0.5))
        cells = np.floor(places[central_first]) @ [1, 2**12, 2**24]
        kept = np.sort(central_first[np.unique(cells, return_index=True)[1]])
        thinned = copy(self)
        thinned.points, thinned.labels = self.points[kept], self.labels[kept]
        thinned.normals = self.normals[kept]
        thinned.interior, thinned._outward_share = self.interior, self._outward_share
        thinned.lids = self.lids[: len(self.lids) * len(kept) // len(self.points)]
        return thinned

    @cached_property
    def _border(self) -> tuple[np.ndarray, np.ndarray]:
        """The (n, 2) edges that have one face, and that face."""
        start, end = self.mesh.faces.ravel(), self.mesh.faces[:, [1, 2, 0]].ravel()
        keys = np.minimum(start, end) * len(self.mesh.vertices) + np.maximum(start, end)
        order = np.argsort(keys)
        differs = np.diff(keys[order], prepend=-1, append=-1) != 0
        lone = order[differs[1:] & differs[:-1]]
        return np.stack([start[lone], end[lone]], 1), lone // 3

    @cached_property
    def lids(self) -> np.ndarray:
        """Points, as dense as `points`, on rough faces that close the part's openings."""
        edges, _ = self._border
        if not len(edges):
            return self.points[:0]
        corners, edges = np.unique(edges, return_inverse=True)
        vertices = self.mesh.vertices[corners]
        loop = np.unique(components(edges, len(corners)), return_inverse=True)[1]
        hubs = np.stack([np.bincount(loop, row) / np.bincount(loop) for row in vertices.T], 1)
        fans = Mesh(np.vstack([vertices, hubs]), np.c_[edges, len(vertices) + loop[edges[:, 0]]])
        # A ragged border pleats its fan, so the area is that of the flattened fan.
        vectors = face_vectors(fans)
        area = sum(lengths(np.stack([np.bincount(loop[edges[:, 0]], row) for row in vectors.T], 1)))
        count = int(min(area / self.area, 1) * len(self.points))
        if not count:
            return self.points[:0]
        points = points_on(fans, weighted_indices(lengths(vectors), count, self._rng), self._rng)
        rough = Waves(self._rng, area**0.5, 0.03 * area**0.5, 2)
        return (points + rough(points)).astype(np.float32)

    def border_points(self, spacing: float, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points round the part's openings, `spacing` apart on average, and their normals."""
        edges, faces = self._border
        start, end = self.mesh.vertices[edges.T]
        spans = lengths(end - start)
        count = min(int(spans.sum() / spacing), len(self.points) // 8)
        chosen = weighted_indices(spans, count, rng) if count else np.empty(0, int)
        points = start[chosen] + rng.random((count, 1)) * (end - start)[chosen]
        return points, self._outward(points, self._face_normals[faces[chosen]])

    @cached_property
    def interior(self) -> Interior:
        return Interior(self.points, self.lids)

    @cached_property
    def radius(self) -> float:
        """That of a tube with this part's volume and area."""
        return 2 * self.interior.volume / self.area

    def _points_out(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        step = normals * self.radius / 4
        return self.interior.fullness(points - step) >= self.interior.fullness(points + step)

    @cached_property
    def _outward_share(self) -> float:
        return self._points_out(self.points[:300], self._face_normals[self._sampled[:300]]).mean()

    def _outward(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        if abs(self._outward_share - 0.5) > 0.35:  # the winding is consistent
            return normals if self._outward_share > 0.5 else -normals
        return np.where(self._points_out(points, normals)[:, None], normals, -normals)

    @cached_property
    def normals(self) -> np.ndarray:
        return self._outward(self.points, self._face_normals.take(self._sampled, 0))
