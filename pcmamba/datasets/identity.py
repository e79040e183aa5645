"""A piece's identity is its shape: the search for twins among fingerprints."""

from collections.abc import Iterator, Sequence

import numpy as np

from pcmamba.datasets.alignment import lie_together
from pcmamba.datasets.fingerprint import FINGERPRINT_SIZE, fingerprint, fingerprints
from pcmamba.scans.sampling import lengths

__all__ = ["FINGERPRINT_SIZE", "fingerprint", "fingerprints", "has_twin", "twin_groups"]

TWIN_DISTANCE = 22.0  # chosen with benchmarks/twins.py
SEARCHED_AXES = 14
CANDIDATES = 16  # for each query, so that a thousand copies of one piece cost no more than others
ATTEMPTS = 3  # alignments that may fail for one cloud, which bounds the work among look-alikes
IDENTICAL = 0.1  # so close a fingerprint is of the very same points
QUERIES_AT_ONCE = 4096


def has_twin(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each fingerprint in `queries`, whether one in `known` is of the same piece."""
    found = np.zeros(len(queries), bool)
    for rows, _ in _twin_pairs(queries, known):
        found[rows] = True
    return found


def twin_groups(
    prints: np.ndarray, clouds: np.ndarray | Sequence[np.ndarray] | None = None
) -> np.ndarray:
    """For each fingerprint, the first row of the same piece; its own, if it has no twin.

    Where the `clouds` are given, twins must also lie together once they are aligned.
    """
    from scipy.cluster.hierarchy import DisjointSet

    pieces = DisjointSet(range(len(prints)))
    failures = np.zeros(len(prints), np.int64)
    refuted = set()
    for rows, twins in _twin_pairs(prints, prints):
        distances = lengths(prints[rows] - prints[twins])
        for pair in np.argsort(distances, kind="stable"):
            row, twin = int(rows[pair]), int(twins[pair])
            if pieces.connected(row, twin) or failures[row] == ATTEMPTS:
                continue
            if (
                clouds is None
                or distances[pair] < IDENTICAL
                or ((twin, row) not in refuted and lie_together(clouds[row], clouds[twin]))
            ):
                pieces.merge(row, twin)
            else:
                refuted.add((row, twin))
                failures[row] += 1
    firsts: dict[int, int] = {}
    return np.array([firsts.setdefault(pieces[row], row) for row in range(len(prints))], np.int64)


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
