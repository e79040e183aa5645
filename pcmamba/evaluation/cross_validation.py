"""Folds for a few labelled pieces: each is scored by a model that has not seen its statue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pcmamba.datasets.identity import FINGERPRINT_SIZE, has_twin, twin_groups
from pcmamba.models.lineage import Lineage, digests

FOLDS = 10


@dataclass(frozen=True)
class Folds:
    fold: np.ndarray  # of each piece; -1 where the starting weights have seen it or its statue
    groups: int  # of pieces that stay together

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows to learn from and the rows to score, for each fold that has both."""
        for number in np.unique(self.fold[self.fold >= 0]):
            if (self.fold != number).any():
                yield np.flatnonzero(self.fold != number), np.flatnonzero(self.fold == number)


def folds_by_statue(
    labels: np.ndarray,
    statues: Sequence[str],
    hashes: Sequence[str],
    shapes: np.ndarray,
    lineage: Lineage,
) -> Folds:
    """Pieces stay together if they share a statue or are twins. `shapes` are their fingerprints."""
    from scipy.cluster.hierarchy import DisjointSet

    tied = DisjointSet(range(len(labels)))
    first_of: dict[str, int] = {}
    for row, (statue, twin) in enumerate(zip(statues, twin_groups(shapes).tolist())):
        tied.merge(row, twin)
        if statue:
            tied.merge(row, first_of.setdefault(statue, row))

    seen = np.zeros(len(labels), bool)
    for ancestor in lineage:
        seen |= ancestor.has_hashes(digests(hashes))
        if ancestor.shapes and ancestor.shape_size == FINGERPRINT_SIZE:
            seen |= has_twin(shapes, ancestor.fingerprints.astype(np.float32))

    # Dealt out class by class, so that every fold leaves most of each class to learn from.
    groups = [rows for rows in map(sorted, tied.subsets()) if not seen[rows].any()]
    groups.sort(key=lambda rows: (np.bincount(labels[rows]).argmax(), -len(rows), rows[0]))
    fold = np.full(len(labels), -1)
    for turn, rows in enumerate(groups):
        fold[rows] = turn % FOLDS
    return Folds(fold, len(groups))
