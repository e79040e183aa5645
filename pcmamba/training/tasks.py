"""What differs between training for classes, for parts and for reconstruction."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba.datasets.augment import TURNS, augment, rsmix
from pcmamba.datasets.foreign import foreign_clouds
from pcmamba.evaluation import metrics
from pcmamba.evaluation.predict import Arrays, class_scores, device_of, over_batches, part_scores
from pcmamba.models.reconstruction import branch_weights
from pcmamba.training.data import Batch, Selection
from pcmamba.training.settings import Settings

EVALUATION_BATCH = 16


def evaluation_batch(principal: bool) -> int:
    """Clouds at a time. One along its principal axes takes a pass in each of its frames."""
    return EVALUATION_BATCH // (len(TURNS) if principal else 1)


class Task:
    def __init__(self, network: Any, selection: Selection, settings: Settings) -> None:
        self.network, self.selection, self.settings = network, selection, settings

    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """`loss`, which is minimised, and any others to log. `forward` wraps the network."""
        raise NotImplementedError

    def scores(self, rows: np.ndarray) -> dict[str, float]:
        raise NotImplementedError

    def merit(self, scores: dict[str, float]) -> float:
        """On validation data, it decides which epoch is kept."""
        raise NotImplementedError

    def noise(self, merit: float) -> float:
        """A later epoch, which has settled further, may fall this far short and still be kept."""
        return 0.0

    def _clouds(self, rows: np.ndarray) -> Tensor:
        return self.selection.clouds(rows, self.settings.points)


class ClassTask(Task):
    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        points, known, smoothing = batch.points, len(batch.labels), self.settings.smoothing
        targets = batch.labels
        if self.settings.graft:
            points, replaced = rsmix(points, self.settings.graft)
            own = F.one_hot(targets, len(self.selection.classes)).float()
            targets = own.lerp(own.roll(1, 0), replaced[:, None])
        if count := round(self.settings.foreign * known):
            chosen = torch.randint(len(self.foreign), (count,), device=points.device)
            others = augment(self.foreign[chosen], self.settings.augment, self.selection.principal)
            points = torch.cat((points, others))
        logits = forward(points).float()
        loss = F.cross_entropy(logits[:known], targets, label_smoothing=smoothing)
        if count:  # as if there were one more class, "none of these", whose logit is always 0
            energy = logits.logsumexp(1)
            loss = (
                loss
                + (F.softplus(-energy[:known]).sum() + F.softplus(energy[known:]).sum()) / known
            )
        penalty = self.network.backbone.penalty
        return {"loss": loss if penalty is None else loss + penalty}

    @cached_property
    def foreign(self) -> Tensor:
        count = int(np.clip(len(self.selection.train) * self.settings.foreign, 200, 5000))
        clouds = foreign_clouds(count, self.selection.prepared.index.handling)
        return torch.from_numpy(clouds[:, : self.settings.points]).to(device_of(self.network))

    def outputs(self, rows: np.ndarray, description: str = "Validating") -> Arrays:
        """Logits and features."""
        work = partial(class_scores, self.network, principal=self.selection.principal)
        size = evaluation_batch(self.selection.principal)
        return over_batches(lambda some: work(self._clouds(some)), rows, size, description)

    def scores(self, rows: np.ndarray) -> dict[str, float]:
        predicted = self.outputs(rows)[0].mean(1).argmax(1)
        return metrics.accuracies(self.selection.labels[rows], predicted)

    def merit(self, scores: dict[str, float]) -> float:
        return scores["mean_class_accuracy" if self.settings.balance else "overall_accuracy"]

    def noise(self, merit: float) -> float:
        return (merit * (1 - merit) / len(self.selection.val)) ** 0.5  # one standard error


class PartTask(Task):
    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert batch.parts is not None
        logits = forward(batch.points, batch.labels).flatten(0, 1).float()
        smoothing = self.settings.smoothing
        return {"loss": F.cross_entropy(logits, batch.parts.flatten(), label_smoothing=smoothing)}

    def scores(self, rows: np.ndarray) -> dict[str, float]:
        prepared, labels = self.selection.prepared, self.selection.labels
        offsets = prepared.index.part_offsets

        def ious(some: np.ndarray) -> Arrays:
            assert prepared.parts is not None
            logits = part_scores(self.network, self._clouds(some), labels[some], offsets)
            truth = prepared.parts[some, : self.settings.points]
            return (
                metrics.shape_ious(truth, logits.argmax(2).cpu().numpy(), labels[some], offsets),
            )

        return metrics.mious(
            over_batches(ious, rows, EVALUATION_BATCH, "Validating")[0], labels[rows]
        )

    def merit(self, scores: dict[str, float]) -> float:
        return scores["instance_miou"]


class ReconstructionTask(Task):
    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return self._losses(forward, batch.points)

    def _losses(self, forward: nn.Module, points: Tensor) -> dict[str, Tensor]:
        ratios = self.settings.masks
        each = [branch.loss for branch in forward(points, ratios)[1]]
        total = torch.stack([w * loss for w, loss in zip(branch_weights(ratios), each)]).sum()
        names = (f"loss_{place}_mask_{ratio:g}" for place, ratio in enumerate(ratios, 1))
        return {"loss": total, **dict(zip(names, each))}

    @torch.inference_mode()
    def scores(self, rows: np.ndarray) -> dict[str, float]:
        def loss(some: np.ndarray) -> Arrays:
            torch.manual_seed(int(some[0]))  # the same masks at every epoch
            points = self._clouds(some).to(device_of(self.network))
            return (np.full(len(some), self._losses(self.network, points)["loss"].item()),)

        return {"loss": float(over_batches(loss, rows, EVALUATION_BATCH, "Validating")[0].mean())}

    def merit(self, scores: dict[str, float]) -> float:
        return -scores["loss"]


TASKS = {"classes": ClassTask, "parts": PartTask, "reconstruction": ReconstructionTask}
