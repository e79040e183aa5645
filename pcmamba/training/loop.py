"""The training loop. Its whole state is saved every so often, and it goes on from there exactly."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pcmamba import distributed
from pcmamba.errors import PcmError
from pcmamba.models.file import layouts, read_tensors, write_tensors
from pcmamba.progress import log, track
from pcmamba.records import Record
from pcmamba.runs import Run
from pcmamba.training.board import Logger
from pcmamba.training.deadline import UNKNOWN_STEPS, Deadline
from pcmamba.training.step import Stepper, learning_rate
from pcmamba.training.tasks import Task
from pcmamba.versioning import parse_record

SAVE_SECONDS = 60  # the most that a kill can cost
EPOCH_SAVE_SECONDS = 2  # the end of an epoch is saved too, unless epochs are shorter than this
SAVING_SHARE = 0.03  # or saving would take more of the time than this
GPU_CHECK_STEPS = 20  # reading the loss waits for the device
TIMED_STEPS = 3


class Position(Record):
    """How far a run has come."""

    step: int = 0
    planned_steps: int | None = None  # of a run with `minutes`
    seconds: float = 0.0
    history: list[dict[str, float]] = []
    best_epoch: int = 0
    best_metric: float | None = None  # the highest validation metric so far


class Loop:
    def __init__(self, task: Task, first: dict[str, Tensor] | None = None) -> None:
        """`first` are weights that the caller needs at the end, after any stop."""
        self.first = first or {}
        self.task, self.network = task, task.network
        self.card = task.card.model_copy(update={"finished": False})
        self.stepper = Stepper(task)
        self.batches = task.batches()
        self.steps = task.settings.epochs * self.batches.steps
        self.deadline: Deadline | None = None
        self.at = Position()
        self.best: dict[str, Tensor] = {}  # the weights of `at.best_epoch`
        self.sums: dict[str, Tensor] = {}  # of this epoch's losses

    def train(self, run: Run, on_estimate: Callable[[float], None], on_epoch: Logger) -> Position:
        """Train to the end, leaving the best epoch's weights in the network."""
        self.run = run
        if run.state_file.is_file():
            self._restore()
        begun, settings = self.at.step, self.task.settings
        check_every = 1 if self.stepper.device.type == "cpu" else GPU_CHECK_STEPS
        untimed = self.stepper.slow_steps
        self.clock = timing = time.monotonic()
        if settings.minutes:
            self.steps = self.at.planned_steps or UNKNOWN_STEPS
            self.deadline = Deadline(60 * settings.minutes - self.at.seconds, self.task)
        self._save(begun)
        between_epochs: float = EPOCH_SAVE_SECONDS
        self.network.train()
        for step in self._steps_from(begun):
            batch = replace(self.batches[step], progress=step / self.steps)
            lr = learning_rate(settings, step, self.steps)
            losses = self.stepper(batch, lr)
            # An epoch that release 0.1 began has fewer sums, and must not get partial ones.
            summed = [name for name in losses if name in self.sums or not self.sums]
            self.sums = {name: self.sums.get(name, 0) + losses[name] for name in summed}
            done = step + 1
            if done == begun + untimed:
                self.sums["loss"].item()
                timing = time.monotonic()
                if self.deadline:
                    self.deadline.start_timing(done)
            elif done == begun + untimed + TIMED_STEPS and not self.deadline:
                self.sums["loss"].item()
                on_estimate((time.monotonic() - timing) / TIMED_STEPS * (self.steps - done))
            ends_epoch = done % self.batches.steps == 0
            if ends_epoch or done % check_every == 0 or done == self.steps:
                self._require_finite(done, self.sums["loss"])
                self._revise_plan(done)
            if ends_epoch or done == self.steps:
                self._end_epoch(done, lr)
                on_epoch(self.at.history[-1])
            interval = between_epochs if ends_epoch else SAVE_SECONDS
            if done == self.steps or time.monotonic() - self.clock > interval:
                self._save(done)
                affordable = (time.monotonic() - self.clock) / SAVING_SHARE
                between_epochs = min(max(EPOCH_SAVE_SECONDS, affordable), SAVE_SECONDS)
        self.network.load_state_dict(self.best)
        self.network.eval()
        return self.at

    def _steps_from(self, begun: int) -> Iterator[int]:
        if not self.deadline:
            yield from track(range(begun, self.steps), "Training", self.steps - begun)
            return
        step = begun
        for percent in track(range(1, 101), "Training", 100):
            while 100 * (step - begun) < percent * (self.steps - begun):
                yield step
                step += 1

    def _revise_plan(self, done: int) -> None:
        """All processes keep to the first one's clock."""
        if self.deadline:
            self.steps = distributed.all_gather(self.deadline.steps(done, self.steps))[0]
            self.at = self.at.model_copy(update={"planned_steps": self.steps})

    def _end_epoch(self, done: int, lr: float) -> None:
        """A deadline may cut the last epoch short."""
        epoch = math.ceil(done / self.batches.steps)
        steps = done - (epoch - 1) * self.batches.steps
        row = {"epoch": epoch} | self._mean_losses(steps) | {"lr": lr}
        distributed.broadcast_buffers(self.network)
        self.network.eval()
        val, test = self.task.splits.val, self.task.splits.test
        val_scores = self.task.scores(val) if len(val) else {}
        test_scores = self.task.scores(test) if len(test) else {}
        self.network.train()
        row |= {f"val_{name}": score for name, score in val_scores.items()}
        row |= {f"test_{name}": score for name, score in test_scores.items()}
        weights = self.network.state_dict()
        self._require_finite(done, torch.tensor(list(row.values())), *weights.values())

        self.at = self.at.model_copy(update={"history": [*self.at.history, row]})
        self._keep_if_best(epoch, self.task.validation_metric(val_scores) if val_scores else None)
        figures = ", ".join(f"{name} {value:.4g}" for name, value in list(row.items())[1:])
        total = "" if self.deadline else f"/{self.task.settings.epochs}"
        log.info(f"Epoch {epoch}{total}: {figures}")

    def _mean_losses(self, steps: int) -> dict[str, float]:
        """Over the epoch's steps and the processes. The sums start again."""
        sums = distributed.all_gather({name: total.item() for name, total in self.sums.items()})
        self.sums = {}
        return {name: sum(each[name] for each in sums) / len(sums) / steps for name in sums[0]}

    def _keep_if_best(self, epoch: int, metric: float | None) -> None:
        """Without validation samples, the last epoch is the best."""
        highest = self.at.best_metric
        if metric is not None and highest is not None:
            if metric < highest - self.task.tolerance(highest):
                return
            metric = max(metric, highest)
        self.best = {name: w.detach().clone() for name, w in self.network.state_dict().items()}
        self.at = self.at.model_copy(update={"best_epoch": epoch, "best_metric": metric})

    def _require_finite(self, done: int, *tensors: Tensor) -> None:
        if not all(flat.isfinite().all() for flat in _joined(tensors)):
            raise PcmError(
                f"{self.run.path}: the loss or a weight is not finite at step {done}. The state of "
                f"step {self.at.step} is kept. Start a run with a smaller lr (--set lr=...)."
            )

    def _save(self, done: int) -> None:
        weights = self.network.state_dict()
        moments = {
            f"{index}.{name}": value
            for index, state in self.stepper.optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        self._require_finite(done, *self.sums.values(), *weights.values(), *moments.values())
        before, self.clock = self.clock, time.monotonic()
        seconds = self.at.seconds + self.clock - before
        self.at = self.at.model_copy(update={"step": done, "seconds": seconds})
        if not distributed.is_writer():
            return
        parts = {"weights": weights, "kept": self.best, "moments": moments, "sums": self.sums}
        parts["first"] = self.first
        tensors = {f"{part}/{name}": t for part, held in parts.items() for name, t in held.items()}
        write_tensors(self.run.state_file, tensors, self.at)  # first: the rest follows from it
        if self.best:
            write_tensors(self.run.model_file, self.best, self.card)
            self.run.write_history(self.at.history)

    def _restore(self) -> None:
        tensors, text = read_tensors(self.run.state_file)
        self.at = parse_record(Position, text, self.run.state_file)

        def part(prefix: str) -> dict[str, Tensor]:
            found = {name: t for name, t in tensors.items() if name.startswith(f"{prefix}/")}
            return {name.partition("/")[2]: t.to(self.stepper.device) for name, t in found.items()}

        weights, self.best, self.sums = part("weights"), part("kept"), part("sums")
        self.first = part("first")
        expected = layouts(self.network.state_dict())
        held = weights, self.best or weights, self.first or weights
        if any(layouts(each) != expected for each in held):
            raise PcmError(f"{self.run.state_file}: damaged, or from another run. Start a new one.")
        self.network.load_state_dict(weights)
        optimizer = self.stepper.optimizer.state_dict()
        for key, value in part("moments").items():
            index, name = key.split(".")
            optimizer["state"].setdefault(int(index), {})[name] = value
        self.stepper.optimizer.load_state_dict(optimizer)
        log.info(f"Resuming at step {self.at.step} of {self.at.planned_steps or self.steps}.")


def _joined(tensors: Sequence[Tensor]) -> list[Tensor]:
    """One tensor for each device and type, as every question to a GPU is a wait."""
    alike = defaultdict(list)
    for tensor in tensors:
        alike[tensor.device, tensor.dtype].append(tensor.flatten())
    return [torch.cat(group) for group in alike.values()]
