"""A rehearsal of each run: a few timed steps show that it can start, and what it will cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from pcmamba.ablation.plan import Trial, blaming
from pcmamba.ablation.runs import PlannedRun, digest
from pcmamba.errors import PcmError, UsageError
from pcmamba.models.file import MODEL_FILE, layouts, write_tensors
from pcmamba.ops.process import training_process
from pcmamba.progress import quietly, track
from pcmamba.training.batches import batch_plan
from pcmamba.training.deadline import usual_seconds
from pcmamba.training.start import load_start
from pcmamba.training.step import Stepper
from pcmamba.training.tasks import Task, make_task

SMALL_BATCH = 4  # on a CPU, where a paper's whole batch can take a minute, this is timed and scaled
QUICK_STEP_SECONDS = 2.0
_NO_EFFECT_ON_PACE = {"seed", "start", "lr", "epochs", "minutes", "min_steps"}
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Pace:
    """In seconds; for few-shot, of all folds together."""

    epoch: float  # with its validation
    scored_cloud: float


class Stopwatch:
    """Times each kind of run once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.speeds: dict[str, tuple[float, float]] = {}

    def pace(self, run: PlannedRun) -> Pace:
        settings = run.job.settings
        key = digest(settings.model_dump(mode="json", exclude=_NO_EFFECT_ON_PACE))
        if key not in self.speeds:
            with blaming(run.label):
                self.speeds[key] = _seconds_a_cloud(run, self.device)
        training, scoring = self.speeds[key]
        trained = sum(math.prod(batch_plan(len(each.train), settings)) for each in run.splits)
        validated = sum(len(each.val) + len(each.test) for each in run.splits)
        return Pace(epoch=training * trained + scoring * validated, scored_cloud=scoring)

    def estimates(self, trials: Sequence[Trial], split: str) -> dict[PlannedRun, float]:
        """The seconds that each run still needs, in the order of training."""
        for trial in {trial.variant: trial for trial in trials}.values():
            with blaming(f"Variant {trial.variant}"):
                _require_weights_fit(trial)
        seconds = {run: 0.0 for trial in trials for run in trial.runs}
        scored = {trial.training for trial in trials if not trial.job.folds}
        waiting = [run for run in seconds if not run.finished]
        for run in track(waiting, "Timing", len(waiting)):
            pace, settings = self.pace(run), run.job.settings
            whole = 60 * settings.minutes if settings.minutes else settings.epochs * pace.epoch
            seconds[run] = max(whole - len(run.folder.history) * pace.epoch, 0)
            if run in scored:
                samples = sum(sample.split == split for sample in run.job.prepared.index.samples)
                seconds[run] += samples * pace.scored_cloud
        return seconds


def _fresh_task(run: PlannedRun, device: torch.device = _CPU, **changes: object) -> Task:
    job = replace(run.job, settings=run.job.settings.model_copy(update=changes))
    return make_task(job, run.splits[0], device)


def _require_weights_fit(trial: Trial) -> None:
    """Hand weights down the variant's runs as training will, with fresh ones standing in."""
    if not trial.runs:
        return
    first, last = trial.runs[0], trial.runs[-1]
    task = _fresh_task(first)
    load_start(task.network, task.card, first.job.settings.start)
    if trial.pretraining:
        later = {"model": trial.job.settings.model, "task": "classes", "classes": ["any"]}
        card = task.card.model_copy(update=later)
        with TemporaryDirectory() as folder:
            write_tensors(Path(folder, MODEL_FILE), task.network.state_dict(), task.card)
            try:
                load_start(card.build(), card, folder)
            except PcmError:
                raise UsageError(
                    "the pre-trained weights would not fit the model. Change its size with "
                    "--set, which reaches both."
                ) from None
    if trial.inference != trial.job.settings.model:
        trained, scored = _fresh_task(last), _fresh_task(last, model=trial.inference)
        if layouts(trained.network.state_dict()) != layouts(scored.network.state_dict()):
            raise UsageError("`infer` changes the shape of the weights. Move that to `set`.")


def _seconds_a_cloud(run: PlannedRun, device: torch.device) -> tuple[float, float]:
    """In training, and in scoring."""
    train, settings = run.splits[0].train, run.job.settings
    whole = batch_plan(len(train), settings)[0]

    def timed(size: int) -> tuple[Task, float]:
        task = _fresh_task(run, device, batch_size=size, foreign=0.0, compile=False)
        stepper, batches = Stepper(task), task.batches()
        losses = (stepper(batches[step], 0.0)["loss"] for step in count())
        for _ in range(stepper.slow_steps - 1):
            next(losses)
        return task, usual_seconds(lambda: next(losses).item()) / size

    with training_process(), quietly():
        size = min(whole, SMALL_BATCH) if device.type == "cpu" else whole
        task, training = timed(size)
        # A step has fixed costs, so the larger the timed batch, the truer the scaling.
        if (larger := min(whole, int(QUICK_STEP_SECONDS / training))) > size:
            size = larger
            task, training = timed(size)
        task.network.eval()
        scoring = usual_seconds(lambda: task.scores(train[:size])) / size
    return training * (1 + settings.foreign), scoring
