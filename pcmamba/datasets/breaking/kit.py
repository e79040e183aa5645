"""The rigged MakeHuman figure (CC0). Metres, +y up, facing +z, its left at +x."""

from functools import cache
from importlib.resources import files

import numpy as np

from pcmamba.datasets.breaking.geometry import Mesh, face_vectors, unit

ARM, BODY, HEAD, LEG = range(4)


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
        self.folded = np.abs(self.vertices) * [1, 0, 0] + self.vertices * [
            0,
            1,
            1,
        ]  # right onto left

    def named(self, *prefixes: str) -> list[int]:
        return [index for name, index in self.joint.items() if name.startswith(prefixes)]

    def at(self, joint: str) -> np.ndarray:
        return self.joints[self.joint[joint]]

    def normals(self, vertices: np.ndarray) -> np.ndarray:
        return unit(self._faces_at @ face_vectors(Mesh(vertices, self.faces)))

    def smoothed(
        self, values: np.ndarray, steps: int, where: np.ndarray | None = None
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
