"""What an evaluation starts from: a model, a set that fits it, and the samples it has not seen."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from pydantic import PositiveInt

from pcmamba.datasets.augment import Augmentation
from pcmamba.datasets.prepared import SPLITS, UNLABELLED, PreparedSet, open_set
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.evaluation.ancestry import lineage_of
from pcmamba.evaluation.checkpoint import load_checkpoint
from pcmamba.evaluation.held_out import Splits, held_out, training_splits
from pcmamba.evaluation.predict import Predictions, Predictor
from pcmamba.evaluation.scorer import Scorer
from pcmamba.evaluation.subset import Subset
from pcmamba.models.file import StoredModel, load_model, model_path
from pcmamba.models.lineage import Lineage
from pcmamba.models.published import is_published_checkpoint
from pcmamba.progress import log
from pcmamba.records import Record
from pcmamba.runs import Run, run_of

NAMES_LISTED = 8


class Scored(Record):
    """What every evaluation says about itself."""

    model: str  # the model file
    data: str  # the prepared set's folder
    split: str
    samples: int
    left_out: int  # samples of the split that the weights had seen, or whose statue they had
    overlap: int  # samples that were scored although a twin or their statue had been seen
    statues: int | None  # None where they are not known


class _Augmentation(Augmentation, extra="ignore"):
    """Scoring needs none of the registered ones."""


class TrainedWith(Record, extra="ignore"):
    """The settings of a run that its evaluation needs."""

    task: str = "classes"
    pool: PositiveInt = 1
    augment: _Augmentation = _Augmentation()


@dataclass(frozen=True)
class Setup:
    source: str  # the run, model file or `bundled`, as it was given
    trained_with: TrainedWith  # the defaults, for a model file without its run
    scorer: Scorer
    subset: Subset  # labelled by the model's classes
    summary: Scored
    probe_training: Subset | None = None  # for a pre-trained encoder

    def checked(self, predictions: Predictions) -> Predictions:
        if not predictions.finite:
            raise PcmError(
                f"{self.summary.data}: its scores from {self.summary.model} are not finite, so one "
                "of the two is damaged. Prepare the set again."
            )
        return predictions


def set_up(
    source: str | Path,
    data: str | Path | PreparedSet | None,
    split: str,
    device: torch.device,
    data_dir: str | Path | None = None,
    batch_size: int | None = None,
) -> Setup:
    """Without `data`, the set is the run's own."""
    if split not in (*SPLITS, "all"):
        raise unknown("split", split, (*SPLITS, "all"))
    if batch_size is not None and batch_size < 1:
        raise UsageError(f"--batch-size must be at least 1, not {batch_size}.")
    run = run_of(source)
    trained_with = run.settings(TrainedWith) if run else TrainedWith()
    if run and trained_with.task == "few-shot":
        raise UsageError(_about_few_shot(run))
    if is_published_checkpoint(Path(source)):
        prepared = _open_data(source, run, data, data_dir)
        stored = load_checkpoint(model_path(source), prepared, device)
    else:
        stored = load_model(source, device)
        prepared = _open_data(source, run, data, data_dir)
    require_same_input(stored, prepared)

    lineage, train = lineage_of(source, prepared), None
    if stored.card.task == "reconstruction":
        splits = _probe_splits(prepared, lineage, source)
        lineage, train = splits.lineage, splits.train
    chosen = held_out(prepared, split, lineage, str(source))
    if train is None:
        subset = _in_the_models_classes(chosen.subset, stored)
    else:
        subset = chosen.subset[chosen.subset.labels != UNLABELLED]
        if not len(subset):
            raise PcmError(f"{prepared.path}: its {split} samples have no labels to score.")
    summary = Scored(
        model=str(stored.path),
        data=str(prepared.path),
        split=split,
        samples=len(subset),
        left_out=chosen.left_out,
        overlap=chosen.overlap,
        statues=len({sample.group for sample in subset.samples} - {""}) or None,
    )
    scorer = Scorer(Predictor(stored.network, stored.card), batch_size)
    return Setup(str(source), trained_with, scorer, subset, summary, train)


def _probe_splits(prepared: PreparedSet, lineage: Lineage, source: str | Path) -> Splits:
    """A probe learns from the training split, so what it is scored on must be new to that too."""
    rows = prepared.rows("train")
    rows = rows[prepared.labels[rows] != UNLABELLED]
    if len(set(prepared.labels[rows])) < 2:
        raise PcmError(
            f"{prepared.path}: {source} is pre-trained, so probes score it, and they need training "
            "labels of two classes. Name a labelled set with --data."
        )
    return training_splits(prepared, rows, lineage, labelled=True, paper_protocol=False)


def _about_few_shot(run: Run) -> str:
    episodes = run.result.episodes if run.result else {}
    scores = "".join(
        f" {size.replace('_', ' ')}: {100 * score['mean']:.1f} ± {100 * score['std']:.1f} %."
        for size, score in episodes.items()
    )
    return (
        f"{run.path}: belongs to a few-shot run, which scores each fold as it trains.{scores} "
        "The result.json at the top of the finished run holds every fold's score."
    )


def _open_data(
    source: str | Path,
    run: Run | None,
    data: str | Path | PreparedSet | None,
    data_dir: str | Path | None,
) -> PreparedSet:
    if isinstance(data, PreparedSet):
        return data
    if data is not None:
        return open_set(data, data_dir)
    if run is None or (record := run.record) is None:
        raise UsageError(f"{source}: has no data set of its own. Name a prepared one with --data.")
    own = Path(record.data_path)
    return open_set(own if own.exists() and not data_dir else own.name, data_dir)


def require_same_input(stored: StoredModel, prepared: PreparedSet) -> None:
    wanted, given = stored.card.handling, prepared.index.handling
    if wanted.frame != given.frame:
        kind = "terracotta" if wanted.frame == "principal" else stored.card.origin.get("data_kind")
        raise PcmError(
            f"{prepared.path}: its clouds are in the {given.frame} frame, and {stored.path} needs "
            f"the {wanted.frame} one. Prepare the scans with `pcm prepare {kind or 'KIND'}`."
        )
    prepared.require_attributes(stored.card.model.inputs)
    if given.points < wanted.points:
        log.warning(f"{prepared.name} has {given.points} points a cloud, not {wanted.points}.")


def _in_the_models_classes(subset: Subset, stored: StoredModel) -> Subset:
    """A set may number its classes otherwise, or write them in another case."""
    path, known, names = subset.prepared.path, stored.card.classes, subset.classes
    if (subset.labels == UNLABELLED).any():
        raise PcmError(f"{path}: has no labels to score. `pcm classify` needs none.")
    numbers = {name.casefold(): n for n, name in enumerate(known)}
    numbers |= {name: n for n, name in enumerate(known)}
    matched = np.array([numbers.get(name, numbers.get(name.casefold(), -1)) for name in names])
    if strange := [names[label] for label in np.unique(subset.labels) if matched[label] < 0]:
        raise PcmError(
            f"{path}: {stored.path} does not know {_listed(strange)}. Its classes are "
            f"{_listed(known)}. Rename the set's classes, or fine-tune the model on it."
        )
    return replace(subset, classes=known, labels=matched[subset.labels])


def _listed(names: list[str]) -> str:
    first, rest = ", ".join(names[:NAMES_LISTED]), len(names) - NAMES_LISTED
    return f"{first} and {rest} more" if rest > 0 else first
