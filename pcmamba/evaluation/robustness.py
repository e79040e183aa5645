"""Accuracy on thinned, noisy and turned clouds, without retraining (MLGTM's Figures 8 and 9)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pcmamba import distributed, ops
from pcmamba.errors import UsageError
from pcmamba.evaluation import metrics
from pcmamba.evaluation.evaluate import class_logits
from pcmamba.evaluation.predict import Arrays, over_batches
from pcmamba.evaluation.trial import Scored, Trial, open_trial
from pcmamba.records import Record
from pcmamba.scans.frame import fit_frame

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


def robustness(
    runs: str | Path | Sequence[str | Path],
    *,
    data: str | Path | None = None,
    split: str = "test",
    batch_size: int | None = None,
    data_dir: str | Path | None = None,
    device: str | None = None,
    backend: str | None = None,
) -> list[Robustness]:
    """A record for each run. The corruptions are seeded, so all runs meet the same ones."""
    sources = [runs] if isinstance(runs, str | Path) else list(runs)
    with ops.use_backend(backend), distributed.joined(device) as own_device:
        trials = [open_trial(run, data, split, data_dir, own_device, batch_size) for run in sources]
        for source, trial in zip(sources, trials):
            if trial.stored.card.task != "classes":
                raise UsageError(f"--robustness is for classifiers, and {source} labels parts.")
        return [_curves(str(source), trial) for source, trial in zip(sources, trials)]


def corrupt(cloud: np.ndarray, corruption: Corruption, level: float, seed: int) -> np.ndarray:
    """(n, 3). A seed gives the same order, noise or axis at every level, which smooths curves."""
    rng = np.random.default_rng(seed)
    if corruption == "points":
        return rng.permutation(cloud)[: int(level)]
    if corruption == "noise":
        radius = np.linalg.norm(cloud - cloud.mean(0), axis=1).max()
        return cloud + level * radius * rng.normal(size=cloud.shape)
    axis = rng.normal(size=3)
    turn = Rotation.from_rotvec(level * axis / np.linalg.norm(axis), degrees=True)
    return turn.apply(cloud - cloud.mean(0)) + cloud.mean(0)


def _curves(run: str, trial: Trial) -> Robustness:
    levels = LEVELS.copy()
    levels["points"] = (trial.points, *(n for n in LEVELS["points"] if n < trial.points))
    cases = [(kind, level) for kind in levels for level in levels[kind]]
    harmful = [(kind, level) for kind in levels for level in levels[kind][1:]]

    def damaged(row: int, corruption: Corruption, level: float) -> np.ndarray:
        cloud = corrupt(trial.prepared.points[row, : trial.points], corruption, level, row)
        if trial.principal:  # `classify` would find the frame from the damaged scan
            return fit_frame(cloud.astype(np.float64), trial.stored.card.handling).apply(cloud)
        return cloud.astype(np.float32)

    def predict(rows: np.ndarray) -> Arrays:
        batches = [trial.clouds(rows)]
        batches += [torch.tensor(np.stack([damaged(r, *case) for r in rows])) for case in harmful]
        return tuple(class_logits(trial, clouds).mean(1).argmax(1) for clouds in batches)

    clean, *others = over_batches(predict, trial.rows, trial.batch_size, f"Corrupting for {run}")
    predicted, truth = dict(zip(harmful, others)), trial.labels[trial.rows]
    rows = [
        Corrupted(
            corruption=kind,
            level=level,
            **metrics.accuracies(truth, predicted.get((kind, level), clean)),
        )
        for kind, level in cases
    ]
    return Robustness(**dict(trial.summary), run=run, rows=rows)
