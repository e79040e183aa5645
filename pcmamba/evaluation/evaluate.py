"""`pcm eval`, as a Python call."""

from collections import defaultdict
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pcmamba import distributed, ops
from pcmamba.datasets.augment import Augmentation, augment
from pcmamba.datasets.episodes import EPISODE_TAG
from pcmamba.datasets.prepared import Sample
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation import metrics
from pcmamba.evaluation.intervals import Interval, accuracy_intervals, wilson
from pcmamba.evaluation.parts import PartEvaluation, evaluate_parts
from pcmamba.evaluation.predict import Arrays, class_scores, over_batches
from pcmamba.evaluation.trial import Scored, Trial, open_trial
from pcmamba.models.base import PointClassifier
from pcmamba.models.calibration import Verdict, energy_score, probabilities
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


def evaluate(
    run: str | Path,
    *,
    data: str | Path | None = None,
    split: str = "test",
    votes: int = 1,
    batch_size: int | None = None,
    data_dir: str | Path | None = None,
    device: str | None = None,
    backend: str | None = None,
) -> Evaluation | PartEvaluation:
    """Score a run, a model file or `bundled` on a split, or on `all` of a set. Writes nothing.

    What the run was trained or validated on is left out of `test` and `all`.
    """
    if votes < 1:
        raise UsageError(f"--votes must be at least 1, not {votes}.")
    with ops.use_backend(backend), distributed.joined(device) as own_device:
        trial = open_trial(run, data, split, data_dir, own_device, batch_size)
        if trial.stored.card.task == "classes":
            return _evaluate_classes(trial, votes)
        if votes > 1:
            raise UsageError(f"--votes is for classifiers, and {run} labels parts. Leave it out.")
        return evaluate_parts(trial)


def class_logits(trial: Trial, clouds: Tensor) -> np.ndarray:
    """(batch, passes, classes)."""
    logits = class_scores(cast(PointClassifier, trial.stored.network), clouds, trial.principal)[0]
    if not np.isfinite(logits).all():
        raise PcmError(
            f"{trial.prepared.path}: its scores from {trial.stored.path} are not finite, so one of "
            "the two is damaged. Prepare the set again."
        )
    return logits


def _evaluate_classes(trial: Trial, votes: int) -> Evaluation:
    def score(rows: np.ndarray) -> Arrays:
        return (class_logits(trial, trial.clouds(rows)),)

    logits = over_batches(score, trial.rows, trial.batch_size, "Scoring")[0]
    classes, samples = trial.stored.card.classes, trial.samples
    truth, predicted = trial.labels[trial.rows], logits.mean(1).argmax(1)
    scores: dict[str, Any] = metrics.accuracies(truth, predicted)
    intervals = accuracy_intervals(truth == predicted, truth, [s.group for s in samples])
    confusion = metrics.confusion_matrix(truth, predicted, len(classes))
    predictions = _predictions(trial, logits, predicted)
    mistakes = [each for each in predictions if each.label != each.predicted]
    return Evaluation(
        **trial.summary.model_dump() | scores,
        intervals=dict(zip(scores, intervals)),
        voted=_voted(trial, votes) if votes > 1 else None,
        classes=classes,
        per_class={name: _class_score(confusion, n) for n, name in enumerate(classes)},
        confusion=confusion.tolist(),
        by_tags=_by_tags(samples, truth, predicted),
        verdicts=_verdicts(predictions) if trial.stored.card.calibration else None,
        mistakes=sorted(mistakes, key=lambda each: -each.confidence)[:MISTAKES_LISTED],
        predictions=predictions,
    )


def _predictions(trial: Trial, logits: np.ndarray, predicted: np.ndarray) -> list[Prediction]:
    classes, calibration = trial.stored.card.classes, trial.stored.card.calibration
    confidence = probabilities(logits, calibration.temperature if calibration else 1.0).max(1)
    return [
        Prediction(
            id=sample.id,
            source=sample.source,
            row=row,
            label=classes[trial.labels[row]],
            predicted=classes[guess],
            confidence=sure,
            verdict=calibration.verdict(sure, familiar) if calibration else None,
        )
        for sample, row, guess, sure, familiar in zip(
            trial.samples, trial.rows, predicted, confidence, energy_score(logits)
        )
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


def _voted(trial: Trial, votes: int) -> Voted:
    def vote(rows: np.ndarray) -> Arrays:
        ballots = (torch.cat([_fresh_view(trial, row, n) for row in rows]) for n in range(votes))
        return (np.mean([class_logits(trial, clouds).mean(1) for clouds in ballots], 0),)

    with torch.random.fork_rng(devices=[]):
        logits = over_batches(vote, trial.rows, trial.batch_size, "Voting")[0]
    return Voted(votes=votes, **metrics.accuracies(trial.labels[trial.rows], logits.argmax(1)))


def _fresh_view(trial: Trial, row: int, vote: int) -> Tensor:
    """(1, points, 3): a subset, scaled as in training. Its own seed makes batches irrelevant."""
    pool, scaling = trial.points, {}
    if trial.plan:
        settings = trial.plan.settings
        pool = max(pool, settings.pool)
        scaling = settings.augment.model_dump(include={"scale", "per_axis"})
    seed = np.random.SeedSequence([row, vote]).generate_state(1)[0]
    torch.default_generator.manual_seed(int(seed))
    cloud = torch.tensor(trial.prepared.points[row, :pool])
    subset = cloud[None, torch.randperm(len(cloud))[: trial.points]]
    return augment(subset, Augmentation(**scaling), trial.principal)
