"""A scan as its file stores it."""

from dataclasses import dataclass, field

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
