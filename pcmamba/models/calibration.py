"""Turns a classifier's logits and features into honest probabilities and a verdict."""

from typing import Literal

import numpy as np
from pydantic import Field

from pcmamba.records import Record

Verdict = Literal["confident", "unsure", "unfamiliar"]


class Calibration(Record):
    temperature: float = Field(ge=0.01)
    confident_from: float  # the least top probability of a confident answer
    familiar_from: float  # the least `energy_score` of a piece like the training data

    def verdict(self, confidence: float, familiar: float) -> Verdict:
        if familiar < self.familiar_from:
            return "unfamiliar"
        return "confident" if confidence >= self.confident_from else "unsure"


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """(clouds, passes, classes) -> (clouds, classes), from the mean logits of the passes."""
    mean = logits.mean(1, np.float64) / temperature
    return np.exp(mean - np.logaddexp.reduce(mean, 1, keepdims=True))


def energy_score(logits: np.ndarray) -> np.ndarray:
    """(clouds, passes, classes) -> (clouds,): the negative free energy (Liu et al., 2020).

    With foreign objects in training it is the log odds that a cloud is of any class at all.
    """
    return np.logaddexp.reduce(logits.astype(np.float64), 2).mean(1)
