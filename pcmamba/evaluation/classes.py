"""Scores a classifier: overall, by class, by tag and by verdict, and with votes."""

from collections import defaultdict
from typing import Any, get_args

import numpy as np
from pydantic import Field

from pcmamba.datasets.augment import Augmentation
from pcmamba.datasets.episodes import EPISODE_TAG
from pcmamba.datasets.prepared import Sample
from pcmamba.evaluation import metrics
from pcmamba.evaluation.intervals import Interval, accuracy_intervals, wilson
from pcmamba.evaluation.predict import Predictions
from pcmamba.evaluation.setup import Scored, Setup
from pcmamba.evaluation.subset import Arrays, Subset, over_batches
from pcmamba.models.calibration import Verdict
from pcmamba.records import Record

MISTAKES_LISTED = 10


class ClassScore(Record):
    samples: int
    correct: int
    predicted: int  # how often it was the answer
    recall: float | None  # None for a class that the split lacks
    interval: Interval | None


class TagScore(Record):
    tags: dict[str, str]
    samples: int
    overall_accuracy: float
    mean_class_accuracy: float


class VerdictScore(Record):
    samples: int
    share: float
    accuracy: float | None


class Voted(Record):
    votes: int
    overall_accuracy: float
    mean_class_accuracy: float


class Prediction(Record):
    id: str
    source: str
    row: int  # in the prepared set
    label: str
    predicted: str
    confidence: float
    verdict: Verdict | None


class Evaluation(Scored):
    """Every figure outside `voted` comes from the clouds as they are stored."""

    overall_accuracy: float
    mean_class_accuracy: float
    intervals: dict[str, Interval]
    voted: Voted | None
    classes: list[str]
    per_class: dict[str, ClassScore]
    confusion: list[list[int]]  # rows are true classes, columns predicted ones
    by_tags: list[TagScore]
    verdicts: dict[Verdict, VerdictScore] | None  # None for a model without calibration
    mistakes: list[Prediction]  # the most confident first
    predictions: list[Prediction] = Field(exclude=True, repr=False)


def evaluate_classes(setup: Setup, votes: int) -> Evaluation:
    subset = setup.subset
    answers = setup.checked(setup.scorer.classes(subset))
    truth, predicted = subset.labels, answers.labels
    scores: dict[str, Any] = metrics.accuracies(truth, predicted)
    statues = [sample.group for sample in subset.samples]
    confusion = metrics.confusion_matrix(truth, predicted, len(subset.classes))
    predictions = _predictions(subset, answers)
    mistakes = [each for each in predictions if each.label != each.predicted]
    return Evaluation(
        **setup.summary.model_dump() | scores,
        intervals=dict(zip(scores, accuracy_intervals(truth == predicted, truth, statues))),
        voted=_voted(setup, votes) if votes > 1 else None,
        classes=subset.classes,
        per_class={name: _class_score(confusion, n) for n, name in enumerate(subset.classes)},
        confusion=confusion.tolist(),
        by_tags=_by_tags(subset.samples, truth, predicted),
        verdicts=_verdicts(predictions) if answers.calibration else None,
        mistakes=sorted(mistakes, key=lambda each: -each.confidence)[:MISTAKES_LISTED],
        predictions=predictions,
    )


def _predictions(subset: Subset, answers: Predictions) -> list[Prediction]:
    predicted, confidence, verdicts = answers.labels, answers.confidence, answers.verdicts
    return [
        Prediction(
            id=sample.id,
            source=sample.source,
            row=subset.rows[n],
            label=subset.classes[subset.labels[n]],
            predicted=subset.classes[predicted[n]],
            confidence=confidence[n],
            verdict=verdicts[n],
        )
        for n, sample in enumerate(subset.samples)
    ]


def _class_score(confusion: np.ndarray, label: int) -> ClassScore:
    samples, correct = confusion[label].sum(), confusion[label, label]
    return ClassScore(
        samples=samples,
        correct=correct,
        predicted=confusion[:, label].sum(),
        recall=correct / samples if samples else None,
        interval=wilson(correct / samples, samples) if samples else None,
    )


def _by_tags(samples: list[Sample], truth: np.ndarray, predicted: np.ndarray) -> list[TagScore]:
    """For each value of each tag, then for each combination of all the tags."""
    members: defaultdict[tuple[tuple[str, str], ...], list[int]] = defaultdict(list)
    for n, sample in enumerate(samples):
        tags = tuple(tag for tag in sample.tags.items() if tag[0] != EPISODE_TAG)
        for key in {tags, *((tag,) for tag in tags)} - {()}:
            members[key].append(n)
    return [
        TagScore(tags=dict(key), samples=len(own), **metrics.accuracies(truth[own], predicted[own]))
        for key, own in sorted(members.items(), key=lambda item: (len(item[0]), item[0]))
    ]


def _verdicts(predictions: list[Prediction]) -> dict[Verdict, VerdictScore]:
    scores = {}
    for verdict in get_args(Verdict):
        right = [each.label == each.predicted for each in predictions if each.verdict == verdict]
        scores[verdict] = VerdictScore(
            samples=len(right),
            share=len(right) / len(predictions),
            accuracy=sum(right) / len(right) if right else None,
        )
    return scores


def _voted(setup: Setup, votes: int) -> Voted:
    """Each vote draws its points and its scale as training did."""
    scorer, trained_with = setup.scorer, setup.trained_with
    pool = max(scorer.points, trained_with.pool)
    scaling = Augmentation(scale=trained_with.augment.scale, per_axis=trained_with.augment.per_axis)

    def vote(batch: Subset) -> Arrays:
        pools = batch.clouds(pool, scorer.card.model.inputs)
        return (scorer.predictor.votes(pools, batch.rows, votes, scaling),)

    (logits,) = over_batches(vote, setup.subset, scorer.batch_size, "Voting")
    return Voted(votes=votes, **metrics.accuracies(setup.subset.labels, logits.argmax(1)))
