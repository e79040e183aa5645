"""The training loop. Its whole state is saved every so often, and it goes on from there exactly."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from pcmamba import distributed
from pcmamba.errors import PcmError
from pcmamba.models.file import ModelCard, layouts, read_tensors, write_tensors
from pcmamba.progress import log, track
from pcmamba.records import Record
from pcmamba.runs import Run
from pcmamba.training.data import Batches
from pcmamba.training.step import Stepper, learning_rate
from pcmamba.training.tasks import Task
from pcmamba.versioning import parse_record

SAVE_SECONDS = 60  # the most that a kill can cost
EPOCH_SAVE_SECONDS = 2  # the end of an epoch is saved too, unless epochs are shorter than this
GPU_CHECK_STEPS = 20  # reading the loss waits for the device
TIMED_STEPS = 3


class Position(Record):
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = []
    kept_epoch: int = 0
    merit: float | None = None  # the highest so far


class Loop:
    def __init__(self, task: Task, card: ModelCard) -> None:
        self.task, self.network = task, task.network
        self.card = card.model_copy(update={"finished": False})
        self.stepper = Stepper(task)
        self.batches = Batches(task.selection, task.settings, self.stepper.device)
        self.steps = task.settings.epochs * self.batches.steps
        self.at = Position()
        self.kept: dict[str, Tensor] = {}  # the weights of `at.kept_epoch`
        self.sums: dict[str, Tensor] = {}  # of this epoch's losses

    def train(self, run: Run, on_estimate: Callable[[float], None]) -> Position:
        """Train to the end, leaving the kept epoch's weights in the network."""
        self.run = run
        if run.state_file.is_file():
            self._restore()
        first, settings = self.at.step, self.task.settings
        check_every = 1 if self.stepper.device.type == "cpu" else GPU_CHECK_STEPS
        self.clock = timing = time.monotonic()
        self._save(first)
        self.network.train()
        for step in track(range(first, self.steps), "Training", self.steps - first):
            losses = self.stepper(self.batches[step], learning_rate(settings, step, self.steps))
            self.sums = {name: self.sums.get(name, 0) + loss for name, loss in losses.items()}
            done = step + 1
            ends_epoch = done % self.batches.steps == 0
            if done == first + 1:  # the first step compiles kernels
                timing = time.monotonic()
            elif done == first + 1 + TIMED_STEPS:
                self.sums["loss"].item()
                on_estimate((time.monotonic() - timing) / TIMED_STEPS * (self.steps - done))
            if ends_epoch or done % check_every == 0:
                self._require_finite(done, self.sums["loss"])
            if ends_epoch:
                self._end_epoch(done)
            interval = EPOCH_SAVE_SECONDS if ends_epoch else SAVE_SECONDS
            if done == self.steps or time.monotonic() - self.clock > interval:
                self._save(done)
        self.network.load_state_dict(self.kept)
        self.network.eval()
        return self.at

    def _end_epoch(self, done: int) -> None:
        epoch, selection = done // self.batches.steps, self.task.selection
        sums = distributed.all_gather({name: total.item() for name, total in self.sums.items()})
        row = {"epoch": epoch} | {
            name: sum(each[name] for each in sums) / len(sums) / self.batches.steps
            for name in self.sums
        }
        self.sums, merit = {}, None
        distributed.broadcast_buffers(self.network)
        self.network.eval()
        if len(selection.val):
            scores = self.task.scores(selection.val)
            row |= {f"val_{name}": score for name, score in scores.items()}
            merit = self.task.merit(scores)
        if len(selection.watched):
            row |= {f"test_{name}": s for name, s in self.task.scores(selection.watched).items()}
        self.network.train()
        self._require_finite(
            done, torch.tensor(list(row.values())), *self.network.state_dict().values()
        )

        self.at = self.at.model_copy(update={"history": [*self.at.history, row]})
        best = self.at.merit
        if merit is None or best is None or merit >= best - self.task.noise(best):
            self.kept = {name: w.detach().clone() for name, w in self.network.state_dict().items()}
            best = max((each for each in (merit, best) if each is not None), default=None)
            self.at = self.at.model_copy(update={"kept_epoch": epoch, "merit": best})
        figures = ", ".join(f"{name} {value:.4g}" for name, value in list(row.items())[1:])
        log.info(f"Epoch {epoch}/{self.task.settings.epochs}: {figures}")

    def _require_finite(self, done: int, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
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
        parts = {"weights": weights, "kept": self.kept, "moments": moments, "sums": self.sums}
        tensors = {f"{part}/{name}": t for part, held in parts.items() for name, t in held.items()}
        if self.kept:
            write_tensors(self.run.model_file, self.kept, self.card)
            self.run.write_history(self.at.history)
        write_tensors(self.run.state_file, tensors, self.at)

    def _restore(self) -> None:
        tensors, text = read_tensors(self.run.state_file)
        self.at = parse_record(Position, text, self.run.state_file)

        def part(prefix: str) -> dict[str, Tensor]:
            found = {name: t for name, t in tensors.items() if name.startswith(f"{prefix}/")}
            return {name.partition("/")[2]: t.to(self.stepper.device) for name, t in found.items()}

        weights, self.kept, self.sums = part("weights"), part("kept"), part("sums")
        expected = layouts(self.network.state_dict())
        if any(layouts(each) != expected for each in (weights, self.kept or weights)):
            raise PcmError(f"{self.run.state_file}: damaged, or from another run. Start a new one.")
        self.network.load_state_dict(weights)
        optimizer = self.stepper.optimizer.state_dict()
        for key, value in part("moments").items():
            index, name = key.split(".")
            optimizer["state"].setdefault(int(index), {})[name] = value
        self.stepper.optimizer.load_state_dict(optimizer)
        log.info(f"Resuming at step {self.at.step} of {self.steps}.")
