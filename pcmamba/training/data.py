"""The samples that a run uses, and its batches."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pcmamba import distributed, ops
from pcmamba.datasets.augment import augment, random_subset
from pcmamba.datasets.prepared import UNLABELLED, PreparedSet
from pcmamba.errors import PcmError
from pcmamba.training.settings import Settings


@dataclass(frozen=True)
class Selection:
    """Rows of a prepared set. Only `val` may choose anything; `watched` is only reported."""

    prepared: PreparedSet
    classes: list[str]
    labels: np.ndarray  # into `classes`, for every row of the set
    train: np.ndarray
    val: np.ndarray
    watched: np.ndarray

    @property
    def principal(self) -> bool:
        return self.prepared.index.handling.frame == "principal"

    def clouds(self, rows: np.ndarray, points: int) -> Tensor:
        return torch.from_numpy(self.prepared.points[rows, :points])


def select(prepared: PreparedSet, settings: Settings) -> Selection:
    labels, none = prepared.labels, np.empty(0, np.int64)
    if settings.protocol == "paper":
        train, val, watched = prepared.rows("train", "val"), none, prepared.rows("test")
    else:
        train, val, watched = prepared.rows("train"), prepared.rows("val"), none
    if settings.task == "reconstruction":
        watched = none
    elif (labels[train] == UNLABELLED).any():
        raise PcmError(f"{prepared.path}: has no labels. It can serve `pcm pretrain`.")
    elif settings.task == "parts" and prepared.parts is None:
        raise PcmError(f"{prepared.path}: has no part labels. Use another --data or --preset.")
    elif settings.task == "classes" and len(set(labels[train])) < 2:
        raise PcmError(f"{prepared.path}: a classifier needs training samples of two classes.")
    if settings.samples:
        shuffled = np.random.default_rng(settings.seed).permutation(train)
        kept = [
            shuffled[labels[shuffled] == c][: settings.samples] for c in np.unique(labels[train])
        ]
        train = np.sort(np.concatenate(kept))
    return Selection(prepared, prepared.index.classes, labels, train, val, watched)


@dataclass(frozen=True)
class Batch:
    points: Tensor  # (batch, n, 3), augmented
    labels: Tensor  # (batch,)
    parts: Tensor | None  # (batch, n)
    share: float  # this process's weight in the mean over processes


class Batches:
    """Any step's batch, as a function of the seed and the step alone, so a run resumes exactly."""

    def __init__(self, selection: Selection, settings: Settings, device: torch.device) -> None:
        self.selection, self.settings, self.device = selection, settings, device
        self.size, self.steps = batch_plan(len(selection.train), settings)
        if self.size < 2 * distributed.world_size():
            raise PcmError(
                f"{selection.prepared.path}: a batch holds {self.size} training samples, and "
                "each device needs 2. Add samples, raise batch_size or use fewer devices."
            )
        pool = max(settings.points, settings.pool)
        prepared = selection.prepared
        parts = prepared.parts if settings.task == "parts" else None
        self.stored = [prepared.points[:, :pool], selection.labels]
        self.stored += [] if parts is None else [parts[:, :pool]]
        self.resident: list[Tensor] = []
        fits = (
            device.type == "cuda" and self.stored[0].nbytes < torch.cuda.mem_get_info(device)[0] / 4
        )
        if fits:
            self.resident = [torch.tensor(array, device=device) for array in self.stored]
        self.epoch = -1

    def _rows(self, epoch: int) -> Tensor:
        """(steps, batch size) rows. With `balance`, every class is drawn equally often."""
        rng = np.random.default_rng([self.settings.seed, epoch])
        train, labels = self.selection.train, self.selection.labels[self.selection.train]
        groups = (
            [train[labels == c] for c in np.unique(labels)] if self.settings.balance else [train]
        )
        each = -(-self.steps * self.size // len(groups))
        drawn = np.concatenate([np.resize(rng.permutation(group), each) for group in groups])
        rows = torch.from_numpy(rng.permutation(drawn)[: self.steps * self.size])
        return rows.view(self.steps, -1).to(self.device if self.resident else "cpu")

    def __getitem__(self, step: int) -> Batch:
        """Also seeds the rest of the step: augmentation, dropout and masks."""
        seeds = np.random.SeedSequence([self.settings.seed, step, distributed.rank(), 1])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        epoch, place = divmod(step, self.steps)
        if epoch != self.epoch:
            self.epoch, self.rows = epoch, self._rows(epoch)
        rows = self.rows[place, distributed.rank() :: distributed.world_size()]
        points, labels, *parts = [array[rows] for array in self.resident] or [
            torch.from_numpy(array[rows.numpy()]).to(self.device) for array in self.stored
        ]
        chosen = random_subset(len(points), points.shape[1], self.settings.points, self.device)
        points = augment(
            ops.gather(points, chosen), self.settings.augment, self.selection.principal
        )
        part_labels = parts[0].gather(1, chosen).long() if parts else None
        return Batch(points, labels, part_labels, len(rows) * distributed.world_size() / self.size)


def batch_plan(samples: int, settings: Settings) -> tuple[int, int]:
    """The batch size and the steps in an epoch. A last partial batch is dropped."""
    size = min(settings.batch_size, samples)
    return size, max(samples // max(size, 1), settings.min_steps)
