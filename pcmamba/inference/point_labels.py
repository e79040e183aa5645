"""What a classifier that labels points saw: the surface's shares, and each vertex's label."""

import numpy as np

from pcmamba.evaluation.predict import Predictions
from pcmamba.models.file import ModelCard
from pcmamba.models.point_labels import CLASSES, OTHER, POINT_LABELS
from pcmamba.scans.model_input import model_input
from pcmamba.scans.scan import Scan

CLEAR = 0.7  # the least probability of a place that surely shows its part
SECOND_PART = 0.15  # of the worked face; a piece with this much of another part shows several
BLENDED = 3  # places that a vertex takes its label from


def shares(probabilities: np.ndarray) -> dict[str, float]:
    """(places, labels). The places are evenly spaced, so each stands for as much surface."""
    counts = np.bincount(probabilities.argmax(1), minlength=len(POINT_LABELS))
    return dict(zip(POINT_LABELS, (counts / counts.sum()).tolist()))


def parts_shown(probabilities: np.ndarray) -> list[str]:
    """The parts that a fair share of the worked face clearly belongs to, the largest first."""
    worked = probabilities[probabilities.argmax(1) < OTHER, :OTHER]
    clear = (worked >= CLEAR).sum(0)
    enough = max(SECOND_PART * len(worked), 1)
    return [CLASSES[part] for part in np.argsort(-clear, stable=True) if clear[part] >= enough]


def vertex_labels(scan: Scan, card: ModelCard, predicted: Predictions) -> np.ndarray:
    """(vertices,) into POINT_LABELS, from the predictions for the scan's own views."""
    from scipy.spatial import KDTree

    assert predicted.places is not None
    view = model_input(scan, card.drawing)
    rows, probabilities = predicted.places.rows[0], predicted.places.probabilities[0]
    with np.errstate(over="ignore"):  # a stray point may lie at 1e300
        vertices = np.nan_to_num(view.frame.apply(scan.vertices))
    distances, nearest = KDTree(view.points[rows]).query(vertices, range(1, BLENDED + 1))
    votes = np.zeros((len(vertices), len(POINT_LABELS)), np.float32)
    for distance, place in zip(distances.T, nearest.T.clip(max=len(rows) - 1)):
        votes += probabilities[place] / (distance[:, None] + 1e-6)
    return votes.argmax(1).astype(np.uint8)
