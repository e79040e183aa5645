"""Train, validation and test: seeded, stratified, and with no statue or copy on two sides."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from pcmamba.datasets.prepared import SPLITS, Sample, Split
from pcmamba.progress import log

SHARES: dict[Split, float] = {"test": 0.2, "val": 0.1}  # each of what is still in train
FEWEST_IN_TRAIN = 3  # a class this rare gives nothing away


@dataclass(frozen=True)
class SplitRules:
    published: bool = False  # the source's splits stand, even where they share copies
    remembered: bool = False  # a set that grows: samples keep the split they had before
    most_val: float = 500
    most_test: float = inf


PUBLISHED = SplitRules(published=True)


class Member(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def hash(self) -> str: ...
    @property
    def label(self) -> str | None: ...
    @property
    def group(self) -> str: ...
    @property
    def split(self) -> Split | None: ...


@dataclass
class _Unit:
    """Samples that share a statue or their content, and so move together."""

    rows: list[int] = field(default_factory=list)
    labels: Counter[str | None] = field(default_factory=Counter)
    split: Split = "train"
    free: bool = True  # may still be drawn out of train


def assign_splits(
    members: Sequence[Member], rules: SplitRules, seed: int, earlier: Sequence[Sample] = ()
) -> list[Split]:
    """The split of each member. Test and validation are drawn where the source has none."""
    given = {member.split for member in members}
    most: dict[Split, float] = {"test": 0 if rules.published else rules.most_test}
    most["val"] = rules.most_val
    drawn = [split for split in SHARES if split not in given and most[split]]
    units = _units(members, rules.published)
    _place(units, members, drawn, earlier if rules.remembered else ())

    def lot(unit: _Unit) -> bytes:
        first = min(members[row].hash for row in unit.rows)
        return hashlib.sha256(f"{seed} {first}".encode()).digest()

    units.sort(key=lot)
    for split in drawn:
        _draw([unit for unit in units if unit.split in ("train", split)], split, most[split])
    by_row = {row: unit.split for unit in units for row in unit.rows}
    return [by_row[row] for row in range(len(members))]


def _units(members: Sequence[Member], published: bool) -> list[_Unit]:
    from scipy.cluster.hierarchy import DisjointSet

    tied = DisjointSet(range(len(members)))
    first_with: dict[tuple[str, str, str | None], int] = {}
    for row, member in enumerate(members):
        for tie, value in ("hash", member.hash), ("group", member.group):
            if value:
                first = first_with.setdefault((tie, value, member.split if published else ""), row)
                tied.merge(first, row)
    units: defaultdict[int, _Unit] = defaultdict(_Unit)
    for row, member in enumerate(members):
        unit = units[tied[row]]
        unit.rows.append(row)
        unit.labels[member.label] += 1
    return list(units.values())


def _place(
    units: list[_Unit], members: Sequence[Member], drawn: list[Split], earlier: Sequence[Sample]
) -> None:
    """Fix the units that the source, or the set as it was, has a place for."""
    by_hash = {sample.hash: sample.split for sample in earlier}
    by_id = {sample.id: sample.split for sample in earlier}  # scanned again under the same name
    by_group = {sample.group: sample.split for sample in earlier if sample.group}

    def claim(member: Member) -> Split | None:
        if member.split in ("val", "test"):
            return member.split
        before = by_hash.get(member.hash) or by_id.get(member.id) or by_group.get(member.group)
        return before if before == "train" or before in drawn else None

    for unit in units:
        inside = [members[row] for row in unit.rows]
        claims = {split for member in inside if (split := claim(member))}
        if claims - set(drawn) and any(member.split == "train" for member in inside):
            claims.add("train")
        if claims:  # train wins, as what may have been learnt must never be scored
            unit.split, unit.free = min(claims, key=SPLITS.index), False
        if len(claims) > 1:
            statue = next((member.group for member in inside if member.group), "")
            what = f"The pieces of '{statue}'" if statue else f"The copies of {inside[0].id}"
            sides = " and ".join(sorted(claims, key=SPLITS.index))
            log.warning(f"{what} were in {sides}; all are now in {unit.split}.")


def _draw(units: list[_Unit], split: Split, most: float) -> None:
    """Move free units from train to `split`, until each class has about its share there."""
    totals: Counter[str | None] = Counter()
    held: Counter[str | None] = Counter()
    for unit in units:
        totals.update(unit.labels)
        if unit.split == split:
            held.update(unit.labels)
    share = min(SHARES[split], most / max(totals.total(), 1))

    def leaves_enough(unit: _Unit, fewest: int) -> bool:
        return all(
            totals[label] - held[label] - count >= max(fewest, totals[label] / 3)
            for label, count in unit.labels.items()
        )

    def comes_closer(unit: _Unit) -> bool:
        """Whether the squared distance from the wanted class counts falls."""
        gain = sum(
            count * (2 * (max(share * totals[label], 1) - held[label]) - count)
            for label, count in unit.labels.items()
        )
        return gain > 0

    free = [unit for unit in units if unit.free]
    for unit in free:
        if comes_closer(unit) and leaves_enough(unit, FEWEST_IN_TRAIN):
            unit.split = split
            held.update(unit.labels)
    if not held:  # a tiny set, or a few large statues: the smallest that can be spared
        spare = [unit for unit in free if leaves_enough(unit, 2)]
        if spare:
            min(spare, key=lambda unit: len(unit.rows)).split = split
