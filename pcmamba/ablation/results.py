"""A study's result: a row for each variant, beside the paper's figure."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from pcmamba.ablation.plan import Trial
from pcmamba.ablation.scores import Scores
from pcmamba.ablation.study import Published, Variant
from pcmamba.datasets.episodes import size_name
from pcmamba.records import Record


class VariantScore(Record):
    """Scores are fractions. They are missing after a dry run, or if every seed failed."""

    variant: str
    mean: float | None
    std: float | None  # 0 for a single score
    scores: list[float]  # for each seed, or each few-shot fold
    paper: float | None
    class_mean: float | None  # mean class accuracy, or class mIoU
    class_std: float | None = None
    paper_class_mean: float | None
    parameters: int | None = None
    macs: int | None = None  # multiply-accumulates for one cloud, without the scans
    measures: dict[str, float]  # of an analysis, averaged over seeds
    seconds: float | None  # of training, for one seed and without pre-training
    runs: list[str]
    error: str | None


class RunCost(Record):
    label: str
    run: str
    data: str
    epochs: int | None  # none for a run that the clock ends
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
    rows: list[VariantScore]
    findings: list[Finding]
    changes: list[str]  # the settings that the user gave
    notes: list[str]
    costs: list[RunCost]
    estimated_seconds: float
    folder: str | None  # None after a dry run


class Comparison(Record):
    """What `ablate` returns for several presets."""

    results: list[Ablation]
    folder: str | None  # of the joint table; None after a dry run


def variant_scores(
    variant: Variant,
    preset: str,
    trials: Sequence[Trial],
    scored: Sequence[Scores],
    error: str | None,
) -> list[VariantScore]:
    """One row, or for few-shot a row for each episode size."""
    name, folds = trials[0].variant, trials[0].job.folds
    sizes = list(dict.fromkeys(size_name(ways, shots) for ways, shots, _ in folds))
    runs = [trial.runs[-1].folder for trial in trials if trial.runs]
    results = [trial.training.folder.result for trial in trials if trial.training]
    measures = scored[0].measures if scored else {}
    class_means = [each.class_mean for each in scored if each.class_mean is not None]
    rows = []
    for size in sizes or [""]:
        scores = [score for each in scored for score in each.scores[size]]
        rows.append(
            VariantScore(
                variant=f"{name}, {size.replace('_', ' ')}" if size else name,
                mean=_mean(scores),
                std=_deviation(scores, of_folds=bool(folds)),
                scores=scores,
                paper=_fraction(variant.paper, size or preset),
                class_mean=_mean(class_means),
                class_std=_deviation(class_means, of_folds=False),
                parameters=scored[0].parameters if scored else None,
                macs=scored[0].macs if scored else None,
                paper_class_mean=_fraction(variant.paper_class_mean, preset),
                measures={key: fmean(each.measures[key] for each in scored) for key in measures},
                seconds=_mean([result.seconds for result in results if result]),
                runs=[str(run.path) for run in runs],
                error=error,
            )
        )
    return rows


def _deviation(scores: Sequence[float], of_folds: bool) -> float | None:
    """Folds take the population's, as in `pcm finetune`; seeds take the sample's."""
    if not scores:
        return None
    return float(np.std(scores, ddof=0 if of_folds or len(scores) == 1 else 1))


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _fraction(published: Published, key: str) -> float | None:
    return round(published[key] / 100, 6) if key in published else None
