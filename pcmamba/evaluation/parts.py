"""Scores a part segmenter: instance and class mIoU."""

from typing import Any

import numpy as np
from pydantic import Field

from pcmamba.errors import PcmError
from pcmamba.evaluation import metrics
from pcmamba.evaluation.intervals import Interval, bootstrap
from pcmamba.evaluation.predict import Arrays, over_batches, part_scores
from pcmamba.evaluation.trial import Scored, Trial
from pcmamba.records import Record


class CategoryScore(Record):
    samples: int
    miou: float | None  # None for a category that the split lacks


class Segmentation(Record, arbitrary_types_allowed=True):
    id: str
    row: int  # in the prepared set
    category: str
    iou: float
    truth: np.ndarray  # each point's part, counted within the category
    predicted: np.ndarray


class PartEvaluation(Scored):
    instance_miou: float
    class_miou: float
    intervals: dict[str, Interval]
    per_class: dict[str, CategoryScore]
    shapes: list[Segmentation] = Field(exclude=True, repr=False)


def evaluate_parts(trial: Trial) -> PartEvaluation:
    card, categories = trial.stored.card, trial.labels[trial.rows]
    offsets, truth = card.part_offsets, _true_parts(trial)

    def segment(rows: np.ndarray) -> Arrays:
        logits = part_scores(trial.stored.network, trial.clouds(rows), trial.labels[rows], offsets)
        return (logits.argmax(2).short().cpu().numpy(),)

    predicted = over_batches(segment, trial.rows, trial.batch_size, "Segmenting")[0]
    first = np.array(offsets)[categories, None]
    ious = metrics.shape_ious(truth + first, predicted, categories, offsets)
    scores: dict[str, Any] = metrics.mious(ious, categories)
    groups = [sample.group for sample in trial.samples]
    by_category = {name: ious[categories == n] for n, name in enumerate(card.classes)}
    return PartEvaluation(
        **trial.summary.model_dump() | scores,
        intervals=dict(zip(scores, bootstrap(ious, categories, groups))),
        per_class={
            name: CategoryScore(samples=len(own), miou=own.mean() if len(own) else None)
            for name, own in by_category.items()
        },
        shapes=[
            Segmentation(
                id=sample.id,
                row=trial.rows[n],
                category=card.classes[categories[n]],
                iou=ious[n],
                truth=truth[n],
                predicted=predicted[n] - first[n],
            )
            for n, sample in enumerate(trial.samples)
        ],
    )


def _true_parts(trial: Trial) -> np.ndarray:
    """(samples, points), counted within each category, as another set may order them otherwise."""
    prepared, rows = trial.prepared, trial.rows
    if prepared.parts is None:
        raise PcmError(f"{prepared.path}: has no part labels. Use another --data.")
    offsets, labels = np.array(prepared.index.part_offsets), prepared.labels[rows]
    given = np.diff(offsets)[labels]
    known = np.diff(trial.stored.card.part_offsets)[trial.labels[rows]]
    for n in np.flatnonzero(given != known):
        raise PcmError(
            f"{prepared.path}: its {prepared.index.classes[labels[n]]} has {given[n]} parts, and "
            f"that of {trial.stored.path} has {known[n]}. Use another --data."
        )
    return prepared.parts[rows, : trial.points] - offsets[labels, None]
