"""One run from its settings to its model file."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcmamba import __version__, distributed
from pcmamba.datasets.prepared import PreparedSet, data_folder, open_set
from pcmamba.evaluation.calibration import fit_calibration
from pcmamba.models.file import ModelCard, write_tensors
from pcmamba.presets import read_preset
from pcmamba.progress import duration, log
from pcmamba.records import Record
from pcmamba.runs import Outcome, Plan, Run, Seen, claim_run
from pcmamba.training.data import Selection
from pcmamba.training.gallery import write_gallery
from pcmamba.training.loop import Loop, Position
from pcmamba.training.settings import Settings
from pcmamba.training.start import load_start
from pcmamba.training.tasks import TASKS, ClassTask, Task

LONG_SECONDS = 2 * 3600


class Trained(Record):
    """What `finetune` and `pretrain` return."""

    run: str
    model: str | None  # the model file; a few-shot run has one for each fold instead
    epochs: int
    seconds: float
    metrics: dict[str, Any]


def open_data(settings: Settings, data_dir: str | Path | None) -> PreparedSet:
    folder = data_folder(data_dir)
    fallback = settings.fallback_data
    if fallback and not (folder / settings.data).exists() and (folder / fallback).exists():
        return open_set(fallback, data_dir)
    return open_set(settings.data, data_dir)


def make_plan(model: str, preset: str, settings: Settings, selection: Selection) -> Plan:
    samples, digest = selection.prepared.index.samples, hashlib.sha256()
    for rows in (selection.train, selection.val):
        digest.update(
            repr([(samples[row].hash, int(selection.labels[row])) for row in rows]).encode()
        )
    return Plan(
        model=model,
        preset=preset,
        settings=settings,
        data_path=str(selection.prepared.path.resolve()),
        data_digest=digest.hexdigest()[:16],
    )


def make_task(plan: Plan, selection: Selection, device: torch.device) -> tuple[Task, ModelCard]:
    """A fresh network in its task, and the card of its model file."""
    settings, index = plan.settings, selection.prepared.index
    kind = "classes" if settings.task == "few-shot" else settings.task
    card = ModelCard(
        name=plan.model,
        task=kind,
        model=settings.model,
        classes=[] if kind == "reconstruction" else selection.classes,
        part_offsets=index.part_offsets if kind == "parts" else [],
        handling=index.handling.model_copy(
            update={"points": min(settings.points, index.handling.points)}
        ),
        origin={
            "pcmamba": __version__,
            "preset": Path(plan.preset).name,
            "data_kind": index.kind,
            "data_digest": plan.data_digest,
            "training_samples": len(selection.train),
            "start": Path(settings.start).name,
            "epochs": settings.epochs,
            "seed": settings.seed,
        },
    )
    torch.manual_seed(settings.seed)
    return TASKS[kind](card.build().to(device), selection, settings), card


def train(
    plan: Plan, selection: Selection, device: torch.device, out: str | Path | None, resume: bool
) -> Trained:
    task, card = make_task(plan, selection, device)
    # Whatever can be refused is refused before the run folder is made.
    has_weights = resume and out is not None and Run(out).state_file.is_file()
    origin = "" if has_weights else load_start(task.network, card, plan.settings.start)
    loop = Loop(task, card)
    with claim_run(plan, out, resume) as run:
        if (outcome := run.outcome) is None:
            if not has_weights:
                run.write(_seen(plan, selection))
            _introduce(plan, task, run, origin, loop)
            end = loop.train(run, lambda seconds: _estimate(plan, seconds))
            if isinstance(task, ClassTask) and plan.settings.task == "classes":
                card = _calibrated(card, task)
                write_gallery(run.gallery_file, task)
            if distributed.is_writer():
                write_tensors(run.model_file, task.network.state_dict(), card)
            outcome = Outcome(epochs=len(end.history), seconds=end.seconds, metrics=_metrics(end))
            run.write(outcome)
            distributed.barrier()  # the files are whole before anyone reads them
    return Trained(run=str(run.path), model=str(run.model_file), **outcome.model_dump())


def _seen(plan: Plan, selection: Selection) -> Seen:
    start, samples = Path(plan.settings.start), selection.prepared.index.samples
    earlier = Run(start.parent if start.is_file() else start).seen
    return Seen(
        train=sorted({*earlier.train, *(samples[row].hash for row in selection.train)}),
        val=sorted({*earlier.val, *(samples[row].hash for row in selection.val)}),
        groups=sorted({*earlier.groups, *(samples[row].group for row in selection.train)} - {""}),
    )


def _introduce(plan: Plan, task: Task, run: Run, origin: str, loop: Loop) -> None:
    selection, settings = task.selection, plan.settings
    parameters = sum(parameter.numel() for parameter in task.network.parameters())
    log.info(
        f"Training {plan.model} ({parameters:,} parameters) on {selection.prepared.name}: "
        f"{len(selection.train):,} samples, {len(selection.val):,} for validation, "
        f"{settings.epochs} epochs, {loop.stepper.device}, "
        f"{'bfloat16' if loop.stepper.bfloat16 else 'float32'}, into {run.path}. {origin}"
    )
    from_scratch = origin and settings.start == "scratch" and settings.task != "reconstruction"
    if from_scratch and read_preset("models", plan.model).get("pretrained"):
        log.info(f"The paper starts from pre-training: `pcm pretrain {plan.model}`, then --from.")


def _estimate(plan: Plan, seconds: float) -> None:
    log.info(f"The training steps will take about {duration(seconds)}.")
    if seconds > LONG_SECONDS and (small := read_preset("models", plan.model).get("small")):
        log.info(f"`{small}` has the same mechanisms and trains in a small part of that time.")


def _calibrated(card: ModelCard, task: ClassTask) -> ModelCard:
    if not len(val := task.selection.val):
        return card
    logits, labels = task.outputs(val, "Calibrating")[0], task.selection.labels[val]
    calibration = fit_calibration(logits, labels, task.settings.foreign > 0)
    return card.model_copy(update={"calibration": calibration})


def _metrics(end: Position) -> dict[str, Any]:
    """The kept epoch's row. Papers report their best test epoch, so it is given under that name."""
    metrics: dict[str, Any] = dict(end.history[end.kept_epoch - 1], epoch=end.kept_epoch)
    if name := next((name for name in metrics if name.startswith("test_")), None):
        best = int(np.argmax([row[name] for row in end.history]))
        metrics |= {"best_test_epoch": best + 1, f"best_{name}": end.history[best][name]}
    return metrics
