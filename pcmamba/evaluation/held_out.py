"""The one place that chooses rows: a set's, less all that the weights' lineage has seen.

Training's validation and calibration, few-shot folds, `eval`, robustness and ablation all ask here.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from pcmamba.datasets.episodes import size_name
from pcmamba.datasets.prepared import SPLITS, PreparedSet
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation.episodes import episode_rows
from pcmamba.evaluation.exposure import COLLECTIONS, exposure, require_same_handling, seen_in
from pcmamba.evaluation.subset import Subset
from pcmamba.models.lineage import Lineage
from pcmamba.progress import log

NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class HeldOut:
    subset: Subset
    left_out: int  # samples of the split that were seen, or whose statue was
    overlap: int  # samples that are scored although a twin or their statue was seen


def held_out(prepared: PreparedSet, split: str, lineage: Lineage, model: str) -> HeldOut:
    """What `model` may be scored on, in a split or in `all`. There is at least one sample."""
    rows = prepared.rows(*SPLITS) if split == "all" else prepared.rows(split)
    if not len(rows):
        raise PcmError(f"{prepared.path}: has no {split} samples. Choose another --split.")
    require_same_handling(prepared, lineage, model)
    if missing := prepared.index.missing.get(split):  # type: ignore[call-overload]
        log.warning(f"{missing} more samples of the source's {split} split were unusable.")
    if split == "train":
        log.warning("These are training samples: their score says little about new ones.")
        return HeldOut(_subset(prepared, rows), left_out=0, overlap=0)
    if any(seen.use == "unknown" for seen in lineage):
        log.warning(
            f"{model}, or a file that it started from, does not list what it trained on. Those "
            "samples cannot be left out."
        )

    found = exposure(prepared, _without_validation(lineage) if split == "val" else lineage)
    new = rows[~found.seen[rows]]
    if overlap := int(found.tolerated[new].sum()):
        log.warning(
            f"{overlap} of these samples have a twin that {model} has seen. They are scored, so "
            "that the set's own split stays whole."
        )
    if not len(new):
        # Statues that were named after the run: all that is left is to score single pieces.
        new = rows[found.named_later[rows]]
        if overlap := len(new):
            log.warning(
                f"{model} was trained before these statues were named, and has seen other pieces "
                "of each. The score is too high for new statues: train again to learn that one."
            )
    if not len(new):
        remedy = "Use another --split or --data."
        if prepared.index.kind == "synthetic":
            remedy = "Make other figures with `pcm prepare synthetic --seed N`."
        raise PcmError(
            f"{prepared.path}: {model} has seen all {len(rows)} of these samples, or their "
            f"statues, so their score would mean nothing. {remedy}"
        )
    if len(new) < len(rows):
        log.warning(
            f"Left out {len(rows) - len(new)} of {len(rows)} samples: {model} was trained or "
            "validated on them, or on their statues."
        )
    subset = _subset(prepared, new)
    _warn_of_unknown_statues(subset, found.namesakes, model)
    return HeldOut(subset, len(rows) - len(new), overlap)


def _warn_of_unknown_statues(subset: Subset, namesakes: set[str], model: str) -> None:
    statues = [sample.group for sample in subset.samples]
    if namesakes := namesakes & set(statues):
        log.warning(
            f"{len(namesakes)} of these statues, such as '{min(namesakes)}', are named like ones "
            f"that {model} has seen. They come from another source, so they count as new."
        )
    if subset.prepared.index.kind in COLLECTIONS and not all(statues):
        log.warning(
            f"{statues.count('')} of these samples have no known statue. If pieces of one object "
            "are in training too, the score is too high: name statues when preparing the set."
        )


@dataclass(frozen=True)
class Splits:
    """The samples of one training run. Only `val` may choose anything; `test` is only reported."""

    train: Subset
    val: Subset
    test: Subset
    lineage: Lineage  # of the weights that the run will make
    left_out: int  # validation and test samples that the first weights have seen
    digest: str  # of the set's training and validation samples


def training_rows(
    prepared: PreparedSet, paper_protocol: bool, per_class: int | None, seed: int
) -> np.ndarray:
    """The papers train on the validation samples too."""
    rows = prepared.rows("train", "val") if paper_protocol else prepared.rows("train")
    if per_class and len(rows):
        shuffled = np.random.default_rng(seed).permutation(rows)
        labels = prepared.labels[shuffled]
        firsts = [shuffled[labels == label][:per_class] for label in np.unique(labels)]
        rows = np.sort(np.concatenate(firsts))
    return rows


def training_splits(
    prepared: PreparedSet,
    rows: np.ndarray,
    ancestors: Lineage,
    *,
    labelled: bool,
    paper_protocol: bool,
) -> Splits:
    """For a run that trains on `rows`, from weights that have seen `ancestors`."""
    train = _subset(prepared, rows)
    lineage = _extended(ancestors, [seen_in(train, "training" if labelled else "pre-training")])
    val = NO_ROWS if paper_protocol else prepared.rows("val")
    test = prepared.rows("test") if paper_protocol and labelled else NO_ROWS
    new_val = _unseen(prepared, val, _without_validation(lineage))
    new_test = _unseen(prepared, test, lineage)
    if len(new_val):
        lineage = _extended(lineage, [seen_in(new_val, "validation")])
    left_out = len(val) - len(new_val) + len(test) - len(new_test)
    return Splits(train, new_val, new_test, lineage, left_out, data_digest(train, val))


@dataclass(frozen=True)
class Episode:
    """A few-shot fold: it trains on `splits.train`, the support, and is scored on the query."""

    size: str  # such as 5way_10shot
    fold: int
    official: bool
    splits: Splits
    query: Subset


def episodes(
    prepared: PreparedSet, folds: list[tuple[int, int, int]], ancestors: Lineage, start: str
) -> list[Episode]:
    """For each (ways, shots, fold), with as many classes as ways."""
    labels, names = prepared.labels, prepared.index.classes
    seen = exposure(prepared, ancestors).seen
    learnt = _classes_learnt(prepared, ancestors)
    found = []
    for ways, shots, fold in folds:
        support_rows, query_rows, official = episode_rows(prepared, ways, shots, fold)
        present = np.unique(labels[support_rows])
        classes = [names[label] for label in present]
        if known := learnt.intersection(classes):
            raise UsageError(
                f"--from {start}: has learnt from labels of '{min(known)}', so this would not be "
                f"{shots}-shot. Start from `pcm pretrain`, from other classes, or from scratch."
            )
        new_rows = query_rows[~seen[query_rows]]
        if not len(new_rows):
            raise PcmError(f"--from {start}: has seen every sample that fold {fold} is scored on.")
        support, query, none = (
            Subset(prepared, rows, classes, present.searchsorted(labels[rows]))
            for rows in (support_rows, new_rows, NO_ROWS)
        )
        lineage = _extended(ancestors, [seen_in(support, "training")])
        left_out = len(query_rows) - len(query)
        splits = Splits(support, none, none, lineage, left_out, data_digest(support, NO_ROWS))
        found.append(Episode(size_name(ways, shots), fold, official, splits, query))
    return found


def _classes_learnt(prepared: PreparedSet, lineage: Lineage) -> set[str]:
    """The set's classes whose labels were trained on, under their name or under any other."""
    supervised = [seen for seen in lineage if seen.use in ("training", "unknown")]
    names = {name.casefold() for seen in supervised for name in seen.classes}
    by_name = {name for name in prepared.index.classes if name.casefold() in names}
    labels = prepared.labels[exposure(prepared, supervised).seen]
    return by_name | {prepared.index.classes[label] for label in set(labels) if label >= 0}


