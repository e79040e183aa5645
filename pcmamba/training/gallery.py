"""Labelled pieces to compare a new one with. They stay in the run, out of the model file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pcmamba import distributed
from pcmamba.errors import PcmError
from pcmamba.models.file import read_tensors, write_tensors
from pcmamba.records import Record
from pcmamba.training.tasks import ClassTask
from pcmamba.versioning import parse_record

MOST_PIECES = 400
PICTURE_POINTS = 1024


class _Index(Record):
    names: list[str]
    labels: list[str]


@dataclass(frozen=True)
class Gallery:
    names: list[str]
    labels: list[str]
    features: np.ndarray  # (pieces, width)
    points: np.ndarray  # (pieces, n, 3) int8; 127 is the cloud's largest coordinate


def write_gallery(path: Path, task: ClassTask) -> None:
    """Up to MOST_PIECES training samples, taken from each class in turn."""
    selection = task.selection
    shuffled = np.random.default_rng(0).permutation(selection.train)
    labels, turn = selection.labels[shuffled], np.zeros(len(shuffled))
    for label in np.unique(labels):
        turn[labels == label] = np.arange((labels == label).sum())
    rows = np.sort(shuffled[turn.argsort(stable=True)[:MOST_PIECES]])
    features = torch.from_numpy(task.outputs(rows, "Describing labelled pieces")[1])
    points = selection.clouds(rows, PICTURE_POINTS)
    points = (127 * points / points.abs().amax((1, 2), keepdim=True)).round().to(torch.int8)
    index = _Index(
        names=[selection.prepared.index.samples[row].id for row in rows],
        labels=[selection.classes[label] for label in selection.labels[rows]],
    )
    if distributed.is_writer():
        write_tensors(path, {"features": features.half(), "points": points}, index)


def read_gallery(path: Path) -> Gallery:
    tensors, text = read_tensors(path)
    index = parse_record(_Index, text, path)
    features, points = (tensors.get(name, torch.empty(0)) for name in ("features", "points"))
    if not (
        (features.dtype, features.ndim, points.dtype) == (torch.float16, 2, torch.int8)
        and points.shape[2:] == (3,)
        and points.numel()
        and len(features) == len(points) == len(index.names) == len(index.labels)
    ):
        raise PcmError(f"{path}: damaged (its pieces do not match their names).")
    return Gallery(index.names, index.labels, features.float().numpy(), points.numpy())
