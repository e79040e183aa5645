"""A rehearsal of each run: a few timed steps, which show its cost and that it can start."""

import math
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from pcmamba.ablation.jobs import Job, digest
from pcmamba.ablation.schedule import Attempt, blaming
from pcmamba.errors import PcmError, UsageError
from pcmamba.models.file import MODEL_FILE, ModelCard, layouts, write_tensors
from pcmamba.progress import track
from pcmamba.training.data import Batches, Selection, batch_plan, select
from pcmamba.training.few_shot import episode
from pcmamba.training.settings import Settings
from pcmamba.training.start import load_start
from pcmamba.training.step import Stepper
from pcmamba.training.tasks import Task
from pcmamba.training.trainer import make_plan, make_task

TIMED_CALLS = 2
SMALL_BATCH = 4  # on a CPU, where a paper's whole batch can take a minute, this is timed and scaled
QUICK_STEP_SECONDS = 2.0
_NO_EFFECT_ON_PACE = {"seed", "start", "lr", "epochs", "min_steps"}
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Pace:
    """An epoch's steps, and what its parts take in seconds; for few-shot, in all folds together."""

    steps: int
    step: float
    validation: float
    scored_cloud: float

    @property
    def epoch(self) -> float:
        return self.steps * self.step + self.validation


class Stopwatch:
    """Times each kind of run once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.speeds: dict[str, tuple[float, float]] = {}

    def pace(self, job: Job) -> Pace:
        alike = job.settings.model_dump(mode="json", exclude=_NO_EFFECT_ON_PACE)
        selections = _selections(job)
        if (key := digest(alike)) not in self.speeds:
            with blaming(job.label):
                self.speeds[key] = _seconds_a_cloud(job, selections[0], self.device)
        training, scoring = self.speeds[key]
        plans = [batch_plan(len(each.train), job.settings) for each in selections]
        steps = max(steps for _, steps in plans)
        return Pace(
            steps=steps,
            step=training * sum(map(math.prod, plans)) / steps,
            validation=scoring * sum(len(each.val) + len(each.watched) for each in selections),
            scored_cloud=scoring,
        )


def estimate(attempts: Sequence[Attempt], split: str, stopwatch: Stopwatch) -> dict[Job, float]:
    """The seconds that each run still needs, in the order of training."""
    jobs = dict.fromkeys((job for attempt in attempts for job in attempt.jobs), 0.0)
    for attempt in {attempt.variant: attempt for attempt in attempts}.values():
        with blaming(f"Variant {attempt.variant}"):
            _require_weights_fit(attempt)
    waiting = [job for job in jobs if not job.finished]
    for job in track(waiting, "Timing", len(waiting)):
        pace = stopwatch.pace(job)
        jobs[job] = (job.settings.epochs - len(job.run.history)) * pace.epoch
        if job.settings.task in ("classes", "parts"):
            jobs[job] += len(job.prepared.rows(split)) * pace.scored_cloud
    return jobs


def _selections(job: Job) -> list[Selection]:
    settings = job.settings
    if settings.task != "few-shot":
        return [select(job.prepared, settings)]
    folds = product(settings.ways, settings.shots, range(settings.folds))
    return [episode(job.prepared, *fold)[0] for fold in folds]


def _fresh(job: Job, settings: Settings, device: torch.device = _CPU) -> tuple[Task, ModelCard]:
    selection = _selections(job)[0]
    return make_task(make_plan(job.model, job.preset, settings, selection), selection, device)


def _require_weights_fit(attempt: Attempt) -> None:
    """Hand weights down the variant's runs as training will, with fresh ones standing in."""
    if not attempt.jobs:
        return
    first, last = attempt.jobs[0], attempt.jobs[-1]
    task, card = _fresh(first, first.settings)
    load_start(task.network, card, first.settings.start)
    if attempt.pretraining:
        with TemporaryDirectory() as folder:
            write_tensors(Path(folder, MODEL_FILE), task.network.state_dict(), card)
            later = {"model": attempt.settings.model, "task": "classes", "classes": ["any"]}
            card = card.model_copy(update=later)
            try:
                load_start(card.build(), card, folder)
            except PcmError:
                raise UsageError(
                    "the pre-trained weights would not fit the model. Change its size with "
                    "--set, which reaches both."
                ) from None
    if attempt.inference != attempt.settings.model:
        card = _fresh(last, last.settings)[1]
        both = card, card.model_copy(update={"model": attempt.inference})
        trained, scored = (layouts(each.build().state_dict()) for each in both)
        if trained != scored:
            raise UsageError("`infer` changes the shape of the weights. Move that to `set`.")


def _seconds_a_cloud(job: Job, selection: Selection, device: torch.device) -> tuple[float, float]:
    whole = batch_plan(len(selection.train), job.settings)[0]
    plain = job.settings.model_copy(update={"foreign": 0.0, "compile": False})
    task = _fresh(job, plain, device)[0]
    stepper = Stepper(task)

    def step_seconds(size: int) -> float:
        batches = Batches(selection, plain.model_copy(update={"batch_size": size}), device)
        return _timed(lambda: stepper(batches[0], 0.0)["loss"].item()) / size

    size = min(whole, SMALL_BATCH) if device.type == "cpu" else whole
    training = step_seconds(size)
    # A step has fixed costs, so the larger the timed batch, the truer the scaling.
    if (larger := min(whole, int(QUICK_STEP_SECONDS / training))) > size:
        training = step_seconds(size := larger)
    task.network.eval()
    scoring = _timed(lambda: task.scores(selection.train[:size])) / size
    return training * (1 + job.settings.foreign), scoring


def _timed(work: Callable[[], object]) -> float:
    """The quickest call, since the first may compile kernels."""
    return min(timeit.repeat(work, number=1, repeat=TIMED_CALLS))
