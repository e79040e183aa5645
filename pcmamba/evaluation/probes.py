"""Scores a pre-trained encoder: simple classifiers on its frozen features."""

from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.evaluation import metrics
from pcmamba.evaluation.features import subset_features
from pcmamba.evaluation.intervals import Interval, accuracy_intervals
from pcmamba.evaluation.setup import Scored, Setup
from pcmamba.records import Record

PENALTIES = np.logspace(-2, 5, 15)
NEIGHBOURS = 20


class ProbeScore(Record):
    overall_accuracy: float
    mean_class_accuracy: float
    intervals: dict[str, Interval]


class ProbeEvaluation(Scored):
    training_samples: int
    linear: ProbeScore
    nearest_neighbours: ProbeScore


def standardised(known: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both by the statistics of `known`."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(known)
    return scaler.transform(known.astype(np.float64)), scaler.transform(new.astype(np.float64))


def linear_probe(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Ridge regression, whose penalty is chosen by leaving one training sample out."""
    from sklearn.linear_model import RidgeClassifierCV

    return RidgeClassifierCV(PENALTIES).fit(known, labels).predict(new)


def neighbour_probe(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    from sklearn.neighbors import KNeighborsClassifier

    voters = KNeighborsClassifier(min(NEIGHBOURS, len(known)), weights="distance", metric="cosine")
    return voters.fit(known, labels).predict(new)


def evaluate_probes(setup: Setup) -> ProbeEvaluation:
    train, subset, scorer = setup.probe_training, setup.subset, setup.scorer
    assert train is not None
    known, new = (subset_features(scorer.predictor, s, scorer.batch_size) for s in (train, subset))
    if not (np.isfinite(known).all() and np.isfinite(new).all()):
        raise PcmError(f"{setup.summary.data}: its features are not finite. Prepare it again.")
    known, new = standardised(known, new)
    truth, statues = subset.labels, [sample.group for sample in subset.samples]

    def score(predicted: np.ndarray) -> ProbeScore:
        scores: dict[str, Any] = metrics.accuracies(truth, predicted)
        intervals = accuracy_intervals(truth == predicted, truth, statues)
        return ProbeScore(**scores, intervals=dict(zip(scores, intervals)))

    return ProbeEvaluation(
        **setup.summary.model_dump(),
        training_samples=len(train),
        linear=score(linear_probe(known, train.labels, new)),
        nearest_neighbours=score(neighbour_probe(known, train.labels, new)),
    )
