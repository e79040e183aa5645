"""`pcm embed`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.api.session import session
from pcmamba.datasets.prepared import UNLABELLED
from pcmamba.datasets.torch_dataset import Dataset
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation.features import features_of, subset_features
from pcmamba.evaluation.predict import Predictor
from pcmamba.evaluation.setup import require_same_input
from pcmamba.evaluation.subset import Subset
from pcmamba.inference.failures import row_for_failure
from pcmamba.inference.files import Paths, list_files, read_listed
from pcmamba.inference.result import Result
from pcmamba.inference.sampled import sample_pieces, sampling
from pcmamba.models.file import StoredModel, load_model
from pcmamba.progress import log, track
from pcmamba.storage import atomic_write


@dataclass(frozen=True)
class Embedding:
    features: np.ndarray  # (samples, width)
    ids: list[str]
    labels: np.ndarray | None  # into `classes`, or -1; None where no sample has one
    classes: list[str]
    errors: list[str]  # of the files that have no row


def embed(
    run: str | Path,
    paths: Paths | None = None,
    *,
    data: str | Path | None = None,
    split: str | None = None,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    device: str | None = None,
    backend: str | None = None,
) -> Embedding:
    """A model's features for each piece in `paths`, or for each sample of the set `data`."""
    if bool(paths) == (data is not None):
        raise UsageError("Give either files and folders, or --data NAME.")
    if paths and split:
        raise UsageError("--split is for --data. Leave it out.")
    file = None if out is None else Path(out).expanduser()
    if file:
        _require_replaceable(file)
    with session(device, backend, "Close other programs, or use --device cpu.") as own_device:
        stored = load_model(run, own_device)
        if data is not None:
            found = _of_set(stored, Dataset(data, split or "all", data_dir=data_dir))
        else:
            found = _of_files(stored, paths or (), file, backend)
    if file:
        arrays: dict[str, Any] = {"features": found.features, "ids": found.ids}
        if found.labels is not None:
            arrays |= {"labels": found.labels, "classes": found.classes}
        with atomic_write(file) as draft:
            np.savez(draft, **arrays)
    return found


def _require_replaceable(file: Path) -> None:
    """Scans come as .npz too."""
    if file.suffix != ".npz":
        raise UsageError(f"--out {file}: must end in .npz.")
    if file.exists():
        try:
            with np.load(file) as arrays:
                is_ours = (
                    {"features", "ids"} <= set(arrays) <= {"features", "ids", "labels", "classes"}
                )
        except Exception:  # numpy fails in many ways on what is no archive
            is_ours = False
        if not is_ours:
            raise UsageError(f"--out {file}: exists, and holds something else. Use another name.")


def _of_set(stored: StoredModel, data: Dataset) -> Embedding:
    if not len(data):
        raise PcmError(f"{data.prepared.path}: has no such samples. Choose another --split.")
    require_same_input(stored, data.prepared)
    predictor = Predictor(stored.network, stored.card)
    subset = Subset(data.prepared, data.rows, data.classes, data.labels)
    features = subset_features(predictor, subset, predictor.batch_size)
    labels = data.labels if (data.labels != UNLABELLED).any() else None
    return Embedding(features, data.ids, labels, data.classes, [])


def _of_files(
    stored: StoredModel, paths: Paths, out: Path | None, backend: str | None
) -> Embedding:
    listing = list_files(paths, [out] if out else [])
    listing.announce()
    predictor = Predictor(stored.network, stored.card)
    features, ids, errors = [], [], []
    for file in track(listing.files, "Encoding", len(listing.files)):
        with row_for_failure(file) as pieces, sampling(backend):
            scan = read_listed(file, textures=stored.card.model.sees_colours)
            pieces += sample_pieces(scan, str(file), stored.card)
        for piece in pieces:
            if isinstance(piece, Result):
                errors.append(str(piece.error))
                log.warning(errors[-1])
            else:
                features.append(features_of(predictor, piece.views.clouds[None]))
                ids.append(piece.known.name)
    if not features:
        raise PcmError("None of the files could be read, so nothing was written.")
    return Embedding(np.concatenate(features), ids, None, [], errors)
