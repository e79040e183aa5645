"""Accuracy and intersection over union, as the papers define them."""

from collections.abc import Sequence

import numpy as np


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes, columns predicted ones."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_means(values: np.ndarray, labels: np.ndarray) -> float:
    """The mean within each class that occurs, then across them."""
    return float(np.mean([values[labels == label].mean() for label in np.unique(labels)]))


def accuracies(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    right = truth == predicted
    return {
        "overall_accuracy": float(right.mean()),
        "mean_class_accuracy": class_means(right, truth),
    }


def shape_ious(
    truth: np.ndarray, predicted: np.ndarray, categories: np.ndarray, part_offsets: Sequence[int]
) -> np.ndarray:
    """Each shape's mean IoU over its category's parts. A part absent from both scores 1."""
    ious = []
    for true, guess, category in zip(truth, predicted, categories):
        parts = np.arange(part_offsets[category], part_offsets[category + 1])[:, None]
        both, either = (
            ((true == parts) & (guess == parts)).sum(1),
            ((true == parts) | (guess == parts)).sum(1),
        )
        ious.append(np.where(either, both / np.maximum(either, 1), 1).mean())
    return np.array(ious)


def mious(ious: np.ndarray, categories: np.ndarray) -> dict[str, float]:
    return {"instance_miou": float(ious.mean()), "class_miou": class_means(ious, categories)}
