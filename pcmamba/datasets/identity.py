"""A piece's identity is its shape: the search for twins among fingerprints."""

from collections.abc import Iterator

import numpy as np

from pcmamba.datasets.fingerprint import FINGERPRINT_SIZE, fingerprint, fingerprints
from pcmamba.scans.sampling import lengths

__all__ = ["FINGERPRINT_SIZE", "fingerprint", "fingerprints", "has_twin", "twin_groups"]

TWIN_DISTANCE = 22.0  # chosen with benchmarks/twins.py
SEARCHED_AXES = 14
CANDIDATES = 16  # for each query, so that a thousand copies of one piece cost no more than others
QUERIES_AT_ONCE = 4096


def has_twin(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each fingerprint in `queries`, whether one in `known` is of the same piece."""
    found = np.zeros(len(queries), bool)
    for rows, _ in _twin_pairs(queries, known):
        found[rows] = True
    return found


def twin_groups(prints: np.ndarray) -> np.ndarray:
    """For each fingerprint, the first row of the same piece; its own, if it has no twin."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if not len(prints):
        return np.empty(0, np.int64)
    rows, twins = np.concatenate(list(_twin_pairs(prints, prints)), axis=1)
    graph = coo_array((np.ones(len(rows)), (rows, twins)), shape=(len(prints), len(prints)))
    _, groups = connected_components(graph, directed=False)
    _, firsts = np.unique(groups, return_index=True)
    return firsts[groups]


def _twin_pairs(queries: np.ndarray, known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of `queries` and their twins' rows in `known`, a batch at a time.

    A tree is quick only in few dimensions, so it searches along the principal axes. Distances there
    are never longer than the true ones, which are then checked.
    """
    from scipy.spatial import KDTree

    if not len(known):
        return
    known = known.astype(np.float64)
    centred = known - known.mean(0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -SEARCHED_AXES:]
    tree = KDTree(known @ axes)
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        batch = queries[start : start + QUERIES_AT_ONCE].astype(np.float64)
        distances, nearest = tree.query(
            batch @ axes, CANDIDATES, distance_upper_bound=TWIN_DISTANCE
        )
        rows, ranks = np.nonzero(np.isfinite(distances))
        candidates = nearest[rows, ranks]
        same = lengths(batch[rows] - known[candidates]) < TWIN_DISTANCE
        yield start + rows[same], candidates[same]
