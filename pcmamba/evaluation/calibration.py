"""Fits a classifier's calibration to its validation samples."""

import numpy as np

from pcmamba.evaluation.intervals import wilson
from pcmamba.models.calibration import Calibration, energy_score, probabilities

PRECISION = 0.97  # of confident answers
LEAST_CONFIDENCE = 0.8  # however easy the validation samples are
SEARCH_Z = 1.645  # one-sided 95 %
UNFAMILIAR_SHARE = 0.03  # of validation samples
TEMPERATURES = np.geomspace(0.2, 20, 200)


def fit_calibration(
    logits: np.ndarray, labels: np.ndarray, knows_foreign: bool, energy: np.ndarray | None = None
) -> Calibration:
    """logits: (samples, passes, classes). `energy` is another score of familiarity than theirs."""
    temperature = _temperature(logits, labels)
    energy = energy_score(logits) if energy is None else energy
    familiar_from = float(np.quantile(energy, UNFAMILIAR_SHARE, method="lower"))
    if knows_foreign and len(labels) * UNFAMILIAR_SHARE < 1:
        familiar_from = 0.0  # too few samples for that quantile: use even odds

    calibrated = probabilities(logits, temperature)
    eligible = (energy >= familiar_from) & (calibrated.max(1) >= LEAST_CONFIDENCE)
    confidence = calibrated.max(1)[eligible]
    right = (calibrated.argmax(1) == labels)[eligible]
    threshold = _confident_from(confidence, right)
    confident = right[:0] if threshold is None else right[confidence >= threshold]
    return Calibration(
        temperature=temperature,
        confident_from=threshold,
        familiar_from=familiar_from,
        samples=len(labels),
        confident=len(confident),
        precision=float(confident.mean()) if len(confident) else None,
    )


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    # Platt's prior, one mistake in samples + 2: a few right answers do not prove certainty.
    samples, _, classes = logits.shape
    doubt = 1 / (samples + 2)
    targets = np.full((samples, classes), doubt / (classes - 1))
    targets[np.arange(samples), labels] = 1 - doubt
    fits = [(targets * np.log(probabilities(logits, t) + 1e-12)).sum() for t in TEMPERATURES]
    return float(TEMPERATURES[np.argmax(fits)])


def _confident_from(confidence: np.ndarray, right: np.ndarray) -> float | None:
    """The least confidence from which the answers reach PRECISION, if there is one.

    Where all of them together fall short, a higher threshold is searched for. A search finds lucky
    streaks, so there the lower end of the precision's interval must reach the mark.
    """
    if len(right) and right.mean() >= PRECISION:
        return float(confidence.min())
    for threshold in np.unique(confidence):
        above = right[confidence >= threshold]
        if wilson(above.mean(), len(above), SEARCH_Z)[0] >= PRECISION:
            return float(threshold)
    return None
