"""A trained model beside the samples on which it may fairly be scored."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pcmamba.datasets.prepared import SPLITS, UNLABELLED, PreparedSet, Sample, open_set
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.evaluation.leaks import seen_samples
from pcmamba.models.file import MODEL_FILE, StoredModel, load_model
from pcmamba.progress import log
from pcmamba.records import Record
from pcmamba.runs import Plan, Run
from pcmamba.training.tasks import evaluation_batch

COLLECTIONS = ("terracotta", "folder")  # the kinds of set whose pieces may share a statue


class Scored(Record):
    """What every evaluation says about itself."""

    model: str  # the model file
    data: str  # the prepared set's folder
    split: str
    samples: int
    left_out: int  # samples of the split that the run had seen, or whose statue it had
    statues: int | None  # None where they are not known


@dataclass(frozen=True)
class Trial:
    stored: StoredModel
    plan: Plan | None  # None for a model file without its run
    prepared: PreparedSet
    labels: np.ndarray  # into the model's classes, for every row of the set
    rows: np.ndarray  # those to score
    batch_size: int
    summary: Scored

    @property
    def principal(self) -> bool:
        return self.stored.card.handling.frame == "principal"

    @property
    def samples(self) -> list[Sample]:
        return [self.prepared.index.samples[row] for row in self.rows]

    @property
    def points(self) -> int:
        return min(self.stored.card.handling.points, self.prepared.index.handling.points)

    def clouds(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.prepared.points[rows, : self.points])


def run_of(source: str | Path) -> Run | None:
    """The run that `source` is, or whose model file it is."""
    path = Path(source)
    run = Run(path.parent if path.name == MODEL_FILE else path)
    return run if source != "bundled" and run.plan else None


def open_trial(
    source: str | Path,
    data: str | Path | None,
    split: str,
    data_dir: str | Path | None,
    device: torch.device,
    batch_size: int | None,
) -> Trial:
    if split not in (*SPLITS, "all"):
        raise unknown("split", split, (*SPLITS, "all"))
    if batch_size is not None and batch_size < 1:
        raise UsageError(f"--batch-size must be at least 1, not {batch_size}.")
    run = run_of(source)
    plan = run.plan if run else None
    if run and plan and plan.settings.task == "few-shot":
        raise UsageError(_about_few_shot(run))
    stored = load_model(source, device)
    if stored.card.task == "reconstruction":
        raise UsageError(
            f"{source}: is pre-trained, and has no classes to score yet. Train it on labels first: "
            f"pcm finetune {stored.card.name} --preset PRESET --from {source}"
        )
    prepared = _open_data(source, plan, data, data_dir)
    _require_same_input(stored, prepared)

    rows = prepared.rows(*(SPLITS if split == "all" else [split]))
    if not len(rows):
        raise PcmError(f"{prepared.path}: has no {split} samples. Choose another --split.")
    if run is None and source != "bundled":
        log.warning(f"{source} does not list what it trained on, so no sample is left out.")
    unseen = rows[~seen_samples(run, prepared, split)[rows]] if run else rows
    if not len(unseen):
        raise PcmError(
            f"{prepared.path}: {source} has seen all {len(rows)} of these samples, or their "
            "statues, so their score would mean nothing. Use another --split or --data."
        )
    if left_out := len(rows) - len(unseen):
        log.warning(
            f"Left out {left_out} of {len(rows)} samples: {source} was trained or validated on "
            "them, or on their statues."
        )
    groups = [prepared.index.samples[row].group for row in unseen]
    if prepared.index.kind in COLLECTIONS and not all(groups):
        log.warning(
            f"{groups.count('')} of these samples have no known statue. If pieces of one object "
            "are in training too, the score is too high: name statues when preparing the set."
        )
    summary = Scored(
        model=str(stored.path),
        data=str(prepared.path),
        split=split,
        samples=len(unseen),
        left_out=left_out,
        statues=len(set(groups) - {""}) or None,
    )
    labels = _matched_labels(stored, prepared, unseen)
    size = batch_size or evaluation_batch(stored.card.handling.frame == "principal")
    return Trial(stored, plan, prepared, labels, unseen, size, summary)


def _about_few_shot(run: Run) -> str:
    metrics = run.outcome.metrics if run.outcome else {}
    scores = "".join(
        f" {name.replace('_', ' ')}: {100 * score['mean']:.1f} ± {100 * score['std']:.1f} %."
        for name, score in metrics.items()
        if isinstance(score, dict)
    )
    return (
        f"{run.path}: belongs to a few-shot run, which scores each fold as it trains.{scores} "
        "The result.json at the top of the finished run holds every fold's score."
    )


def _open_data(
    source: str | Path, plan: Plan | None, data: str | Path | None, data_dir: str | Path | None
) -> PreparedSet:
    if data is not None:
        return open_set(data, data_dir)
    if plan is None:
        raise UsageError(f"{source}: has no data set of its own. Name a prepared one with --data.")
    own = Path(plan.data_path)
    return open_set(own if own.exists() and not data_dir else own.name, data_dir)


def _require_same_input(stored: StoredModel, prepared: PreparedSet) -> None:
    wanted, given = stored.card.handling, prepared.index.handling
    if wanted.frame != given.frame:
        kind = "terracotta" if wanted.frame == "principal" else stored.card.origin.get("data_kind")
        raise PcmError(
            f"{prepared.path}: its clouds are in the {given.frame} frame, and {stored.path} needs "
            f"the {wanted.frame} one. Prepare the scans with `pcm prepare {kind or 'KIND'}`."
        )
    if given.points < wanted.points:
        log.warning(f"{prepared.name} has {given.points} points a cloud, not {wanted.points}.")


def _matched_labels(stored: StoredModel, prepared: PreparedSet, rows: np.ndarray) -> np.ndarray:
    """A set may number its classes otherwise, or write them in another case."""
    known, names, labels = stored.card.classes, prepared.index.classes, prepared.labels
    if (labels[rows] == UNLABELLED).any():
        raise PcmError(f"{prepared.path}: has no labels to score. `pcm classify` needs none.")
    numbers = {name.casefold(): n for n, name in enumerate(known)}
    numbers |= {name: n for n, name in enumerate(known)}
    matched = np.array([numbers.get(name, numbers.get(name.casefold(), -1)) for name in names])
    if strange := [names[label] for label in np.unique(labels[rows]) if matched[label] < 0]:
        raise PcmError(
            f"{prepared.path}: {stored.path} does not know {_some(strange)}. Its classes are "
            f"{_some(known)}. Rename the set's classes, or fine-tune the model on it."
        )
    return matched[labels]


def _some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" * (len(names) > most))
