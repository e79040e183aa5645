"""A rehearsal of each run: a few timed steps show that it can start, and what it will cost."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pydantic import PositiveInt

from pcmamba.ablation.plan import Trial, blaming
from pcmamba.ablation.runs import PlannedRun, Runs, claimed, digest
from pcmamba.ablation.study import Study
from pcmamba.datasets.foreign import foreign_clouds
from pcmamba.errors import PcmError, UsageError
from pcmamba.models.file import MODEL_FILE, layouts, write_tensors
from pcmamba.ops.process import training_process
from pcmamba.progress import duration, log, quietly, track
from pcmamba.records import Record
from pcmamba.storage import write_text
from pcmamba.training.batches import batch_plan, foreign_count
from pcmamba.training.settings import MOST_REPEATS
from pcmamba.training.start import load_start
from pcmamba.training.step import Stepper
from pcmamba.training.tasks import Task, make_task
from pcmamba.versioning import dump_record, read_record

REHEARSAL_SHARE, LONGEST_REHEARSAL = 0.04, 30  # of --minutes, and in seconds
SCORED_CLOUDS, FOREIGN_OBJECTS = 128, 16  # that are timed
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
    setup: float  # once in a run: making its foreign objects

    @property
    def epoch(self) -> float:
        return self.steps * self.step + self.validation


class Stopwatch:
    """Times each kind of run once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.speeds: dict[str, tuple[float, float, float]] = {}

    def pace(self, run: PlannedRun, seconds: float = 0) -> Pace:
        """The more `seconds` it may take, the truer it is."""
        settings = run.job.settings
        key = digest(settings.model_dump(mode="json", exclude=_NO_EFFECT_ON_PACE))
        if key not in self.speeds:
            with blaming(run.label):
                self.speeds[key] = _seconds_a_cloud(run, self.device, seconds)
        training, scoring, foreign = self.speeds[key]
        plans = [batch_plan(len(splits.train), settings) for splits in run.splits]
        steps = max(steps for _, steps in plans)
        return Pace(
            steps=steps,
            step=training * sum(map(math.prod, plans)) / steps,
            validation=scoring * sum(len(splits.val) + len(splits.test) for splits in run.splits),
            scored_cloud=scoring,
            setup=foreign * sum(foreign_count(len(s.train), settings) for s in run.splits),
        )

    def estimates(self, trials: Sequence[Trial], split: str) -> dict[PlannedRun, float]:
        """The seconds that each run still needs, in the order of training."""
        for trial in {trial.variant: trial for trial in trials}.values():
            with blaming(f"Variant {trial.variant}"):
                _require_weights_fit(trial)
        seconds = {run: 0.0 for trial in trials for run in trial.runs}
        scored = {trial.training for trial in trials if not trial.job.folds}
        waiting = [run for run in seconds if not run.finished]
        for run in track(waiting, "Timing", len(waiting)):
            pace = self.pace(run)
            seconds[run] = (run.job.settings.epochs - len(run.folder.history)) * pace.epoch
            if run in scored:
                samples = sum(sample.split == split for sample in run.job.prepared.index.samples)
                seconds[run] += samples * pace.scored_cloud
        return seconds


class Budget(Record):
    """For `--minutes`: as many steps as fit."""

    epochs: PositiveInt
    min_steps: PositiveInt  # lengthens the epochs, to use what whole ones leave over


class Budgets:
    """Timings vary, so the first is kept in `folder`: the same command then finds its runs."""

    def __init__(self, minutes: float, folder: Path, runs: Runs, stopwatch: Stopwatch) -> None:
        self.seconds, self.folder, self.runs, self.stopwatch = 60 * minutes, folder, runs, stopwatch
        self.fresh: dict[Path, Budget] = {}

    def fitted(self, study: Study, trials: Sequence[Trial]) -> Study:
        """`study`, with the epochs of each variant among `trials`."""
        variants, chosen = dict(study.variants), {trial.variant: trial for trial in trials}
        for name, trial in track(chosen.items(), "Fitting epochs", len(chosen)):
            changes = variants[name].set | self._budget(trial).model_dump()
            variants[name] = variants[name].model_copy(update={"set": changes})
        return study.model_copy(update={"variants": variants})

    def save(self) -> bool:
        """False if another command has stored its own meanwhile. Those then hold."""
        with claimed(self.folder, wait=True):
            taken = {file for file in self.fresh if file.is_file()}
            for file in self.fresh.keys() - taken:
                write_text(file, dump_record(self.fresh[file]))
        return not taken

    def _budget(self, trial: Trial) -> Budget:
        if trial.training is None:
            raise UsageError("--minutes: this study scores frozen encoders. Use --set epochs=N.")
        key = digest(self.seconds, self.runs.key(trial.job, frozenset({"seed", "start", "epochs"})))
        if (file := self.folder / f"{key}.json").is_file():
            return read_record(Budget, file)
        if file not in self.fresh:
            rehearsal = min(REHEARSAL_SHARE * self.seconds, LONGEST_REHEARSAL)
            pace = self.stopwatch.pace(trial.training, rehearsal)
            seconds = self.seconds - pace.setup
            if pace.epoch > seconds:
                taken = duration(pace.epoch)
                log.warning(f"{trial.variant}: its one epoch takes {taken}, more than --minutes.")
            epochs = min(max(int(seconds / pace.epoch), 1), MOST_REPEATS)
            steps = round((seconds / epochs - pace.validation) / pace.step)
            self.fresh[file] = Budget(epochs=epochs, min_steps=max(steps, pace.steps))
        return self.fresh[file]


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


def _seconds_a_cloud(
    run: PlannedRun, device: torch.device, seconds: float
) -> tuple[float, float, float]:
    """In training, in scoring, and to make a foreign one."""
    train, settings = run.splits[0].train, run.job.settings
    whole = batch_plan(len(train), settings)[0]

    def timed(size: int, seconds: float) -> tuple[Task, float]:
        task = _fresh_task(run, device, batch_size=size, foreign=0.0, compile=False)
        stepper, batches = Stepper(task), task.batches()
        losses = (stepper(batches[step], 0.0)["loss"] for step in count())
        for _ in range(stepper.slow_steps - 1):
            next(losses)
        return task, _usual_seconds(lambda: next(losses).item(), seconds) / size

    with training_process(), quietly():
        size = min(whole, SMALL_BATCH) if device.type == "cpu" else whole
        task, training = timed(size, 0)
        # A step has fixed costs, so the larger the timed batch, the truer the scaling.
        larger = min(whole, int(max(QUICK_STEP_SECONDS, seconds / 2) / training))
        if larger > size or seconds:
            size = max(size, larger)
            task, training = timed(size, seconds)
        task.network.eval()
        scored = train[: SCORED_CLOUDS if seconds else size]
        scoring = _usual_seconds(lambda: task.scores(scored), 0) / len(scored)
        foreign = 0.0
        if settings.foreign:
            making = partial(foreign_clouds, FOREIGN_OBJECTS, task.card.handling)
            foreign = _usual_seconds(making, 0) / FOREIGN_OBJECTS
    return training * (1 + settings.foreign), scoring, foreign


def _usual_seconds(work: Callable[[], object], seconds: float) -> float:
    """The mean of the calls that fill `seconds`, after a first one, which may compile kernels."""
    work()
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < seconds:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls
