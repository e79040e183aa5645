"""What a classifier that labels points saw: the surface's shares, and each vertex's label."""

import numpy as np

from pcmamba.evaluation.predict import Predictions, Views
from pcmamba.models.point_labels import BODY, CLASSES, OTHER, POINT_LABELS
from pcmamba.scans.scan import Scan

CLEAR = 0.5  # the least probability of a place that shows its part
OTHER_PARTS = 0.2  # of the worked face; with this much beside its largest, a piece shows several
NAMED = 0.04  # likewise; a smaller part goes unnamed
BLENDED = 8  # places that a vertex takes its label from, about two of each turn
NEAR = 0.02  # in radii of the cloud; keeps one place from outvoting the other turns


def shares(probabilities: np.ndarray) -> dict[str, float]:
    """(places, labels). The places are evenly spaced, so each stands for as much surface."""
    counts = np.bincount(probabilities.argmax(1), minlength=len(POINT_LABELS))
    return dict(zip(POINT_LABELS, (counts / counts.sum()).tolist()))


def several_parts(probabilities: np.ndarray) -> list[str]:
    """The parts of a piece that shows more than one, the largest first; else none."""
    worked = probabilities[probabilities.argmax(1) < OTHER, :OTHER]
    clear = (worked >= CLEAR).sum(0) / max(len(worked), 1)
    # Parts join through the body. An arm beside a leg is doubt, and not two parts.
    if clear.sum() - clear.max() < OTHER_PARTS or clear[BODY] < NAMED:
        return []
    return [CLASSES[part] for part in np.argsort(-clear, stable=True) if clear[part] >= NAMED]


def vertex_labels(scan: Scan, views: Views, predicted: Predictions) -> np.ndarray:
    """(vertices,) into POINT_LABELS, from the predictions for the scan's own views."""
    from scipy.spatial import KDTree

    assert predicted.places is not None
    rows, probabilities = predicted.places.rows[0], predicted.places.probabilities[0]
    vertices = views.in_frame(scan.vertices)
    distances, nearest = KDTree(views.clouds[0, rows, :3]).query(vertices, range(1, BLENDED + 1))
    votes = np.zeros((len(vertices), len(POINT_LABELS)), np.float32)
    for distance, place in zip(distances.T, nearest.T.clip(max=len(rows) - 1)):
        votes += probabilities[place] / (distance[:, None] + NEAR)
    return votes.argmax(1).astype(np.uint8)