def data_digest(train: Subset, val: np.ndarray) -> str:
    """Names the samples and labels of a run, so that it cannot be resumed on others."""
    digest = hashlib.sha256()
    for subset in (train, _subset(train.prepared, val)):
        pairs = [(sample.hash, int(label)) for sample, label in zip(subset.samples, subset.labels)]
        digest.update(repr(pairs).encode())
    return digest.hexdigest()[:16]


def lineage_by_digest(prepared: PreparedSet, digest: object) -> Lineage:
    """What a run with this `data_digest` has seen, if it ran on this set, under any protocol."""
    for paper_protocol in (False, True):
        rows = training_rows(prepared, paper_protocol, None, 0)
        splits = training_splits(prepared, rows, [], labelled=True, paper_protocol=paper_protocol)
        if splits.digest == digest:
            return splits.lineage
    return []


def _subset(prepared: PreparedSet, rows: np.ndarray) -> Subset:
    return Subset(prepared, rows, prepared.index.classes, prepared.labels[rows])


def _unseen(prepared: PreparedSet, rows: np.ndarray, lineage: Lineage) -> Subset:
    if len(rows):
        rows = rows[~exposure(prepared, lineage).seen[rows]]
    return _subset(prepared, rows)


def _without_validation(lineage: Lineage) -> Lineage:
    """Samples that only ever served as validation data may do so again."""
    return [seen for seen in lineage if seen.use != "validation"]


def _extended(lineage: Lineage, more: Lineage) -> Lineage:
    return lineage + [seen for seen in more if seen not in lineage]
