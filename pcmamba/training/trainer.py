"""`train`, the one entry point: from a job to its run folder and model file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from pcmamba import distributed
from pcmamba.evaluation.ancestry import lineage_of
from pcmamba.evaluation.held_out import Episode, Splits
from pcmamba.evaluation.predict import Predictor
from pcmamba.evaluation.scorer import Scorer
from pcmamba.models.architectures import named_model
from pcmamba.models.file import load_model, write_tensors
from pcmamba.ops.backends import REQUIREMENTS, backend_for
from pcmamba.ops.process import training_process
from pcmamba.progress import duration, log, quietly, track
from pcmamba.runs import Environment, Run, RunRecord, RunResult, SeenRecord, claim_run, code_digest
from pcmamba.training.blending import blend, first_weights
from pcmamba.training.board import epoch_logger
from pcmamba.training.job import Job
from pcmamba.training.loop import Loop, Position
from pcmamba.training.own_classes import fit_new_outputs, report_unpredicted
from pcmamba.training.settings import Settings
from pcmamba.training.start import load_start
from pcmamba.training.step import trains_in_bfloat16
from pcmamba.training.tasks import Task, make_task

LONG_SECONDS = 2 * 3600


class Trained(RunResult):
    """What `finetune` and `pretrain` return."""

    run: str
    model: str | None  # the model file; a few-shot run has one for each fold instead
    resolved: dict[str, Any] | None = Field(None, exclude=True)  # the settings, after a dry run


def train(job: Job, device: torch.device, out: str | Path | None, resume: bool) -> Trained:
    """Whatever can be refused is refused before the run folder is made."""
    with training_process():
        if job.folds:
            return _train_folds(job, device, out, resume)
        # Once a run has weights, it no longer needs the file that it started from.
        if out is not None and _has_weights(out, resume):
            ancestors = Run(out).lineage
        else:
            ancestors = lineage_of(job.settings.start, job.prepared)
        return _train_once(job, job.splits(ancestors), device, out, resume)


def environment(settings: Settings, device: torch.device) -> Environment:
    return Environment(
        code=code_digest(),
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        backend=backend_for(device, tuple(REQUIREMENTS)),
        precision="bfloat16" if trains_in_bfloat16(settings, device) else "float32",
        processes=distributed.world_size(),
        plugins=settings.plugins,
    )


def _has_weights(out: str | Path | None, resume: bool) -> bool:
    return resume and out is not None and Run(out).state_file.is_file()


def _record(job: Job, data_digest: str, device: torch.device) -> RunRecord:
    return RunRecord(
        model=job.model,
        preset=job.preset,
        settings=job.settings.model_dump(mode="json"),
        data_path=str(job.prepared.path.resolve()),
        data_digest=data_digest,
        handling=job.prepared.index.handling,
        environment=environment(job.settings, device),
    )


def _train_once(
    job: Job, splits: Splits, device: torch.device, out: str | Path | None, resume: bool
) -> Trained:
    task, fresh = make_task(job, splits, device), not _has_weights(out, resume)
    origin = load_start(task.network, task.card, job.settings.start) if fresh else ""
    if fresh:
        fit_new_outputs(task)
    loop = Loop(task, first_weights(task) if fresh else {})
    with claim_run(_record(job, splits.digest, device), out, resume) as run:
        if (result := run.result) is None:
            if fresh:
                run.write(SeenRecord(lineage=splits.lineage))
            _introduce(job, task, run, origin)
            with epoch_logger(run, job.tensorboard) as on_epoch:
                end = loop.train(run, lambda seconds: _estimate(job, seconds), on_epoch)
            blended = blend(task, loop.first)
            card = task.finish(run)
            report_unpredicted(task)
            if distributed.is_writer():
                write_tensors(run.model_file, task.network.state_dict(), card)
            result = RunResult(
                epochs=len(end.history),
                seconds=end.seconds,
                metrics=_metrics(end) | blended,
                calibration=card.calibration,
            )
            run.write(result)
            distributed.barrier()  # the files are whole before anyone reads them
    return Trained(run=str(run.path), model=str(run.model_file), **dict(result))


def _train_folds(job: Job, device: torch.device, out: str | Path | None, resume: bool) -> Trained:
    """Few-shot: a short run for each fold, scored at its last epoch."""
    episodes = job.episodes(lineage_of(job.settings.start, job.prepared))
    first = make_task(job, episodes[0].splits, device)
    log.info(load_start(first.network, first.card, job.settings.start))
    kind = "official" if episodes[0].official else "seeded"
    log.info(f"Using the {kind} folds of {job.prepared.name}.")
    if left_out := sum(episode.splits.left_out for episode in episodes):
        log.warning(f"Left out {left_out} of the folds' samples: the start has seen them.")

    scores: dict[str, list[float]] = {}
    seconds, epochs = 0.0, 0
    with claim_run(_record(job, job.splits([]).digest, device), out, resume) as run:
        for episode in track(episodes, "Folds", len(episodes)):
            accuracy, fold = _train_fold(job, episode, device, run)
            scores.setdefault(episode.size, []).append(accuracy)
            seconds, epochs = seconds + fold.seconds, max(epochs, fold.epochs)
            log.info(f"{episode.size.replace('_', ' ')}, fold {episode.fold}: {accuracy:.1%}")
        metrics: dict[str, Any] = {"folds": kind}
        for size, each in scores.items():
            metrics[size] = {
                "mean": np.mean(each).item(),
                "std": np.std(each).item(),
                "scores": each,
            }
        result = RunResult(epochs=epochs, seconds=seconds, metrics=metrics)
        run.write(result)
    return Trained(run=str(run.path), model=None, **dict(result))


def _train_fold(
    job: Job, episode: Episode, device: torch.device, run: Run
) -> tuple[float, RunResult]:
    """With the accuracy on the query. The folds share the run's `minutes`."""
    size, minutes = min(job.settings.batch_size, len(episode.splits.train)), job.settings.minutes
    own = {"batch_size": size, "minutes": minutes and minutes / len(job.folds)}
    job = replace(job, settings=job.settings.model_copy(update=own))
    folder = run.path / episode.size / str(episode.fold)
    with quietly():
        trained = _train_once(job, episode.splits, device, folder, resume=True)
    stored = load_model(folder, device)
    scores = Scorer(Predictor(stored.network, stored.card)).scores(episode.query)
    return scores["overall_accuracy"], trained


