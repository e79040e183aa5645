"""Few-shot classification: a short run for each fold, scored at its last epoch."""

from itertools import product
from pathlib import Path

import numpy as np
import torch

from pcmamba.datasets.episodes import episode_rows
from pcmamba.datasets.prepared import PreparedSet
from pcmamba.models.file import load_model
from pcmamba.progress import log, quietly, track
from pcmamba.runs import Outcome, Plan, claim_run
from pcmamba.training.data import Selection
from pcmamba.training.start import load_start
from pcmamba.training.tasks import ClassTask
from pcmamba.training.trainer import Trained, make_plan, make_task, train


def episode(
    prepared: PreparedSet, ways: int, shots: int, fold: int
) -> tuple[Selection, np.ndarray, bool]:
    """The fold's samples with a head of `ways` outputs, its test rows, and if it is official."""
    taught, tested, official = episode_rows(prepared, ways, shots, fold)
    labels, none = prepared.labels, np.empty(0, np.int64)
    present = np.unique(labels[taught])
    classes = [prepared.index.classes[label] for label in present]
    return (
        Selection(prepared, classes, present.searchsorted(labels), taught, none, none),
        tested,
        official,
    )


def few_shot(
    plan: Plan, prepared: PreparedSet, device: torch.device, out: str | Path | None, resume: bool
) -> Trained:
    settings = plan.settings
    folds = list(product(settings.ways, settings.shots, range(settings.folds)))
    episodes = {fold: episode(prepared, *fold) for fold in folds}
    first, _, official = episodes[folds[0]]
    task, card = make_task(plan, first, device)
    log.info(load_start(task.network, card, settings.start))
    log.info(
        f"Using {'the official' if official else 'seeded, unofficial'} folds of {prepared.name}."
    )
    scores: dict[str, list[float]] = {}
    seconds = 0.0
    with claim_run(plan, out, resume) as run:
        for ways, shots, fold in track(folds, "Folds", len(folds)):
            selection, tested, _ = episodes[ways, shots, fold]
            name = f"{ways}way_{shots}shot"
            fold_plan = make_plan(plan.model, plan.preset, settings, selection)
            with quietly():
                trained = train(fold_plan, selection, device, run.path / name / str(fold), True)
            scorer = ClassTask(load_model(trained.run, device).network, selection, settings)
            scores.setdefault(name, []).append(scorer.scores(tested)["overall_accuracy"])
            seconds += trained.seconds
            log.info(f"{ways}-way {shots}-shot, fold {fold}: {scores[name][-1]:.1%}")
        summary = {
            name: {"mean": float(np.mean(each)), "std": float(np.std(each)), "scores": each}
            for name, each in scores.items()
        }
        metrics = {"folds": "official" if official else "seeded", **summary}
        outcome = Outcome(epochs=settings.epochs, seconds=seconds, metrics=metrics)
        run.write(outcome)
    return Trained(run=str(run.path), model=None, **outcome.model_dump())
