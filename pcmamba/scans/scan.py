"""A scan as its file stores it."""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Scan:
    vertices: np.ndarray  # (n, 3) float64, finite
    faces: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))  # triangles
    name: str = "the scan"  # what messages call it
    labels: np.ndarray | None = None  # (n,), a PLY's per-vertex `label`
    dropped: int = 0  # vertices that were not finite
    colours: np.ndarray | None = None  # (n, 3) uint8
    normals: np.ndarray | None = None  # (n, 3) float32, as stored: not always of length one

    def select(self, keep: np.ndarray) -> Scan:
        """The vertices where the mask `keep` is true, and the faces that use no others."""
        faces = self.faces
        if len(faces):
            new_index = np.cumsum(keep) - 1
            faces = new_index[faces[keep[faces].all(axis=1)]]
        return replace(
            self,
            vertices=self.vertices[keep],
            faces=faces,
            labels=None if self.labels is None else self.labels[keep],
            colours=None if self.colours is None else self.colours[keep],
            normals=None if self.normals is None else self.normals[keep],
        )

    def finite(self) -> Scan:
        """Without the vertices that are NaN or infinite, which are counted in `dropped`."""
        if np.isfinite(self.vertices).all():
            return self
        kept = self.select(np.isfinite(self.vertices).all(axis=1))
        return replace(kept, dropped=self.dropped + len(self.vertices) - len(kept.vertices))
