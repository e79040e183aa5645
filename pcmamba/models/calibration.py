"""Turns a classifier's logits and features into honest probabilities and a verdict."""

from typing import Literal

import numpy as np
from pydantic import Field

from pcmamba.records import Record

Verdict = Literal["confident", "unsure", "unfamiliar"]


class Calibration(Record):
    temperature: float = Field(ge=0.01)
    # The least top probability of a confident answer. None: no answer is sure enough.
    confident_from: float | None
    familiar_from: float  # the least `energy_score` of a piece like the training data
    # Of the validation samples: how many there were, were confident, and the share of those that
    # was right. Files of format 1 do not say.
    samples: int | None = None
    confident: int | None = None
    precision: float | None = None
    # Each class's mean features. Where they are given, `familiar_from` is a `nearness` to them.
    centres: list[list[float]] = Field([], repr=False)

    def verdict(self, confidence: float, energy: float) -> Verdict:
        if energy < self.familiar_from:
            return "unfamiliar"
        if self.confident_from is None or confidence < self.confident_from:
            return "unsure"
        return "confident"


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """(clouds, passes, classes) -> (clouds, classes), from the mean logits of the passes."""
    mean = logits.mean(1, np.float64) / temperature
    return np.exp(mean - np.logaddexp.reduce(mean, 1, keepdims=True))


def nearness(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(clouds, width) -> (clouds,): the cosine to the nearest of the centres."""
    lengths = np.outer(np.linalg.norm(features, axis=1), np.linalg.norm(centres, axis=1))
    return (features @ centres.T / np.maximum(lengths, 1e-12)).max(1)


def energy_score(logits: np.ndarray) -> np.ndarray:
    """(clouds, passes, classes) -> (clouds,): the negative free energy (Liu et al., 2020).

    With foreign objects in training it is the log odds that a cloud is of any class at all.
    """
    return np.logaddexp.reduce(logits.astype(np.float64), 2).mean(1)
