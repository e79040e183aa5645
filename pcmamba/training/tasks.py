"""What differs between training for classes, for parts and for reconstruction.

A new task is a subclass and a row of `TASKS`. It may bring its own `source` of samples.
"""

import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pcmamba import __version__, distributed
from pcmamba.evaluation.calibration import fit_calibration
from pcmamba.evaluation.held_out import Splits
from pcmamba.evaluation.predict import Predictor, inference
from pcmamba.evaluation.scorer import Scorer
from pcmamba.evaluation.subset import Arrays, Subset, over_batches
from pcmamba.isolation import seed_torch
from pcmamba.models.architectures import registered_in
from pcmamba.models.file import CardTask, ModelCard
from pcmamba.models.gallery import Gallery, as_bytes, write_gallery
from pcmamba.presets import short_name
from pcmamba.registry import plugins_among
from pcmamba.runs import Run
from pcmamba.training import losses
from pcmamba.training.batches import Batch, Batches, SetSource, Source
from pcmamba.training.job import Job

GALLERY_PIECES = 400
PICTURE_POINTS = 1024


class Task:
    """A fresh network, the card of its model file, and how it is trained and validated."""

    outputs: ClassVar[CardTask]

    def __init__(self, job: Job, splits: Splits, device: torch.device) -> None:
        self.settings, self.splits, self.device = job.settings, splits, device
        self.card = self._card(job)
        seed_torch(self.settings.seed, device)
        self.network: Any = self.card.build().to(device)
        self.scorer = Scorer(Predictor(self.network, self.card))

    def source(self) -> Source:
        return SetSource(self.splits.train, self.settings, self.device)

    def batches(self) -> Batches:
        return Batches(self.source(), self.settings, self.card, self.device)

    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """`loss`, which is minimised, and any others to log. `forward` wraps the network."""
        raise NotImplementedError

    def scores(self, subset: Subset) -> dict[str, float]:
        return self.scorer.scores(subset, "Validating")

    def validation_metric(self, scores: dict[str, float]) -> float:
        """The higher, the better the epoch."""
        raise NotImplementedError

    def tolerance(self, metric: float) -> float:
        """A later epoch, which has settled further, may fall this far short and still be kept."""
        return 0.0

    def finish(self, run: Run) -> ModelCard:
        """Once the network holds the best epoch's weights: the card of the final model file."""
        return self.card

    def _named_loss(self, logits: Tensor, targets: Tensor, progress: float | Tensor) -> Tensor:
        """With the backbone's own penalty, if it has one."""
        loss = losses.named_loss(self.settings.loss, logits, targets, self.settings.smoothing)
        backbone = self.network.backbone
        if getattr(backbone, "penalty", None) is None:
            return loss
        return loss + backbone.penalty_weight(progress) * backbone.penalty

    def _card(self, job: Job) -> ModelCard:
        settings, index = job.settings, job.prepared.index
        # RSMix leaves a cloud without labels for its points.
        labels_points = (
            self.outputs == "classes" and settings.model.labels_points and not settings.graft
        )
        return ModelCard(
            name=short_name(job.model),
            task=self.outputs,
            model=settings.model,
            classes=[] if self.outputs == "reconstruction" else self.splits.train.classes,
            part_offsets=index.part_offsets if self.outputs == "parts" else [],
            point_labels=index.point_labels if labels_points else [],
            repeats_points=settings.thin > 0,
            set_points=index.handling.points,
            handling=index.handling.model_copy(update={"points": settings.points}),
            origin={
                "pcmamba": __version__,
                "preset": Path(job.preset).name,
                "data_kind": index.kind,
                "data_digest": self.splits.digest,
                "training_samples": len(self.splits.train),
                "start": Path(settings.start).name,
                "length": settings.length,
                "seed": settings.seed,
            },
            lineage=self.splits.lineage,
            plugins=plugins_among(registered_in(settings.model)),
        )


