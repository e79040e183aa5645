"""Labelled pieces to compare a new one with. They stay in the run, out of the model file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pcmamba.errors import PcmError
from pcmamba.models.file import read_tensors, write_tensors
from pcmamba.records import Record
from pcmamba.versioning import parse_record

GALLERY_FILE = "gallery.safetensors"  # its name beside a run's model file


class _Index(Record):
    names: list[str]
    labels: list[str]


@dataclass(frozen=True)
class Gallery:
    names: list[str]
    labels: list[str]
    features: np.ndarray  # (pieces, width)
    points: np.ndarray  # (pieces, n, 3) int8; 127 is the cloud's largest coordinate


def as_bytes(clouds: np.ndarray) -> np.ndarray:
    """(pieces, n, 3) clouds as `Gallery.points`."""
    reach = np.abs(clouds).max((1, 2), keepdims=True)
    return np.round(127 * clouds / reach).astype(np.int8)


def write_gallery(path: Path, gallery: Gallery) -> None:
    tensors = {
        "features": torch.from_numpy(gallery.features).half(),
        "points": torch.from_numpy(gallery.points),
    }
    write_tensors(path, tensors, _Index(names=gallery.names, labels=gallery.labels))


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
