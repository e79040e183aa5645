"""A study's result: a row for each variant, beside the paper's figure."""

from collections.abc import Sequence

import numpy as np

from pcmamba.ablation.schedule import Attempt
from pcmamba.ablation.scoring import Scores
from pcmamba.ablation.study import Published, Variant
from pcmamba.records import Record


class Row(Record):
    """Scores are fractions. They are missing after a dry run, or if every seed failed."""

    variant: str
    mean: float | None
    std: float | None  # 0 for a single score
    scores: list[float]  # for each seed, or each few-shot fold
    paper: float | None
    class_mean: float | None  # mean class accuracy, or class mIoU
    paper_class_mean: float | None
    measures: dict[str, float]  # of an analysis, averaged over seeds
    seconds: float | None  # of training, for one seed and without pre-training
    runs: list[str]
    error: str | None


class RunCost(Record):
    label: str
    run: str
    data: str
    epochs: int
    finished: bool  # before this command
    estimated_seconds: float


class Finding(Record):
    name: str
    value: float
    paper: float | None


class Ablation(Record):
    """What `ablate` returns, and `results.json` holds."""

    study: str
    about: str
    model: str | None  # None where each variant has its own
    preset: str  # the one that the paper's figures are for
    data: str
    split: str
    seeds: int
    metric: str
    rows: list[Row]
    findings: list[Finding]
    changes: list[str]  # the settings that the user gave
    notes: list[str]
    costs: list[RunCost]
    estimated_seconds: float
    folder: str | None  # None after a dry run


def rows_of(
    variant: Variant,
    preset: str,
    attempts: Sequence[Attempt],
    scored: Sequence[Scores],
    error: str | None,
) -> list[Row]:
    """One row, or for few-shot a row for each episode size."""
    name, settings = attempts[0].variant, attempts[0].settings
    few_shot = settings.task == "few-shot"
    sizes = [f"{ways}way_{shots}shot" for ways in settings.ways for shots in settings.shots]
    runs = [job.run for each in attempts if (job := each.training or each.pretraining)]
    outcomes = [each.training.run.outcome for each in attempts if each.training]
    rows = []
    for size in sizes if few_shot else [""]:
        scores = [score for each in scored for score in each.scores[size]]
        # Folds take the population's deviation, as in `pcm finetune`; seeds take the sample's.
        lost = not few_shot and len(scores) > 1
        rows.append(
            Row(
                variant=f"{name}, {size.replace('_', ' ')}" if size else name,
                mean=_mean(scores),
                std=float(np.std(scores, ddof=lost)) if scores else None,
                scores=scores,
                paper=_fraction(variant.paper, size or preset),
                class_mean=_mean([s.class_mean for s in scored if s.class_mean is not None]),
                paper_class_mean=_fraction(variant.paper_class_mean, preset),
                measures={
                    key: float(np.mean([each.measures[key] for each in scored]))
                    for key in (scored[0].measures if scored else ())
                },
                seconds=_mean([outcome.seconds for outcome in outcomes if outcome]),
                runs=[str(run.path) for run in runs],
                error=error,
            )
        )
    return rows


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _fraction(published: Published, key: str) -> float | None:
    return round(published[key] / 100, 6) if key in published else None
