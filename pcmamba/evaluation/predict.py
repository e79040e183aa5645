"""The one predictor: passes and votes in float32, for training, `eval` and `classify` alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.datasets.augment import Augmentation, augment, turn_signs
from pcmamba.isolation import mixed_seed
from pcmamba.models.calibration import Calibration, Verdict, energy_score, nearness, probabilities
from pcmamba.models.file import ModelCard
from pcmamba.scans.attributes import cloud_of
from pcmamba.scans.frame import Frame
from pcmamba.scans.model_input import draw_views
from pcmamba.scans.scan import Scan

PASSES_AT_ONCE = 16
PASSES_ON_A_GPU = 128  # they take less memory than a training batch
PIECES_AT_ONCE = 4  # of users' files; more would leave the processor's cache


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


@dataclass(frozen=True)
class Places:
    """What some points of each cloud's first view are, from all its turns."""

    rows: np.ndarray  # (clouds, places), indices of the points
    probabilities: np.ndarray  # (clouds, places, point labels)


@dataclass(frozen=True)
class Predictions:
    """A classifier's answers for some clouds."""

    logits: np.ndarray  # (clouds, passes, classes)
    features: np.ndarray  # (clouds, width), the mean over the passes
    calibration: Calibration | None
    places: Places | None = None  # from a model that was taught point labels

    def each(self) -> list[Predictions]:
        """For one cloud at a time."""
        singles = []
        for row in (slice(n, n + 1) for n in range(len(self.logits))):
            places = self.places and Places(self.places.rows[row], self.places.probabilities[row])
            logits, features = self.logits[row], self.features[row]
            singles.append(replace(self, logits=logits, features=features, places=places))
        return singles

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.logits).all())

    @property
    def labels(self) -> np.ndarray:
        return self.logits.mean(1).argmax(1)

    @property
    def probabilities(self) -> np.ndarray:
        """(clouds, classes)."""
        return probabilities(self.logits, self.calibration.temperature if self.calibration else 1.0)

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def energy(self) -> np.ndarray:
        """Higher for a cloud that is more like the training data."""
        if self.calibration and self.calibration.centres:
            return nearness(self.features, np.array(self.calibration.centres))
        return energy_score(self.logits)

    @property
    def verdicts(self) -> list[Verdict | None]:
        """None from a model without calibration."""
        if self.calibration is None:
            return [None] * len(self.logits)
        return [self.calibration.verdict(*each) for each in zip(self.confidence, self.energy)]


