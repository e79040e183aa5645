"""Train, validation and test: seeded, stratified, and with no statue or twin on two sides."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from pcmamba.datasets.prepared import SPLITS, Split
from pcmamba.progress import log

TEST_SHARE = 0.2
FEWEST_IN_TRAIN = 3  # a class this rare gives nothing away


@dataclass(frozen=True)
class SplitRules:
    published: bool = False  # the source's splits stand, even where they share twins
    remembered: bool = False  # a set that grows: samples keep the split they had before
    fewest: int = 0  # of each class, which stay in train even if a split is then empty
    most_val: float = 500
    most_test: float = inf
    val_share: float = 0.1


class _Quota(NamedTuple):
    share: float  # of what is still in train
    most: float


PUBLISHED = SplitRules(published=True)


@dataclass(frozen=True, slots=True)
class Member:
    """A sample that has no split yet."""

    id: str
    hash: str
    label: str | None
    split: Split | None = None  # where the source puts it
    group: str = ""
    piece: int | None = None  # the same for twins
    figure: int | None = None  # the same for the pieces of one whole figure, or of its twins
    earlier: Split | None = None  # where it was when the set was last prepared


@dataclass
class _Unit:
    """Samples that share a statue or their shape, and so move together."""

    rows: list[int] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    labels: Counter[str | None] = field(default_factory=Counter)
    claims: set[Split] = field(default_factory=set)  # the splits that its samples are or were in
    split: Split = "train"
    free: bool = True  # may still be drawn out of train

    @property
    def is_torn(self) -> bool:
        """Whether only the set's earlier draw, and not the source, had it on two sides."""
        fixed = any(member.split in ("val", "test") for member in self.members)
        return len(self.claims) > 1 and not fixed


def assign_splits(members: Sequence[Member], rules: SplitRules, seed: int) -> list[Split]:
    """The split of each member. Test and validation are drawn where the source has none."""
    given = {member.split for member in members}
    quotas: dict[Split, _Quota] = {
        "test": _Quota(TEST_SHARE, 0 if rules.published else rules.most_test),
        "val": _Quota(rules.val_share, rules.most_val),
    }
    drawn = {split: quota for split, quota in quotas.items() if split not in given and quota.most}

    def lot(unit: _Unit) -> bytes:
        first = min(member.hash for member in unit.members)
        return hashlib.sha256(f"{seed} {first}".encode()).digest()

    units = sorted(_units(members, rules.published), key=lot)
    for unit in units:
        _place(unit, set(drawn))
    _draw_all(units, drawn, rules.fewest)
    torn = [unit for unit in units if unit.is_torn]
    if torn and _is_starved(units, drawn):
        _draw_again(units, torn, drawn, rules.fewest)
    for unit in units:
        if len(unit.claims) > 1 and not unit.free:
            _report_move(unit)
    by_row = {row: unit.split for unit in units for row in unit.rows}
    return [by_row[row] for row in range(len(members))]


def _units(members: Sequence[Member], published: bool) -> list[_Unit]:
    from scipy.cluster.hierarchy import DisjointSet

    tied = DisjointSet(range(len(members)))
    first_with: dict[tuple[object, ...], int] = {}
    for row, member in enumerate(members):
        side = member.split if published else None
        for tie in "hash", "group", "piece", "figure":
            value = getattr(member, tie)
            if value not in ("", None):
                tied.merge(first_with.setdefault((tie, value, side), row), row)
    units: defaultdict[int, _Unit] = defaultdict(_Unit)
    for row, member in enumerate(members):
        unit = units[tied[row]]
        unit.rows.append(row)
        unit.members.append(member)
        unit.labels[member.label] += 1
    return list(units.values())


def _place(unit: _Unit, drawn: set[Split]) -> None:
    """Fix a unit that the source, or the set as it was, has a place for."""
    for member in unit.members:
        if member.split in ("val", "test"):
            unit.claims.add(member.split)
        elif member.earlier and member.earlier in {"train", *drawn}:
            unit.claims.add(member.earlier)
    if unit.claims - drawn and any(member.split == "train" for member in unit.members):
        unit.claims.add("train")
    if unit.claims:
        unit.split = min(unit.claims, key=SPLITS.index)  # what may have been learnt is not scored
        unit.free = False


def _report_move(unit: _Unit) -> None:
    statue = next((member.group for member in unit.members if member.group), "")
    what = f"The pieces of '{statue}'" if statue else f"The copies of {unit.members[0].id}"
    sides = " and ".join(sorted(unit.claims, key=SPLITS.index))
    log.warning(f"{what} were in {sides}; all are now in {unit.split}.")


def _draw_all(units: list[_Unit], drawn: dict[Split, _Quota], fewest: int) -> None:
    for split, quota in drawn.items():
        _draw([unit for unit in units if unit.split in ("train", split)], split, quota, fewest)


def _is_starved(units: list[_Unit], drawn: dict[Split, _Quota]) -> bool:
    """Whether a drawn split has less than half of its share."""
    sizes: Counter[Split] = Counter()
    for unit in units:
        sizes[unit.split] += len(unit.rows)
    return any(
        sizes[split] < min(share * (sizes["train"] + sizes[split]), most) / 2
        for split, (share, most) in drawn.items()
    )


def _draw_again(
    units: list[_Unit], torn: list[_Unit], drawn: dict[Split, _Quota], fewest: int
) -> None:
    """Statues that were named late each have pieces in train, and cannot all stay there."""
    for unit in torn:
        unit.split, unit.free = "train", True

    def share_trained(unit: _Unit) -> float:
        return sum(member.earlier == "train" for member in unit.members) / len(unit.members)

    _draw_all(sorted(units, key=share_trained), drawn, fewest)
    log.warning(
        f"The earlier split parted {len(torn)} statues or sets of twins, so these were split anew. "
        "Earlier runs have seen part of the new test split: train again for a full score."
    )


def _draw(units: list[_Unit], split: Split, quota: _Quota, fewest: int) -> None:
    """Move free units from train to `split`, until each class has about its share there."""
    totals: Counter[str | None] = Counter()
    held: Counter[str | None] = Counter()
    for unit in units:
        totals.update(unit.labels)
        if unit.split == split:
            held.update(unit.labels)
    share = min(quota.share, quota.most / max(totals.total(), 1))

    def leaves_enough(unit: _Unit, wanted: int) -> bool:
        return all(
            totals[label] - held[label] - count >= max(wanted, fewest, totals[label] / 3)
            for label, count in unit.labels.items()
        )

    def comes_closer(unit: _Unit) -> bool:
        """Whether the squared distance from the wanted class counts falls."""
        gain = sum(
            count * (2 * (max(share * totals[label], 1) - held[label]) - count)
            for label, count in unit.labels.items()
        )
        return gain > 0

    free = [unit for unit in units if unit.free and unit.split == "train"]
    for unit in free:
        if comes_closer(unit) and leaves_enough(unit, FEWEST_IN_TRAIN):
            unit.split = split
            held.update(unit.labels)
    if not held:  # a tiny set, or a few large statues: the smallest that can be spared
        spare = [unit for unit in free if leaves_enough(unit, 2)]
        if spare:
            min(spare, key=lambda unit: len(unit.rows)).split = split
