"""From converted clouds to the samples of a set: which are one piece, and where each goes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcmamba.datasets.clouds import Converted, written_points
from pcmamba.datasets.conversion import Conversion
from pcmamba.datasets.identity import twin_groups
from pcmamba.datasets.prepared import UNLABELLED, Sample, Split
from pcmamba.datasets.splits import Member, assign_splits


def index_samples(
    rows: Sequence[Converted],
    conversion: Conversion,
    classes: list[str],
    earlier: Sequence[Split | None],
    seed: int,
    folder: Path,
) -> list[Sample]:
    """The samples. Their fingerprints, and those of their figures, are written to `folder`."""
    prints = np.array([row.fingerprint for row in rows])
    np.save(folder / "fingerprints.npy", prints)
    figures: list[int | None] = [None] * len(rows)
    if conversion.divide:
        # The pieces of a figure overlap by design, so only whole figures are compared.
        pieces = list(range(len(rows)))
        wholes, figures = _figures(rows)
        np.save(folder / "figures.npy", wholes)
    else:
        pieces = twin_groups(prints, written_points(folder)).tolist()
    groups = [row.group for row in rows]
    if conversion.groups_are_folders:
        groups = _without_single_pieces(groups, pieces)

    members = [
        Member(row.id, row.hash, row.label, row.split, group, piece, figure, before)
        for row, group, piece, figure, before in zip(rows, groups, pieces, figures, earlier)
    ]
    splits = assign_splits(members, conversion.rules, seed)
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(classes)}
    return [
        Sample(
            id=row.id,
            source=row.source,
            hash=row.hash,
            label=numbers.get(row.label, UNLABELLED),
            group=member.group,
            split=split,
            tags=row.tags,
            twin_of=None if member.piece == number else member.piece,
            figure=member.figure,
        )
        for number, (row, member, split) in enumerate(zip(rows, members, splits))
    ]


def _figures(rows: Sequence[Converted]) -> tuple[np.ndarray, list[int | None]]:
    """A fingerprint for each different figure, and which of them each row was cut from."""
    by_source = {row.source: row.figure for row in rows}
    wholes = np.array(list(by_source.values()))
    firsts, numbers = np.unique(twin_groups(wholes), return_inverse=True)
    number_of = dict(zip(by_source, numbers.tolist()))
    return wholes[firsts], [number_of[row.source] for row in rows]


def _without_single_pieces(groups: list[str], pieces: list[int]) -> list[str]:
    """A folder with one piece, in however many files, is that piece's own and no statue."""
    inside: defaultdict[str, set[int]] = defaultdict(set)
    for group, piece in zip(groups, pieces):
        inside[group].add(piece)
    return [group if len(inside[group]) > 1 else "" for group in groups]
