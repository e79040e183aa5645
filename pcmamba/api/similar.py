"""`pcmamba.similar` and `pcmamba.duplicates`: likenesses among scans that need no labels."""

from collections import defaultdict
from dataclasses import dataclass
from os.path import realpath
from pathlib import Path

import numpy as np

from pcmamba.errors import PcmError, UsageError
from pcmamba.inference.classifier import Classifier, load
from pcmamba.inference.files import Paths
from pcmamba.inference.result import Result
from pcmamba.inference.similar import most_similar, same_pieces
from pcmamba.progress import log


@dataclass(frozen=True)
class Likeness:
    file: str
    piece: int
    similarity: float  # the cosine between the model's features for the two


def similar(
    file: str | Path,
    folder: Paths,
    model: str | Path = "bundled",
    *,
    count: int = 10,
    device: str | None = None,
) -> list[Likeness]:
    """`pcm similar`: the pieces in `folder` that are most like the largest piece in `file`."""
    if count < 1:
        raise UsageError(f"--count {count}: must be 1 or more.")
    if Path(file).expanduser().is_dir():
        raise UsageError(f"{file}: a folder. Name one scan, and then the folder to search.")
    classifier = load(model, device)
    query, *_ = classifier.classify_files(file, cache=classifier.open_cache())
    if query.error:
        raise PcmError(query.error)
    itself = realpath(query.file or ""), 1
    pieces = [p for p in _pieces(classifier, folder) if (realpath(p.file or ""), p.piece) != itself]
    if not pieces:
        return []
    features = np.stack([np.asarray(piece.features) for piece in pieces])
    return [
        Likeness(pieces[row].file or "", pieces[row].piece or 1, cosine)
        for row, cosine in most_similar(np.asarray(query.features), features)[:count]
    ]


def duplicates(
    folder: Paths, model: str | Path = "bundled", *, device: str | None = None
) -> list[list[str]]:
    """`pcm similar --duplicates`: for each piece that was scanned more than once, its files."""
    return files_of(duplicate_pieces(folder, model, device))


def duplicate_pieces(folder: Paths, model: str | Path, device: str | None) -> list[list[Result]]:
    """The groups that span several files."""
    pieces, groups = _pieces(load(model, device), folder), defaultdict(list)
    for piece, first in zip(pieces, same_pieces(pieces)):
        groups[first].append(piece)
    return [group for group in groups.values() if len({piece.file for piece in group}) > 1]


def files_of(groups: list[list[Result]]) -> list[list[str]]:
    """Two scans of one tray are one group of files, whatever lies on it."""
    files = (tuple(dict.fromkeys(piece.file or "" for piece in group)) for group in groups)
    return [list(group) for group in dict.fromkeys(files)]


def _pieces(classifier: Classifier, folder: Paths) -> list[Result]:
    rows = list(classifier.classify_files(folder, cache=classifier.open_cache()))
    errors = [row.error for row in rows if row.error]
    if errors and len(errors) == len(rows):
        raise PcmError(errors[0])
    for error in errors:
        log.warning(f"Left out {error}")
    return [row for row in rows if not row.error]
