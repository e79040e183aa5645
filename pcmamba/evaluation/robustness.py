"""Accuracy on thinned, noisy and turned clouds, without retraining (MLGTM's Figures 8 and 9)."""

from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from pcmamba.evaluation import metrics
from pcmamba.evaluation.setup import Scored, Setup
from pcmamba.evaluation.subset import Arrays, Subset, over_batches
from pcmamba.models.file import ModelCard
from pcmamba.records import Record
from pcmamba.scans.attributes import NORMALS, as_scan_with, cloud_of
from pcmamba.scans.model_input import model_input

Corruption = Literal["points", "noise", "rotation"]
LEVELS: dict[Corruption, tuple[float, ...]] = {  # each starts from the whole, clean cloud
    "points": (1024, 768, 512, 256, 128),  # kept, at random
    "noise": (0, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1),  # its deviation, in radii of the cloud
    "rotation": (0, 15, 30, 60, 90, 180),  # degrees, about a random axis
}


class Corrupted(Record):
    corruption: Corruption
    level: float
    overall_accuracy: float
    mean_class_accuracy: float


class Robustness(Scored):
    run: str
    rows: list[Corrupted]


def corrupt(
    cloud: np.ndarray, corruption: Corruption, level: float, seed: int, has_normals: bool = False
) -> np.ndarray:
    """(n, channels). A seed gives the same order, noise or axis at each level: smoother curves."""
    rng = np.random.default_rng(seed)
    if corruption == "points":
        return rng.permutation(cloud)[: int(level)]
    damaged, centre = cloud.astype(np.float64), cloud[:, :3].mean(0)
    offsets = cloud[:, :3] - centre
    if corruption == "noise":
        radius = np.linalg.norm(offsets, axis=1).max()
        damaged[:, :3] += level * radius * rng.normal(size=offsets.shape)
        return damaged
    axis = rng.normal(size=3)
    turn = Rotation.from_rotvec(level * axis / np.linalg.norm(axis), degrees=True)
    damaged[:, :3] = turn.apply(offsets) + centre
    if has_normals:
        damaged[:, NORMALS] = turn.apply(cloud[:, NORMALS])
    return damaged


def as_model_input(cloud: np.ndarray, card: ModelCard) -> np.ndarray:
    """A user's scan is cleaned and framed as in `classify`; a benchmark's cloud stays as it is."""
    if not card.handling.clean:
        return cloud.astype(np.float32)
    upright = card.drawing.model_copy(update={"up": "y"})  # the set has turned it already
    scan, inputs = as_scan_with(cloud, card.model.inputs), card.model.inputs
    return cloud_of(scan, model_input(scan, upright), inputs)[: card.handling.points]


def robustness_curves(setup: Setup) -> Robustness:
    """The corruptions are seeded by the sample's row, so all runs meet the same ones."""
    scorer, subset = setup.scorer, setup.subset
    points = min(scorer.points, subset.prepared.index.handling.points)
    levels = LEVELS.copy()
    levels["points"] = (points, *(n for n in LEVELS["points"] if n < points))
    harmful = [(kind, level) for kind in levels for level in levels[kind][1:]]

    def predict(batch: Subset) -> Arrays:
        clouds = batch.model_inputs(scorer.card)
        versions = [clouds]
        for kind, level in harmful:
            damaged = [
                corrupt(cloud, kind, level, row, "normals" in scorer.card.model.inputs)
                for cloud, row in zip(clouds, batch.rows)
            ]
            inputs = [as_model_input(cloud, scorer.card) for cloud in damaged]
            versions.append(np.stack(inputs))
        return tuple(setup.checked(scorer.predictor.classes(each)).labels for each in versions)

    description = f"Corrupting for {setup.source}"
    whole, *others = over_batches(predict, subset, scorer.batch_size, description)
    predicted = dict(zip(harmful, others))
    rows = [
        Corrupted(
            corruption=kind,
            level=level,
            **metrics.accuracies(subset.labels, predicted.get((kind, level), whole)),
        )
        for kind in levels
        for level in levels[kind]
    ]
    return Robustness(**dict(setup.summary), run=setup.source, rows=rows)
