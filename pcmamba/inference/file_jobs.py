"""The work on listed files, from reading each to writing what was asked for. Any file may fail."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.evaluation.predict import Predictions, Predictor
from pcmamba.inference.answer import answer
from pcmamba.inference.cache import AnswerCache
from pcmamba.inference.failures import row_for_failure
from pcmamba.inference.files import (
    LABELLED_COPY,
    Listing,
    Paths,
    free_stems,
    list_files,
    read_listed,
)
from pcmamba.inference.parts import label_parts
from pcmamba.inference.result import PartResult, Result
from pcmamba.inference.sampled import Painter, SampledPiece, sample_pieces, sampling
from pcmamba.models.file import ModelCard
from pcmamba.models.point_labels import COLOURS
from pcmamba.ops.process import reusing_freed_memory
from pcmamba.progress import track
from pcmamba.scans.write import write_ply

Job = tuple[Path, Path | None]  # a scan, and how the names of its outputs begin
Palette = Callable[[np.ndarray], np.ndarray]
Rows = Generator[Result]


@dataclass(frozen=True)
class SampledFile:
    job: Job
    pieces: Sequence[SampledPiece] = ()
    rows: Sequence[Result] = ()  # in place of pieces: kept answers, or why the file failed


def jobs_for(paths: Paths | Listing, out: str | Path | None) -> list[Job]:
    folder = None if out is None else Path(out).expanduser()
    listing = paths
    if not isinstance(listing, Listing):
        listing = list_files(listing, [folder] if folder else [])
    listing.announce()
    return list(zip(listing.files, free_stems(listing.files, folder) if folder else repeat(None)))


def sample_file(
    job: Job, card: ModelCard, backend: str | None, draw: Painter | None, cache: AnswerCache | None
) -> SampledFile:
    file, stem = job
    with row_for_failure(file) as failure, sampling(backend):
        content = None
        with suppress(OSError, PcmError):  # reading it says more
            content = cache.content(file) if cache and file.is_file() else None
        if cache and content and not stem and (kept := cache.rows(file, content, bool(draw))):
            return SampledFile(job, rows=kept)
        scan = read_listed(file, textures=bool(stem) or card.model.sees_colours)
        pieces = sample_pieces(scan, str(file), card, draw, keep_scans=bool(stem))
        known = (replace(piece, known=replace(piece.known, content=content)) for piece in pieces)
        return SampledFile(job, list(known))
    return SampledFile(job, rows=failure)


def finish_files(
    files: Sequence[SampledFile],
    predict: Callable[[Sequence[SampledPiece]], list[Predictions]],
    card: ModelCard,
) -> Iterator[list[Result]]:
    """Each file's rows. Their pieces share the network's calls, unless that fails."""
    predicted: Iterator[Predictions] | None = None
    with suppress(Exception):  # each file is then tried alone, and the one at fault says why
        predicted = iter(predict([piece for file in files for piece in file.pieces]))
    for sampled in files:
        file, stem = sampled.job
        own = [next(predicted) for _ in sampled.pieces] if predicted else None
        with row_for_failure(file) as rows:
            rows += sampled.rows
            for piece, predictions in zip(sampled.pieces, own or predict(sampled.pieces)):
                result = answer(piece, predictions, card)
                rows.append(_written(piece, result, stem) if stem else result)
        yield rows


def _written(piece: SampledPiece, result: Result, stem: Path) -> Result:
    output, scan = f"{stem}.piece-{result.piece}.ply", piece.scan
    assert scan is not None
    write_ply(output, scan.vertices, scan.faces, scan.colours, normals=scan.normals)
    if result.labels is not None:
        paint = np.array(list(COLOURS.values()))[result.labels]
        copy = f"{stem}.piece-{result.piece}{LABELLED_COPY}"
        write_ply(copy, scan.vertices, scan.faces, paint, result.labels)
    return replace(result, output=output, labels=None)


def label_file(
    job: Job, predictor: Predictor, category: int, colours: Palette | None
) -> list[Result]:
    file, stem = job
    with row_for_failure(file, PartResult) as rows:
        scan = read_listed(file, textures=predictor.card.model.sees_colours)
        result = label_parts(predictor, scan, str(file), category)
        assert result.labels is not None
        paint, output = colours(result.labels) if colours else None, f"{stem}{LABELLED_COPY}"
        write_ply(output, scan.vertices, scan.faces, paint, result.labels)
        rows.append(replace(result, output=output, labels=None))
    return rows


def in_order(
    files: Generator[list[Result]],
    description: str,
    recalled: list[list[Result] | None],
) -> Rows:
    """`files` gives the rows of each file that is None in `recalled`."""
    with closing(files), reusing_freed_memory():  # closing stops the workers
        new = iter(track(files, description, recalled.count(None)))
        for rows in recalled:
            yield from rows or next(new)
        next(new, None)  # ends the display
