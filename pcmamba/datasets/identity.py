"""A piece's identity is its shape: fingerprints, and the search for twins among them."""

import numpy as np

FINGERPRINT_SIZE = 32
TWIN_DISTANCE = 0.004


def fingerprint(cloud: np.ndarray) -> np.ndarray:
    """(FINGERPRINT_SIZE,) float32 from a cloud in farthest-point order."""
    points = cloud[:1024].astype(np.float64)
    points -= points.mean(0)
    points /= np.sqrt((points**2).sum(1).mean())
    spreads = np.linalg.svd(points, compute_uv=False) / np.sqrt(len(points))
    radii = np.quantile(np.linalg.norm(points, axis=1), np.linspace(0, 1, FINGERPRINT_SIZE - 3))
    return np.r_[spreads, radii].astype(np.float32)


def fingerprints(clouds: np.ndarray) -> np.ndarray:
    """(clouds, FINGERPRINT_SIZE) float32."""
    rows = [fingerprint(cloud) for cloud in clouds]
    return np.array(rows, np.float32).reshape(-1, FINGERPRINT_SIZE)


def has_twin(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each fingerprint in `queries`, whether one in `known` is of the same piece."""
    from scipy.spatial import KDTree

    distances, _ = KDTree(known).query(queries, distance_upper_bound=TWIN_DISTANCE)
    return np.isfinite(distances)
