"""Fits a classifier's last layer alone, on fixed features. Five pieces a class are enough."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcmamba.models.calibration import probabilities

# These were chosen with benchmarks/sorting.py.
SHRINKAGE = 1.0  # times the mean variance, added to the variance along each axis
# On the squared change from the old layer, for a class that it knows and for a new one.
KNOWN_PENALTY, NEW_PENALTY = 10.0, 0.2
STEPS = 100


def layer_of(network: Any) -> np.ndarray:
    """A classifier's last layer, as `fit_output` takes it."""
    weight, bias = network.output.weight.detach().cpu(), network.output.bias.detach().cpu()
    return np.c_[weight.numpy(), bias.numpy()].astype(np.float64)


def fit_output(
    features: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    old_layer: np.ndarray,
    old_classes: Sequence[str],
) -> np.ndarray:
    """A layer, as (classes, width + 1) with the bias last. Every class has a sample.

    It is logistic regression that is drawn towards the old layer, and weighs all classes alike.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    inputs = np.c_[features.astype(np.float64), np.ones(len(features))]
    start = _inherited(inputs, labels, classes, old_layer, old_classes)
    whitening = _whitening(inputs[:, :-1], labels)
    whitened, old_logits = inputs @ whitening, inputs @ start.T
    targets = np.eye(len(classes))[labels]
    weights = (len(labels) / len(classes) / np.bincount(labels)[labels])[:, None]
    each = [KNOWN_PENALTY if name in old_classes else NEW_PENALTY for name in classes]
    penalties = np.tile(each, inputs.shape[1])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(old_logits + whitened @ flat.reshape(-1, len(classes)), 1)
        value = penalties @ flat**2 / 2 - (weights * targets * logs).sum()
        slope = whitened.T @ (weights * (np.exp(logs) - targets))
        return value, slope.ravel() + penalties * flat

    best = minimize(
        loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options={"maxiter": STEPS}
    )
    return start + (whitening @ best.x.reshape(-1, len(classes))).T


def _inherited(
    inputs: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    old_layer: np.ndarray,
    old_classes: Sequence[str],
) -> np.ndarray:
    """A new class starts as what the old layer took it for: a hand as an arm, say."""
    chances = probabilities((inputs @ old_layer.T)[:, None])
    return np.stack(
        [
            old_layer[old_classes.index(name)]
            if name in old_classes
            else chances[labels == label].mean(0) @ old_layer
            for label, name in enumerate(classes)
        ]
    )


def _whitening(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(width + 1, width + 1). It centres the features and plays down what varies within a class."""
    means = np.stack([features[labels == label].mean(0) for label in range(labels.max() + 1)])
    within = features - means[labels]
    variances, axes = np.linalg.eigh(within.T @ within / len(within))
    floor = SHRINKAGE * variances.mean() + 1e-6 * features.var(0).mean() + 1e-12
    axes = axes / np.sqrt(variances.clip(0) + floor)
    centre = features.mean(0)
    axes /= np.sqrt((((features - centre) @ axes) ** 2).sum(1).mean()) or 1.0
    return np.block([[axes, np.zeros((len(axes), 1))], [-centre @ axes, 0.5]])
