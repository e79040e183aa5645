"""The one scorer: a predictor's answers on a subset, and how good they are."""

from dataclasses import dataclass

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.evaluation import metrics
from pcmamba.evaluation.predict import Predictions, Predictor
from pcmamba.evaluation.subset import Arrays, Subset, over_batches


@dataclass(frozen=True)
class Segmentations:
    truth: np.ndarray  # (samples, points): each point's part, counted within its category
    predicted: np.ndarray
    ious: np.ndarray  # (samples,)


class Scorer:
    """A subset's labels must be numbered as the model's classes are."""

    def __init__(self, predictor: Predictor, batch_size: int | None = None) -> None:
        self.predictor, self.card = predictor, predictor.card
        self.batch_size = batch_size or predictor.batch_size
        self.points = self.card.handling.points

    def scores(self, subset: Subset, description: str = "Scoring") -> dict[str, float]:
        """The overall score, then the mean over classes."""
        if self.card.task == "parts":
            return metrics.mious(self.parts(subset, description).ious, subset.labels)
        return metrics.accuracies(subset.labels, self.classes(subset, description).labels)

    def classes(self, subset: Subset, description: str = "Scoring") -> Predictions:
        def predict(batch: Subset) -> Arrays:
            predictions = self.predictor.classes(batch.model_inputs(self.card))
            return predictions.logits, predictions.features

        logits, features = over_batches(predict, subset, self.batch_size, description)
        return Predictions(logits, features, self.card.calibration)

    def parts(self, subset: Subset, description: str = "Segmenting") -> Segmentations:
        def predict(batch: Subset) -> Arrays:
            return (self.predictor.parts(batch.model_inputs(self.card), batch.labels),)

        truth = self._true_parts(subset)
        (predicted,) = over_batches(predict, subset, self.batch_size, description)
        offsets = self.card.part_offsets
        first = np.array(offsets)[subset.labels, None]
        ious = metrics.shape_ious(truth + first, predicted, subset.labels, offsets)
        return Segmentations(truth, predicted - first, ious)

    def _true_parts(self, subset: Subset) -> np.ndarray:
        """Counted within each category, as another set may order the categories otherwise."""
        prepared = subset.prepared
        if prepared.parts is None:
            raise PcmError(f"{prepared.path}: has no part labels. Use another --data.")
        offsets = np.array(prepared.index.part_offsets)
        categories = prepared.labels[subset.rows]
        given = np.diff(offsets)[categories]
        known = np.diff(self.card.part_offsets)[subset.labels]
        for n in np.flatnonzero(given != known):
            raise PcmError(
                f"{prepared.path}: its {prepared.index.classes[categories[n]]} has {given[n]} "
                f"parts, and the model's has {known[n]}. Use another --data."
            )
        return prepared.parts[subset.rows, : self.points] - offsets[categories, None]
