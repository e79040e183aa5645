"""Fits a classifier's calibration to its validation samples."""

import numpy as np

from pcmamba.models.calibration import Calibration, energy_score, probabilities

PRECISION = 0.97  # of confident answers on validation data
LEAST_CONFIDENCE = 0.8  # however easy the validation samples are
UNFAMILIAR_SHARE = 0.03  # of validation samples
TEMPERATURES = np.geomspace(0.2, 20, 200)


def fit_calibration(logits: np.ndarray, labels: np.ndarray, knows_foreign: bool) -> Calibration:
    """logits: (samples, passes, classes)."""
    classes, rows = logits.shape[2], np.arange(len(labels))
    # Platt's prior, one mistake in samples + 2: a few right answers do not prove certainty.
    doubt = 1 / (len(labels) + 2)
    targets = np.full((len(labels), classes), doubt / (classes - 1))
    targets[rows, labels] = 1 - doubt
    fits = [(targets * np.log(probabilities(logits, t) + 1e-12)).sum() for t in TEMPERATURES]
    temperature = float(TEMPERATURES[np.argmax(fits)])

    calibrated = probabilities(logits, temperature)
    surest_first = np.argsort(-calibrated.max(1), stable=True)
    confidence = calibrated.max(1)[surest_first]
    precision = np.cumsum((calibrated.argmax(1) == labels)[surest_first]) / (rows + 1)
    reliable = confidence[precision >= PRECISION]
    confident_from = max(reliable.min(initial=PRECISION), LEAST_CONFIDENCE)

    familiar_from = float(np.quantile(energy_score(logits), UNFAMILIAR_SHARE, method="lower"))
    if knows_foreign and len(labels) * UNFAMILIAR_SHARE < 1:
        familiar_from = 0.0  # too few samples for that quantile: use even odds
    return Calibration(
        temperature=temperature, confident_from=confident_from, familiar_from=familiar_from
    )
