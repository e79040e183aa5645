"""A collection's own classes, which may have only five pieces each."""

from pathlib import Path

import numpy as np
import torch

from pcmamba.evaluation.exposure import COLLECTIONS
from pcmamba.evaluation.subset import Subset
from pcmamba.models.base import PointClassifier
from pcmamba.models.file import load_model
from pcmamba.models.published import is_published_checkpoint
from pcmamba.progress import log
from pcmamba.training.linear_probe import fit_output, layer_of
from pcmamba.training.tasks import Task

PIECES = 40  # of each class


def fit_new_outputs(task: Task) -> None:
    """Before training. From random weights, a few steps would not teach a new class."""
    start = task.settings.start
    if not is_collection(task) or start == "scratch" or is_published_checkpoint(Path(start)):
        return
    old, classes = load_model(start), task.card.classes
    if not isinstance(old.network, PointClassifier) or set(classes) <= set(old.card.classes):
        return
    old_layer, pieces = layer_of(old.network), _some_of_each(task.splits.train)
    if old_layer.shape[1] != task.network.output.in_features + 1:
        return
    known, labels = np.unique(pieces.labels, return_inverse=True)
    task.network.eval()
    features = task.scorer.classes(pieces, "Fitting the new classes").features
    task.network.train()
    names = [classes[label] for label in known]
    layer = fit_output(features, labels, names, old_layer, old.card.classes)
    with torch.no_grad():
        output = task.network.output
        output.weight[known] = output.weight.new_tensor(layer[:, :-1])
        output.bias[known] = output.bias.new_tensor(layer[:, -1])


def report_unpredicted(task: Task) -> None:
    """After training: name the classes that the model gives to none of these training pieces."""
    if not is_collection(task):
        return
    predicted = set(task.scorer.classes(_some_of_each(task.splits.train), "Checking").labels)
    if never := [name for label, name in enumerate(task.card.classes) if label not in predicted]:
        log.warning(
            f"Never predicted, even for training pieces: {', '.join(never)}. "
            "Label more of them, or train for more epochs."
        )


def is_collection(task: Task) -> bool:
    return task.outputs == "classes" and task.splits.train.prepared.index.kind in COLLECTIONS


def _some_of_each(train: Subset) -> Subset:
    shuffled = np.random.default_rng(0).permutation(len(train))
    labels = train.labels[shuffled]
    chosen = [shuffled[labels == label][:PIECES] for label in np.unique(labels)]
    return train[np.sort(np.concatenate(chosen))]
