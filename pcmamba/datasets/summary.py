"""What `prepare` made, and what the user should know about it."""

from collections import Counter, defaultdict
from pathlib import Path

from pcmamba.datasets.conversion import Conversion, Skipped
from pcmamba.datasets.episodes import EPISODE_TAG
from pcmamba.datasets.prepared import SPLITS, UNLABELLED, Sample, SetIndex, Split
from pcmamba.progress import log
from pcmamba.records import Record

FEW_TO_LEARN = 5


class Copies(Record):
    """Samples, or whole figures, of the same shape."""

    ids: list[str]
    labels: list[str]  # more than one is a conflict


class Preparation(Record):
    name: str
    path: str
    kind: str
    classes: list[str]
    splits: dict[Split, int]
    class_counts: dict[str, dict[Split, int]]
    groups: int  # statues or figures
    parts: int
    points: int  # of each cloud
    attributes: list[str]  # normals and colours, where every sample has them
    foreign: int  # pieces of plinths, supports and finds, which are in no class or split count
    skipped: list[Skipped]
    duplicates: list[Copies]


def summarise(
    folder: Path, index: SetIndex, conversion: Conversion, skipped: list[Skipped]
) -> Preparation:
    counts = Counter((sample.label, sample.split) for sample in index.samples)
    sizes = Counter(sample.split for sample in index.samples if not index.is_foreign(sample))
    made = Preparation(
        name=folder.name,
        path=str(folder),
        kind=index.kind,
        classes=index.classes,
        splits={split: sizes[split] for split in SPLITS},
        class_counts={
            name: {split: counts[label, split] for split in SPLITS}
            for label, name in enumerate(index.classes)
        },
        groups=len({sample.group for sample in index.samples} - {""}),
        parts=max(index.part_offsets, default=0),
        points=index.handling.points,
        attributes=list(index.attributes),
        foreign=len(index.samples) - sizes.total(),
        skipped=skipped,
        duplicates=_copied_figures(index) if conversion.divide else _copies(index),
    )
    if index.kind == "terracotta":
        _warn_of_loose_pieces(index)
    if conversion.official:
        _compare_counts(made, conversion.official)
    else:
        _warn_of_gaps(made)
    return made


def _copies(index: SetIndex) -> list[Copies]:
    """Few-shot episodes share shapes by design, so only copies within one count."""
    same: defaultdict[tuple[int, str], list[Sample]] = defaultdict(list)
    for row, sample in enumerate(index.samples):
        piece = row if sample.twin_of is None else sample.twin_of
        same[piece, sample.tags.get(EPISODE_TAG, "")].append(sample)
    copies = [samples for samples in same.values() if len(samples) > 1]
    astride = sum(len({sample.split for sample in samples}) > 1 for samples in copies)
    if astride:
        log.warning(f"Shapes that the source puts in two splits, where they stay: {astride}.")
    return [
        Copies(
            ids=[sample.id for sample in samples],
            labels=sorted({index.classes[s.label] for s in samples if s.label != UNLABELLED}),
        )
        for samples in copies
    ]


def _copied_figures(index: SetIndex) -> list[Copies]:
    sources: defaultdict[int | None, set[str]] = defaultdict(set)
    for sample in index.samples:
        sources[sample.figure].add(sample.source)
    return [Copies(ids=sorted(same), labels=[]) for same in sources.values() if len(same) > 1]


def _warn_of_loose_pieces(index: SetIndex) -> None:
    if loose := sum(not sample.group for sample in index.samples):
        log.info(
            f"No statue is given for {loose} of {len(index.samples)} pieces. If pieces of one "
            "statue fall in different splits, the score will flatter the model."
        )


def _compare_counts(made: Preparation, official: dict[str, int]) -> None:
    found: Counter[str] = Counter()
    for split, count in made.splits.items():
        found[split if split in official else "train"] += count
    differences = [
        f"{split}: {found[split]:,} in place of {count:,}"
        for split, count in official.items()
        if found[split] != count
    ]
    if differences:
        log.warning(
            f"This is not the official set ({'; '.join(differences)}). "
            "Scores on it do not compare with published ones."
        )


def _warn_of_gaps(made: Preparation) -> None:
    if len(made.classes) == 1 and not made.parts:
        log.warning(f"The only class is '{made.classes[0]}'. A classifier needs at least two.")
    rare = [
        f"{name} ({counts['train']})"
        for name, counts in made.class_counts.items()
        if counts["train"] < FEW_TO_LEARN and any(counts.values())
    ]
    if rare:
        log.warning(f"Few samples to train on: {', '.join(rare)}.")
    if empty := [split for split in SPLITS if not made.splits[split]]:
        wanting = "statues" if made.groups else "samples"
        log.warning(f"Nothing is in {' or '.join(empty)}: add more {wanting}.")