def _introduce(job: Job, task: Task, run: Run, origin: str) -> None:
    settings, splits = job.settings, task.splits
    parameters = sum(parameter.numel() for parameter in task.network.parameters())
    log.info(
        f"Training {job.model} ({parameters:,} parameters) on {job.prepared.name}: "
        f"{len(splits.train):,} samples, {len(splits.val):,} for validation, "
        f"{settings.length}, {task.device}, {environment(settings, task.device).precision}, "
        f"into {run.path}. {origin}"
    )
    if splits.left_out and not job.folds:
        log.warning(
            f"Left out {splits.left_out} validation or test samples: the weights have been or will "
            "be trained on them, on their twins or on their statues."
        )
        if not len(splits.val) and settings.protocol == "validation":
            log.warning("None is left for validation: the last epoch is kept, with no verdicts.")
    from_scratch = origin and settings.start == "scratch" and task.outputs != "reconstruction"
    if from_scratch and named_model(job.model).pretrained:
        log.info(f"The paper starts from pre-training: `pcm pretrain {job.model}`, then --from.")


def _estimate(job: Job, seconds: float) -> None:
    log.info(f"The training steps will take about {duration(seconds)}.")
    if seconds > LONG_SECONDS and (small := named_model(job.model).small):
        log.info(f"`{small}` has the same mechanisms and trains in a small part of that time.")


def _metrics(end: Position) -> dict[str, Any]:
    """The best epoch's row. Papers report their best test epoch, so it is given under that name."""
    metrics: dict[str, Any] = dict(end.history[end.best_epoch - 1], epoch=end.best_epoch)
    metrics = {key: value for key, value in metrics.items() if key not in ("lr", "gradient_norm")}
    if name := next((name for name in metrics if name.startswith("test_")), None):
        best = int(np.argmax([row[name] for row in end.history]))
        metrics |= {"best_test_epoch": best + 1, f"best_{name}": end.history[best][name]}
    return metrics