class Predictor:
    """A network in evaluation mode, with the card that says how it is to be asked."""

    def __init__(self, network: nn.Module, card: ModelCard) -> None:
        self.network: Any = network
        self.card = card
        # Principal axes have no sign, so such a cloud gets a pass in each of its four frames.
        turns = turn_signs(card.model.inputs)
        self.turns = turns if card.handling.frame == "principal" else turns[:1]

    @property
    def batch_size(self) -> int:
        on_cpu = device_of(self.network).type == "cpu"
        return (PASSES_AT_ONCE if on_cpu else PASSES_ON_A_GPU) // len(self.turns)

    @property
    def pieces_at_once(self) -> int:
        """On a CPU, pieces share a call only where that changes no bit of their results."""
        weight = next(self.network.parameters())
        if not weight.is_cpu:
            return PIECES_AT_ONCE
        is_exact = self.card.model.batch_invariant and ops.has_own_products(weight)
        return PIECES_AT_ONCE if is_exact else 1

    def classes(self, clouds: np.ndarray | Tensor) -> Predictions:
        """(clouds, n, channels), or (clouds, views, n, channels) with several draws of each."""
        with inference(self.network):
            points = self._on_device(clouds)
            views = points if points.ndim == 4 else points[:, None]
            n, wanted = views.shape[2], self.card.handling.points
            if self.card.repeats_points and n < wanted:
                views = views[:, :, torch.arange(wanted, device=views.device) % n]
            features, places = self._features(views)
            features = features.unflatten(0, (len(views), -1))
            logits = self.network.output(features)
        return Predictions(
            logits.cpu().numpy(), features.mean(1).cpu().numpy(), self.card.calibration, places
        )

    def votes(
        self, pools: np.ndarray, seeds: np.ndarray, votes: int, scaling: Augmentation
    ) -> np.ndarray:
        """(clouds, pool, channels) -> (clouds, classes): mean logits of rescaled random subsets.

        Each cloud has its own seed, so its batch mates do not matter.
        """
        principal = self.card.handling.frame == "principal"

        def subset(pool: np.ndarray, seed: int) -> Tensor:
            torch.default_generator.manual_seed(seed)
            chosen = torch.randperm(len(pool))[: self.card.handling.points]
            cloud = torch.from_numpy(pool)[None, chosen]
            return augment(cloud, scaling, principal, self.card.model.inputs)

        logits = []
        for vote in range(votes):
            clouds = [subset(pool, mixed_seed(seed, vote)) for pool, seed in zip(pools, seeds)]
            logits.append(self.classes(torch.cat(clouds)).logits.mean(1))
        return np.mean(logits, 0)

    def parts(self, clouds: np.ndarray | Tensor, categories: np.ndarray) -> np.ndarray:
        """(clouds, n, channels) -> (clouds, n): each point's part, among those of its category."""
        with inference(self.network):
            points = self._on_device(clouds)
            category = torch.as_tensor(categories, device=points.device)
            logits = self.network(points, category)
            offsets = category.new_tensor(self.card.part_offsets)
            part = torch.arange(logits.shape[2], device=points.device)
            outside = (part < offsets[category, None]) | (part >= offsets[category + 1, None])
            return logits.masked_fill(outside[:, None], -torch.inf).argmax(2).short().cpu().numpy()

    def _features(self, views: Tensor) -> tuple[Tensor, Places | None]:
        """(clouds, views, n, channels) -> a row for each turn of each view."""
        passes = views[:, :, None] * views.new_tensor(self.turns)[:, None]
        if not self.card.model.labels_points:
            return self.network.features(passes.flatten(0, 2)), None
        # The first point decides which places are looked at, so each turn starts from another.
        turns, n = passes.shape[2:4]
        starts = [turn * n // turns for turn in range(turns)]
        passes = torch.stack([x.roll(-start, 2) for x, start in zip(passes.unbind(2), starts)], 2)
        pooled, labelled = self.network.backbone.describe(passes.flatten(0, 2))
        rows = labelled.rows.unflatten(0, passes.shape[:3])[:, 0]
        rows = (rows + rows.new_tensor(starts)[:, None]) % n
        chances = labelled.logits.unflatten(0, passes.shape[:3])[:, 0].softmax(3)
        places = Places(rows.flatten(1).cpu().numpy(), chances.flatten(1, 2).cpu().numpy())
        return self.network.head(pooled), places if self.card.point_labels else None

    def _on_device(self, clouds: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(clouds, dtype=torch.float32, device=device_of(self.network))


@dataclass(frozen=True)
class Views:
    """What a model is shown of a scan. The first view is what a set stores."""

    clouds: np.ndarray  # (views, points, channels)
    frame: Frame  # of the first

    def in_frame(self, vertices: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # a stray point may lie at 1e300
            return np.nan_to_num(self.frame.apply(vertices))


def scan_views(scan: Scan, card: ModelCard) -> Views:
    drawn = draw_views(scan, card.drawing, range(card.views))
    clouds = np.stack([cloud_of(scan, each, card.model.inputs) for each in drawn])
    return Views(clouds[:, : card.handling.points], drawn[0].frame)


@contextmanager
def inference(network: nn.Module) -> Iterator[None]:
    """No gradients, and float32 even where the caller has switched autocast on."""
    with torch.inference_mode(), torch.autocast(device_of(network).type, enabled=False):
        yield