def _accuracy(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Foreign objects come last, and have no label."""
    return {"train_accuracy": (logits[: len(labels)].argmax(-1) == labels).float().mean()}


class ClassTask(Task):
    outputs = "classes"

    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        if not self.card.point_labels:
            logits = forward(batch.points)
            return {"loss": self._class_loss(logits, batch), **_accuracy(logits, batch.labels)}
        assert batch.parts is not None
        logits, places = forward(batch.points, with_places=True)
        point_loss = losses.part_loss(places.logits.float(), batch.parts.gather(1, places.rows), 0)
        loss = self._class_loss(logits, batch) + point_loss
        return {"loss": loss, "point_loss": point_loss, **_accuracy(logits, batch.labels)}

    def _class_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        logits, samples = logits.float(), len(batch.labels)
        targets = batch.labels if batch.mixed_labels is None else batch.mixed_labels
        loss = self._named_loss(logits[:samples], targets, batch.progress)
        if self.settings.foreign:
            loss = loss + losses.outlier_loss(logits, samples)
        return loss

    def validation_metric(self, scores: dict[str, float]) -> float:
        return scores["mean_class_accuracy" if self.settings.balance else "overall_accuracy"]

    def tolerance(self, metric: float) -> float:
        return math.sqrt(metric * (1 - metric) / len(self.splits.val))  # one standard error

    def finish(self, run: Run) -> ModelCard:
        gallery = self._gallery()
        if distributed.is_writer():
            write_gallery(run.gallery_file, gallery)
        if not len(val := self.splits.val):
            return self.card
        logits = self.scorer.classes(val, "Calibrating").logits
        calibration = fit_calibration(logits, val.labels, self.settings.foreign > 0)
        return self.card.model_copy(update={"calibration": calibration})

    def _gallery(self) -> Gallery:
        """Up to GALLERY_PIECES training samples, taken from each class in turn."""
        train = self.splits.train
        shuffled = np.random.default_rng(0).permutation(len(train))
        labels, turn = train.labels[shuffled], np.zeros(len(train))
        for label in np.unique(labels):
            turn[labels == label] = np.arange((labels == label).sum())
        pieces = train[np.sort(shuffled[turn.argsort(stable=True)[:GALLERY_PIECES]])]
        return Gallery(
            names=[sample.id for sample in pieces.samples],
            labels=[pieces.classes[label] for label in pieces.labels],
            features=self.scorer.classes(pieces, "Describing labelled pieces").features,
            points=as_bytes(pieces.clouds(PICTURE_POINTS)),
        )


class FoldTask(ClassTask):
    """One few-shot fold, whose model is only scored."""

    def finish(self, run: Run) -> ModelCard:
        return self.card


class PartTask(Task):
    outputs = "parts"

    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert batch.parts is not None
        logits = forward(batch.points, batch.labels).float()
        loss = self._named_loss(logits.flatten(0, 1), batch.parts.flatten(), batch.progress)
        return {"loss": loss, **_accuracy(logits, batch.parts)}

    def validation_metric(self, scores: dict[str, float]) -> float:
        return scores["instance_miou"]


class ReconstructionTask(Task):
    outputs = "reconstruction"

    def losses(self, forward: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return self._losses(forward, batch.points)

    def _losses(self, forward: nn.Module, points: Tensor) -> dict[str, Tensor]:
        _, branches = forward(points, self.settings.masks)
        return losses.reconstruction_losses([each.loss for each in branches], self.settings.masks)

    def scores(self, subset: Subset) -> dict[str, float]:
        def loss(batch: Subset) -> Arrays:
            seed_torch(int(batch.rows[0]), self.device)  # the same masks at every epoch
            points = torch.from_numpy(batch.model_inputs(self.card)).to(self.device)
            with inference(self.network):
                return (np.full(len(batch), self._losses(self.network, points)["loss"].item()),)

        (each,) = over_batches(loss, subset, self.scorer.batch_size, "Validating")
        return {"loss": float(each.mean())}

    def validation_metric(self, scores: dict[str, float]) -> float:
        return -scores["loss"]


TASKS: dict[str, type[Task]] = {
    "classes": ClassTask,
    "few-shot": FoldTask,
    "parts": PartTask,
    "reconstruction": ReconstructionTask,
}


def make_task(job: Job, splits: Splits, device: torch.device) -> Task:
    return TASKS[job.settings.task](job, splits, device)
