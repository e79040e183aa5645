"""Scores a part segmenter: instance and class mIoU."""

from typing import Any

import numpy as np
from pydantic import Field

from pcmamba.evaluation import metrics
from pcmamba.evaluation.intervals import Interval, bootstrap
from pcmamba.evaluation.setup import Scored, Setup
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


def evaluate_parts(setup: Setup) -> PartEvaluation:
    subset = setup.subset
    found, categories = setup.scorer.parts(subset), subset.labels
    scores: dict[str, Any] = metrics.mious(found.ious, categories)
    statues = [sample.group for sample in subset.samples]
    by_category = {name: found.ious[categories == n] for n, name in enumerate(subset.classes)}
    return PartEvaluation(
        **setup.summary.model_dump() | scores,
        intervals=dict(zip(scores, bootstrap(found.ious, categories, statues))),
        per_class={
            name: CategoryScore(samples=len(ious), miou=ious.mean() if len(ious) else None)
            for name, ious in by_category.items()
        },
        shapes=[
            Segmentation(
                id=sample.id,
                row=subset.rows[n],
                category=subset.classes[categories[n]],
                iou=found.ious[n],
                truth=found.truth[n],
                predicted=found.predicted[n],
            )
            for n, sample in enumerate(subset.samples)
        ],
    )
