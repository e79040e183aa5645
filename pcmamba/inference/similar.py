"""The pieces that are most like one: a run's labelled ones, or other scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcmamba.datasets.identity import fingerprint, twin_groups
from pcmamba.errors import PcmError
from pcmamba.inference.result import Result
from pcmamba.models.file import MODEL_FILE
from pcmamba.models.gallery import GALLERY_FILE, read_gallery
from pcmamba.ops.process import one_thread
from pcmamba.progress import track


@dataclass(frozen=True)
class Match:
    number: int  # in the gallery
    name: str
    label: str
    similarity: float  # the cosine between the two pieces' features


class LabelledPieces:
    """The gallery of the run that `model_file` lies in."""

    def __init__(self, model_file: Path, classes: list[str], width: int) -> None:
        path = model_file.with_name(GALLERY_FILE)
        if model_file.name != MODEL_FILE or not path.is_file():
            raise PcmError(
                f"{model_file.name} has no labelled pieces to compare with, as they stay in the "
                "run that trained it. Give the run's folder as the model."
            )
        self.gallery = read_gallery(path)
        if self.gallery.features.shape[1] != width or set(self.gallery.labels) - set(classes):
            raise PcmError(f"{path}: belongs to another model. Use the run as it was trained.")
        self.directions = _unit(self.gallery.features)

    def most_like(self, features: np.ndarray, count: int) -> list[Match]:
        cosines = self.directions @ _unit(features)
        return [
            Match(n, self.gallery.names[n], self.gallery.labels[n], float(cosines[n]))
            for n in np.argsort(-cosines, stable=True)[:count].tolist()
        ]


def most_similar(query: np.ndarray, features: np.ndarray) -> list[tuple[int, float]]:
    """Every row of `features` with its cosine to `query`, the highest first."""
    cosines = (_unit(features) @ _unit(query)).clip(-1, 1)
    order = np.argsort(-cosines, stable=True)
    return list(zip(order.tolist(), cosines[order].tolist()))


def same_pieces(results: Sequence[Result]) -> np.ndarray:
    """For each result, the first one of the same piece: by fingerprint, and then by alignment."""
    clouds = [np.asarray(result.cloud) for result in results]
    with one_thread():
        prints = [fingerprint(cloud) for cloud in track(clouds, "Comparing", len(clouds))]
        return twin_groups(np.array(prints), clouds)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
