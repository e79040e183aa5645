"""Training batches: where their samples come from, and all that is done to them before the loss."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba import distributed, ops
from pcmamba.datasets.augment import augment, random_subset, rsmix, thinned_rows
from pcmamba.datasets.foreign import foreign_clouds
from pcmamba.errors import PcmError
from pcmamba.evaluation.subset import Subset
from pcmamba.isolation import mixed_seed, seed_torch
from pcmamba.models.file import ModelCard
from pcmamba.registry import registered
from pcmamba.training.settings import Settings

FEWEST_FOREIGN, MOST_FOREIGN = 200, 5000  # different objects in a run


@dataclass(frozen=True)
class Batch:
    points: Tensor  # (samples + foreign objects, n, channels); the foreign objects come last
    labels: Tensor  # (samples,)
    parts: Tensor | None = None  # (samples + foreign objects, n)
    mixed_labels: Tensor | None = None  # (samples, classes), after RSMix
    share: float = 1.0  # this process's weight in the mean over processes
    progress: float | Tensor = 0.0  # from 0 to 1 over the training


class Source(Protocol):
    """Where a run's samples come from. `SetSource` reads them from a prepared set."""

    samples: int  # that make an epoch

    def foreign(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Real objects of no class, and their points' labels, if it has any."""

    def draw(self, step: int, places: slice) -> Batch:
        """These places of the step's batch, not yet augmented, with `settings.points` or more.

        It must depend on the seed and the step alone.
        """


def batch_plan(samples: int, settings: Settings) -> tuple[int, int]:
    """The batch size and the steps in an epoch. A last partial batch is dropped."""
    size = min(settings.batch_size, samples)
    return size, max(samples // size, settings.min_steps)


def foreign_count(samples: int, settings: Settings) -> int:
    """How many different objects are made up for a run."""
    wanted = samples * settings.foreign
    return int(np.clip(wanted, FEWEST_FOREIGN, MOST_FOREIGN)) if wanted else 0


class SetSource:
    def __init__(self, train: Subset, settings: Settings, device: torch.device) -> None:
        self.train, self.settings, self.device = train, settings, device
        self.samples = len(train)
        self.size, self.steps = batch_plan(self.samples, settings)
        prepared, pool = train.prepared, max(settings.points, settings.pool)
        labels = np.zeros(len(prepared.points), np.int64)
        labels[train.rows] = train.labels
        self.pool, self.labels = pool, labels
        self.has_parts = prepared.parts is not None and bool(
            settings.task == "parts" or prepared.index.point_labels
        )
        self.on_device: list[Tensor] = []
        size = len(prepared.points) * pool * settings.model.channels * 4
        if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 4:
            self.on_device = [torch.tensor(a, device=device) for a in self._arrays(slice(None))]
        self.epoch = -1

    def draw(self, step: int, places: slice) -> Batch:
        epoch, place = divmod(step, self.steps)
        if epoch != self.epoch:
            self.epoch, self.rows = epoch, self._rows(epoch)
        rows = self.rows[place, places]
        if self.on_device:
            return Batch(*(array[rows] for array in self.on_device))  # type: ignore[arg-type]
        taken = (torch.from_numpy(array).to(self.device) for array in self._arrays(rows.numpy()))
        return Batch(*taken)  # type: ignore[arg-type]

    def _arrays(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        prepared = self.train.prepared
        arrays = [prepared.clouds(rows, self.pool, self.settings.model.inputs), self.labels[rows]]
        if self.has_parts and prepared.parts is not None:
            arrays.append(prepared.parts[rows, : self.pool])
        return arrays

    def foreign(self) -> tuple[np.ndarray, np.ndarray] | None:
        prepared, points = self.train.prepared, self.settings.points
        rows = prepared.foreign_rows("train")
        if prepared.parts is None or not len(rows):
            return None
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_FOREIGN])
        return prepared.points[rows, :points], prepared.parts[rows, :points]

    def _rows(self, epoch: int) -> Tensor:
        """(steps, batch size). With `balance`, every class is drawn equally often."""
        rng = np.random.default_rng([self.settings.seed, epoch])
        rows, labels, wanted = self.train.rows, self.train.labels, self.steps * self.size
        groups = [rows]
        if self.settings.balance:
            groups = [rows[labels == label] for label in np.unique(labels)]
        each = math.ceil(wanted / len(groups))
        drawn = np.concatenate([np.resize(rng.permutation(group), each) for group in groups])
        order = torch.from_numpy(rng.permutation(drawn)[:wanted]).view(self.steps, self.size)
        return order.to(self.device) if self.on_device else order


class Batches:
    """Any step's batch, as a function of the seed and the step alone, so a run resumes exactly."""

    def __init__(
        self, source: Source, settings: Settings, card: ModelCard, device: torch.device
    ) -> None:
        self.source, self.settings, self.card, self.device = source, settings, card, device
        self.principal = card.handling.frame == "principal"
        self.size, self.steps = batch_plan(source.samples, settings)
        if self.size < 2 * distributed.world_size():
            raise PcmError(
                f"{settings.data}: a batch holds {self.size} training samples, and each device "
                "needs 2. Add samples, raise batch_size or use fewer devices."
            )

    def __getitem__(self, step: int) -> Batch:
        """Also seeds the rest of the step: dropout and masks."""
        rank, processes = distributed.rank(), distributed.world_size()
        seed_torch(mixed_seed(self.settings.seed, step, rank, 1), self.device)
        batch = self._augmented(self.source.draw(step, slice(rank, None, processes)))
        if self.settings.graft:
            batch = self._mixed(batch)
        if self.settings.foreign:
            batch = self._with_foreign(batch, self._foreign_count(step, len(batch.labels)))
        return replace(batch, share=len(batch.labels) * processes / self.size)

    def _augmented(self, batch: Batch) -> Batch:
        samples, pool, _ = batch.points.shape
        chosen = random_subset(samples, pool, self.settings.points, self.device)
        points, inputs = ops.gather(batch.points, chosen), self.card.model.inputs
        points = augment(points, self.settings.augment, self.principal, inputs)
        for name in self.settings.augment.extra:
            shape, points = points.shape, registered("augmentation", name)(points)
            if getattr(points, "shape", None) != shape:
                raise PcmError(f"The augmentation '{name}' must give clouds of {tuple(shape)}.")
        if self.settings.thin:
            kept = thinned_rows(samples, self.settings.points, self.settings.thin, self.device)
            points, chosen = ops.gather(points, kept), chosen.gather(1, kept)
        parts = None if batch.parts is None else batch.parts.gather(1, chosen).long()
        return replace(batch, points=points, parts=parts)

    def _mixed(self, batch: Batch) -> Batch:
        points, replaced = rsmix(batch.points, self.settings.graft)
        own = F.one_hot(batch.labels, len(self.card.classes)).float()
        mixed_labels = own.lerp(own.roll(1, 0), replaced[:, None])
        return replace(batch, points=points, parts=None, mixed_labels=mixed_labels)

    def _foreign_count(self, step: int, samples: int) -> int:
        """Fractions carry over from step to step, so the share holds for a batch of any size."""
        each_step = self.settings.foreign * samples
        phase = distributed.rank() / distributed.world_size()  # processes take turns
        return math.floor((step + 1) * each_step + phase) - math.floor(step * each_step + phase)

    def _with_foreign(self, batch: Batch, count: int) -> Batch:
        clouds, labels = self._foreign  # all processes make them together, at the first step
        if not count:
            return batch
        chosen = torch.randint(len(clouds), (count,), device=self.device)
        objects = self._augmented(Batch(clouds[chosen], chosen, labels[chosen]))
        assert objects.parts is not None
        parts = None if batch.parts is None else torch.cat((batch.parts, objects.parts))
        return replace(batch, points=torch.cat((batch.points, objects.points)), parts=parts)

    @cached_property
    def _foreign(self) -> tuple[Tensor, Tensor]:
        count = foreign_count(self.source.samples, self.settings)
        own = range(distributed.rank(), count, distributed.world_size())
        made = distributed.all_gather(foreign_clouds(own, self.card.handling))
        clouds, labels = (np.concatenate(each) for each in zip(*made))
        if real := self.source.foreign():
            clouds, labels = np.concatenate((clouds, real[0])), np.concatenate((labels, real[1]))
        return torch.from_numpy(clouds).to(self.device), torch.from_numpy(labels).to(self.device)
