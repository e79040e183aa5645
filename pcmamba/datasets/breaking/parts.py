"""Take a labelled figure apart, and describe each part by samples that are quick to cut."""

from copy import copy
from functools import cached_property

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import (
    Mesh,
    Waves,
    components,
    face_vectors,
    points_on,
    principal_axes,
    unit,
    weighted_indices,
)
from pcmamba.datasets.breaking.kit import ARM, LEG
from pcmamba.scans.sampling import lengths

SAMPLES = 14_000  # per part
CRUMB = 0.25  # a stretch of limb under this share of the largest one is left out
GRID = np.array([40, 26, 22])  # cells along a part's principal axes


class Part:
    """Points in random order, so that the first n of them are an even sample too."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points.astype(np.float32)


class MeshPart(Part):
    """A part with a surface, and so with an inside."""

    def __init__(self, mesh: Mesh, rng: Generator, samples: int = SAMPLES) -> None:
        self.mesh, self._rng = Mesh(mesh.vertices.astype(np.float32), mesh.faces), rng.spawn(1)[0]
        vectors = face_vectors(self.mesh)
        areas = lengths(vectors)
        self.area, self._face_normals = float(areas.sum()), unit(vectors)
        self._sampled = weighted_indices(areas, samples, rng)
        super().__init__(points_on(self.mesh, self._sampled, rng))

    def sparse(self, count: float, rng: Generator) -> "MeshPart":
        """The same part with about `count` points, spread like the vertices of a coarse mesh."""
        spacing = (self.area / count) ** 0.5
        uneven = Waves(rng, 12 * spacing, rng.uniform(0, 1.2) * spacing, 1)
        places = (self.points + uneven(self.points)) / (1.2 * spacing)
        central_first = np.argsort(lengths(places % 1 - 0.5))
        cells = np.floor(places[central_first]) @ [1, 2**12, 2**24]
        kept = np.sort(central_first[np.unique(cells, return_index=True)[1]])
        thinned = copy(self)
        thinned.normals, thinned.points = self.normals[kept], self.points[kept]
        thinned._grid, thinned._outward_share = self._grid, self._outward_share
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
        vertices, loop = self.mesh.vertices[corners], components(edges, len(corners))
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
    def _grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The map from points to cells, and how full each cell is.

        A cell is inside if the surface hides it from five of the six directions. That needs
        neither a watertight mesh nor a consistent winding.
        """
        from scipy.ndimage import uniform_filter

        axes = principal_axes(self.points[:1000])
        local = axes @ np.vstack([self.points, self.lids]).T
        low, extent = local.min(1), np.ptp(local, axis=1)
        scale = (GRID - 4) / np.maximum(extent, 1e-3 * extent.max())
        surface = np.zeros(GRID + 1, bool)
        surface[tuple(((local - low[:, None]) * scale[:, None] + 2.5).astype(int))] = True
        hidden = np.zeros(surface.shape, np.uint8)
        for axis in range(3):
            hidden += np.logical_or.accumulate(surface, axis)
            hidden += np.flip(np.logical_or.accumulate(np.flip(surface, axis), axis), axis)
        full = np.where(surface, 0.5, hidden >= 5).astype(np.float32)
        return axes.T * scale, 2 - low * scale, uniform_filter(full, 3)

    def fullness(self, points: np.ndarray) -> np.ndarray:
        """1 well inside the part, about a half on its surface, 0 outside."""
        from scipy.ndimage import map_coordinates

        linear, shift, full = self._grid
        return map_coordinates(full, (points @ linear + shift).T, order=1)

    @cached_property
    def radius(self) -> float:
        """That of a tube with this part's volume and area."""
        linear, _, full = self._grid
        return float(2 * full.sum() / abs(np.linalg.det(linear)) / self.area)

    def _points_out(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        step = normals * self.radius / 4
        return self.fullness(points - step) >= self.fullness(points + step)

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


def mesh_parts(mesh: Mesh, labels: np.ndarray, label: int, rng: Generator) -> list[Part]:
    """The head, the body, or each arm or leg, of a welded mesh."""
    votes = (labels == label).view(np.uint8)[mesh.faces.T]
    faces = mesh.faces[votes[0] + votes[1] + votes[2] >= 2]
    areas = lengths(face_vectors(Mesh(mesh.vertices, faces)))
    if not areas.any():
        return []
    limb = np.zeros(len(faces), int)
    if label in (ARM, LEG):
        # Only through the class's own vertices: two legs often share one of the body's.
        edges = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
        own = labels == label
        limb = components(edges[own[edges[:, 0]] & own[edges[:, 1]]], len(labels))
        limb = limb[np.where(own[faces[:, 0]], faces[:, 0], faces[:, 1])]
    return [MeshPart(Mesh(mesh.vertices, faces[limb == i]), rng) for i in _large(limb, areas)]


def cloud_parts(points: np.ndarray, label: int, rng: Generator) -> list[Part]:
    """The same for the points of one class, joined to their nearest neighbours."""
    from scipy.spatial import KDTree

    if len(points) < 64:
        return []
    points = points[rng.choice(len(points), min(len(points), 2 * SAMPLES), replace=False)]
    limb = np.zeros(len(points), int)
    if label in (ARM, LEG):
        nearest = KDTree(points).query(points, 16)[1]
        limb = components(np.c_[np.arange(nearest.size) // 16, nearest.ravel()], len(points))
    return [Part(points[limb == i]) for i in _large(limb, np.ones(len(points)))]


def _large(limb: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sizes = np.bincount(limb, weights)
    return np.flatnonzero(sizes >= CRUMB * sizes.max())


def welded(mesh: Mesh) -> Mesh:
    """Point the faces of a mesh in the unit ball at one vertex for each place."""
    keys = np.rint((mesh.vertices + 1) * 2**19).astype(np.int64) @ [1, 2**21, 2**42]
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return Mesh(mesh.vertices, first[place][mesh.faces])
