"""The standard position, pose and size in which a model sees a cloud."""

from dataclasses import dataclass

import numpy as np

from pcmamba.scans.handling import InputHandling

# Proper rotations, applied as `points @ rotation`, that take each axis to +y.
UP_TO_Y = {
    "x": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
    "y": np.eye(3),
    "z": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
}


@dataclass(frozen=True)
class Frame:
    centre: np.ndarray  # (3,), in the scan's coordinates
    rotation: np.ndarray  # (3, 3), proper; its columns are the frame's axes
    scale: float  # the scan's units per unit of the frame

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Any (n, 3) points in the scan's coordinates, as float32 in this frame."""
        return ((points - self.centre) @ (self.rotation / self.scale)).astype(np.float32)


def fit_frame(points: np.ndarray, handling: InputHandling) -> Frame:
    """The frame that `handling` asks for, from evenly spaced float64 `points`."""
    centre = points.mean(0)
    offsets = points - centre
    radius = float(np.linalg.norm(offsets, axis=1).max()) or 1.0
    principal = handling.frame == "principal"
    rotation = principal_axes(offsets / radius) if principal else UP_TO_Y[handling.up]
    return Frame(centre, rotation, 1.0 if handling.frame == "unscaled" else radius)


def principal_axes(offsets: np.ndarray) -> np.ndarray:
    """A rotation whose columns are the axes of points around their mean, longest first.

    Skewness picks the signs, which stay arbitrary for a symmetric piece.
    """
    axes = np.linalg.eigh(offsets.T @ offsets).eigenvectors[:, ::-1]
    along = offsets @ axes
    axes = axes * np.where((along * along * along).sum(0) < 0, -1, 1)
    axes[:, 2] *= np.sign(np.linalg.det(axes))
    return axes
