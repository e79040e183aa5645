"""Whether two clouds lie on one surface, once they are turned and scaled onto each other.

Fingerprints cannot tell plain shapes of nearly the same proportions apart, such as two round pots.
Where both clouds are at hand, this can.
"""

from functools import cache

import numpy as np
import torch

from pcmamba import ops
from pcmamba.scans.kernels import local_planes
from pcmamba.scans.sampling import lengths

POINTS = 1024
GLANCE, FIT = 32, 192  # points that choose among the starts, and that refine the best of them
REFINED = 4
STEPS = 6
PLANE = 8  # points that give a normal
LEEWAY = 0.003  # of the root mean square radius, beyond the gap that the sampling itself leaves


def lie_together(first: np.ndarray, second: np.ndarray) -> bool:
    """Each is (points, 3) in farthest-point order. A mirror image does not fit."""
    moving, fixed = _in_principal_frame(first), _in_principal_frame(second)
    neighbours = _nearest(fixed, fixed, min(PLANE, len(fixed)))
    normals, _ = local_planes(fixed, neighbours)
    to_next = fixed[neighbours[:, :2][:, -1]] - fixed
    own_gap = _rms(np.sum(to_next * normals, axis=1))
    spacing = np.quantile(lengths(to_next), 0.9)

    glances = moving[:GLANCE] @ _starts()
    misfits = lengths(glances - fixed[_nearest(glances, fixed)[..., 0]]).mean(1)
    for start in _starts()[np.argsort(misfits)[:REFINED]]:
        placed = _refined(moving @ start, fixed, normals)
        nearest = _nearest(placed, fixed)[:, 0]
        offsets = placed - fixed[nearest]
        on_surface = _rms(np.sum(offsets * normals[nearest], axis=1)) < own_gap + LEEWAY
        within_outline = np.quantile(lengths(offsets), 0.95) < 1.2 * spacing + LEEWAY
        if on_surface and within_outline:
            return True
    return False


def _in_principal_frame(cloud: np.ndarray) -> np.ndarray:
    points = cloud[:POINTS].astype(np.float64)
    points -= points.mean(0)
    axes = np.linalg.eigh(points.T @ points).eigenvectors
    return points @ axes * np.linalg.det(axes) / (_rms(lengths(points)) or 1.0)


@cache
def _starts() -> np.ndarray:
    """Principal axes have no sign, and two of like length may lie anywhere in their plane."""
    from scipy.spatial.transform import Rotation

    angles = np.radians(np.arange(15, 180, 15))[:, None]
    turns = Rotation.from_rotvec(np.r_[np.zeros((1, 3)), angles * [1, 0, 0], angles * [0, 0, 1]])
    flips = Rotation.create_group("D2")
    return (turns.as_matrix()[:, None] @ flips.as_matrix()).reshape(-1, 3, 3)


def _refined(points: np.ndarray, fixed: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Iterative closest points, from point to plane, with a free scale."""
    from scipy.spatial.transform import Rotation

    for _ in range(STEPS):
        some = points[:FIT]
        nearest = _nearest(some, fixed)[:, 0]
        normal = normals[nearest]
        gaps = np.sum((fixed[nearest] - some) * normal, axis=1)
        # How each gap closes under a small turn, shift and growth.
        slopes = np.c_[np.cross(some, normal), normal, np.sum(some * normal, axis=1)]
        damping = 1e-3 * len(some) * np.eye(7)  # a ball or a plane leaves some of them open
        step = np.linalg.solve(slopes.T @ slopes + damping, slopes.T @ gaps)
        points = points @ Rotation.from_rotvec(step[:3]).as_matrix().T * (1 + step[6]) + step[3:6]
    return points


def _nearest(queries: np.ndarray, points: np.ndarray, count: int = 1) -> np.ndarray:
    """(..., 3) queries -> (..., count) rows of `points`."""
    flat = torch.from_numpy(queries.reshape(1, -1, 3))
    found = ops.nearest_neighbours(flat, torch.from_numpy(points)[None], count)
    return found.numpy().reshape(*queries.shape[:-1], count)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
