"""A labelled figure, and the stretches of it that come away when it breaks."""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import Mesh, Waves, face_vectors
from pcmamba.datasets.breaking.parts import SAMPLES, MeshPart, Part
from pcmamba.models.point_labels import ARM, CLASSES, LEG, OTHER
from pcmamba.scans.kernels import components
from pcmamba.scans.sampling import lengths
from pcmamba.scans.scan import Scan

CRUMB = 0.25  # a stretch of limb under this share of the largest one is left out
SLIVER = 0.01  # as is a label with under this share of the figure's surface
FEWEST_POINTS = 64


class Figure:
    """A figure in the unit ball. `stretches[label]` are its head, its body, each arm, and so on."""

    stretches: dict[int, list[np.ndarray]]
    area = 0.0

    def __init__(self, scan: Scan) -> None:
        assert scan.labels is not None
        centred = scan.vertices - scan.vertices.mean(0)
        self.scale = float(lengths(centred).max()) or 1.0
        self.vertices = (centred / self.scale).astype(np.float32)
        is_class = (scan.labels >= 0) & (scan.labels < len(CLASSES))
        self.labels = np.where(is_class, scan.labels, OTHER).astype(np.uint8)

    def part(self, stretch: np.ndarray, reach: float, rng: Generator) -> Part:
        """A stretch, with whatever lies within about `reach` times its size beyond its border."""
        raise NotImplementedError

    def whole(self, rng: Generator) -> Part:
        raise NotImplementedError


class MeshFigure(Figure):
    """Its stretches are lists of faces."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self.faces = _welded(self.vertices, scan.faces)
        a, b, c = self.labels[self.faces.T]
        self.face_labels = np.where(b == c, b, a)
        self.areas = lengths(face_vectors(Mesh(self.vertices, self.faces)))
        self.area = float(self.areas.sum())
        found = {label: self._stretches(label) for label in range(OTHER + 1)}
        self.stretches = {label: each for label, each in found.items() if each}

    def part(self, stretch: np.ndarray, reach: float, rng: Generator) -> Part:
        faces = self._grown(stretch, reach, rng) if reach else stretch
        return MeshPart(Mesh(self.vertices, self.faces[faces]), self.face_labels[faces], rng)

    def whole(self, rng: Generator) -> Part:
        return MeshPart(Mesh(self.vertices, self.faces), self.face_labels, rng)

    def _stretches(self, label: int) -> list[np.ndarray]:
        chosen = np.flatnonzero(self.face_labels == label)
        if self.areas[chosen].sum() <= (SLIVER * self.area if label == OTHER else 0):
            return []
        if label not in (ARM, LEG, OTHER):
            return [chosen]
        # Only through the label's own vertices: two legs often share one of the body's.
        faces, own = self.faces[chosen], self.labels == label
        edges = _edges(faces)
        limb = components(edges[own[edges].all(1)], len(own))
        limb = limb[np.where(own[faces[:, 0]], faces[:, 0], faces[:, 1])]
        return [chosen[limb == number] for number in _large(limb, self.areas[chosen])]

    def _grown(self, stretch: np.ndarray, reach: float, rng: Generator) -> np.ndarray:
        """Cracks ignore anatomy: a torso keeps its thighs, and a foot its plinth."""
        from scipy.sparse.csgraph import dijkstra

        size = float(self.areas[stretch].sum()) ** 0.5
        inside = np.unique(self.faces[stretch])
        distances = dijkstra(self._graph, indices=inside, limit=2 * reach * size, min_only=True)
        # The crack runs far from the border on one side, and close to it on another.
        uneven = Waves(rng, 2.5 * size, 0.7, 1.5)(self.vertices)[:, 0]
        within = distances <= reach * size * (1 + uneven.clip(-1, 1))
        return np.flatnonzero(within[self.faces].all(1))

    @cached_property
    def _graph(self) -> object:
        from scipy.sparse import csr_array

        edges = _edges(self.faces)
        spans = lengths(self.vertices[edges[:, 0]] - self.vertices[edges[:, 1]])
        graph = csr_array((spans.astype(float), tuple(edges.T)), shape=(len(self.vertices),) * 2)
        return graph.maximum(graph.T)


class CloudFigure(Figure):
    """Its stretches are lists of points, and it breaks along its labels' borders alone."""

    def __init__(self, scan: Scan, rng: Generator) -> None:
        super().__init__(scan)
        found = {label: self._stretches(label, rng) for label in range(OTHER + 1)}
        self.stretches = {label: each for label, each in found.items() if each}

    def part(self, stretch: np.ndarray, reach: float, rng: Generator) -> Part:
        return Part(self.vertices[stretch], self.labels[stretch])

    def whole(self, rng: Generator) -> Part:
        return self.part(rng.permutation(len(self.vertices))[:SAMPLES], 0, rng)

    def _stretches(self, label: int, rng: Generator) -> list[np.ndarray]:
        from scipy.spatial import KDTree

        rows = rng.permutation(np.flatnonzero(self.labels == label))[:SAMPLES]
        if len(rows) < FEWEST_POINTS:
            return []
        if label not in (ARM, LEG, OTHER):
            return [rows]
        nearest = KDTree(self.vertices[rows]).query(self.vertices[rows], 16)[1]
        limb = components(np.c_[np.arange(nearest.size) // 16, nearest.ravel()], len(rows))
        return [rows[limb == number] for number in _large(limb, np.ones(len(rows)))]


def _edges(faces: np.ndarray) -> np.ndarray:
    return faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)


def _large(limb: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sizes = np.bincount(limb, weights)
    return np.flatnonzero(sizes >= CRUMB * sizes.max())


def _welded(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Point the faces of a mesh in the unit ball at one vertex for each place."""
    keys = np.rint((vertices + 1) * 2**19).astype(np.int64) @ [1, 2**21, 2**42]
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return first[place][faces]
