"""The rigged MakeHuman figure (CC0). Metres, +y up, facing +z, its left at +x."""

from functools import cache, cached_property
from importlib.resources import files

import numpy as np

from pcmamba.datasets.breaking.geometry import Mesh, face_vectors, unit
from pcmamba.scans.kernels import components
from pcmamba.scans.sampling import lengths


class Kit:
    def __init__(self) -> None:
        from scipy.sparse import csr_array

        with files(__package__).joinpath("kit.npz").open("rb") as file:
            stored = dict(np.load(file))
        self.vertices, self.faces = stored["vertices"], stored["faces"].astype(np.int64)
        self.labels, self.parents = stored["labels"], stored["parents"]
        self.joints, self.bones = stored["joints"], unit(stored["joint_tails"] - stored["joints"])
        self.joint = {str(name): index for index, name in enumerate(stored["joint_names"])}
        self.shape = {str(name): index for index, name in enumerate(stored["shape_names"])}
        self.shape_ranges = stored["shape_ranges"]
        self.shape_dirs = stored["shape_dirs"].astype(np.float32)
        self.shape_joint_dirs = stored["shape_joint_dirs"]

        count = len(self.vertices)
        self.skin = np.zeros((count, len(self.joints)), np.float32)  # (vertices, joints)
        np.add.at(
            self.skin, (np.arange(count)[:, None], stored["skin_indices"]), stored["skin_weights"]
        )
        corners, ones = self.faces.ravel(), np.ones(self.faces.size, np.float32)
        self._faces_at = csr_array((ones, (corners, np.arange(len(corners)) // 3)))
        next_corners = np.roll(self.faces, 1, 1).ravel()
        self._mean_of_ring = csr_array(
            (ones / np.bincount(corners)[corners], (corners, next_corners))
        )
        self._close_cavities()

    @cached_property
    def folded(self) -> np.ndarray:
        """The template with its right side mirrored onto its left."""
        return np.c_[np.abs(self.vertices[:, 0]), self.vertices[:, 1:]]

    def _close_cavities(self) -> None:
        """Flatten the inside of the mouth and the eye sockets into their openings.

        Statues have neither, and a classifier would learn to know a head by them.
        """
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import splu

        x, y, z = np.abs(self.vertices[:, 0]), self.vertices[:, 1], self.vertices[:, 2]
        lips = (x < 0.028) & (np.abs(y - 1.486) < 0.004) & (z > 0.11) & (z < 0.147)
        eyes = lengths(np.c_[x, y, z] - [0.029, 1.552, 0.118]) < 0.017
        edges = np.transpose(self._mean_of_ring.nonzero())
        group = components(edges[~(lips | eyes)[edges].any(1)], len(x))
        hidden = np.flatnonzero(group != group[y.argmax()])
        # A membrane: each hidden vertex is the mean of its neighbours.
        rings = self._mean_of_ring[hidden]
        solver = splu((eye_array(len(hidden), dtype=np.float32) - rings[:, hidden]).tocsc())
        for values in (self.vertices, self.skin, *self.shape_dirs):
            values[hidden] = 0
            values[hidden] = solver.solve(rings @ values)

    def named(self, *prefixes: str) -> list[int]:
        return [index for name, index in self.joint.items() if name.startswith(prefixes)]

    def at(self, joint: str) -> np.ndarray:
        return self.joints[self.joint[joint]]

    def normals(self, vertices: np.ndarray) -> np.ndarray:
        return unit(self._faces_at @ face_vectors(Mesh(vertices, self.faces)))

    def smoothed(
        self, values: np.ndarray, steps: int | np.integer, where: np.ndarray | None = None
    ) -> np.ndarray:
        """Per-vertex `values`, averaged with their neighbours `steps` times."""
        rows = slice(None) if where is None else np.flatnonzero(where)
        mean = self._mean_of_ring if where is None else self._mean_of_ring[rows]
        values = values.copy()
        for _ in range(steps):
            values[rows] = mean @ values
        return values


@cache
def load_kit() -> Kit:
    return Kit()
