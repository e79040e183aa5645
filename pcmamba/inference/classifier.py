"""`pcmamba.load(...).classify(...)`: a trained model, applied to the user's scans."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from pcmamba import ops
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.evaluation.predict import Predictor, scan_views
from pcmamba.inference.answer import answer
from pcmamba.inference.cache import AnswerCache
from pcmamba.inference.failures import killed, row_for_failure
from pcmamba.inference.files import (
    LABELLED_COPY,
    Listing,
    Paths,
    free_stems,
    list_files,
    read_listed,
)
from pcmamba.inference.parts import category_number, label_parts
from pcmamba.inference.point_labels import vertex_labels
from pcmamba.inference.result import PartResult, Result
from pcmamba.inference.sampled import Painter, SampledPiece, sample_pieces
from pcmamba.models.file import ModelCard, load_model
from pcmamba.models.point_labels import COLOURS
from pcmamba.ops.devices import choose_device
from pcmamba.ops.process import one_thread, reusing_freed_memory
from pcmamba.parallel import ordered_map
from pcmamba.progress import log, track
from pcmamba.registry import packed_plugins, unpack_plugins
from pcmamba.scans.handling import Axis, InputHandling
from pcmamba.scans.read import as_scan
from pcmamba.scans.write import write_ply

if TYPE_CHECKING:
    from pcmamba.inference.similar import LabelledPieces, Match

Job = tuple[Path, Path | None]  # a scan, and how the names of its outputs begin
Palette = Callable[[np.ndarray], np.ndarray]
Rows = Generator[Result, None, None]


def load(
    model: str | Path = "bundled",
    device: str | None = None,
    *,
    up: str | None = None,
    backend: str | None = None,
) -> "Classifier":
    """`model` is a run, a model file or `bundled`. `up` is the up axis of the scans to come."""
    return Classifier(model, device, up, backend)


class Classifier:
    def __init__(
        self, model: str | Path, device: str | None, up: str | None, backend: str | None
    ) -> None:
        self.device, self.backend = choose_device(device), backend
        with ops.use_backend(backend):  # which refuses a back end that cannot run
            stored = load_model(model, self.device)
        self.path, self.card, self.classes = stored.path, stored.card, stored.card.classes
        self.network: Any = stored.network
        self.is_bundled = model == "bundled"
        if self.card.task == "reconstruction":
            raise UsageError(
                f"{model}: a pre-trained encoder, which knows no classes yet. Train it with: "
                f'pcm finetune {self.card.name} --preset PRESET --from "{model}"'
            )
        if up is not None:
            self.card = self.card.model_copy(update={"handling": _with_up(self.card.handling, up)})
        self.predictor = Predictor(self.network, self.card)
        self._arguments = self.path.resolve(), str(self.device), up, backend

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker reads the file, and no weights travel.
        return _loaded_once, (packed_plugins(), *self._arguments)

    def classify(self, source: Any, category: str | None = None) -> Result:
        """The result for the largest piece in `source`: see `classify_pieces`."""
        return next(self._results(source, category))

    def classify_pieces(self, source: Any, category: str | None = None) -> list[Result]:
        """`source` is a path, (n, 3) points, a `Scan`, or an object of trimesh or Open3D.

        A part model needs the object's `category`, and gives one `PartResult`.
        """
        return list(self._results(source, category))

    def label_points(self, source: Any) -> np.ndarray:
        """What each vertex of `source`, taken as one piece, is: indices of `card.point_labels`."""
        if not self.card.point_labels:
            raise UsageError(f"{self.path}: was not trained on figures with labelled points.")
        scan = as_scan(source)
        with _sampling(self.backend):
            views = scan_views(scan, self.card)
        with ops.use_backend(self.backend), one_thread():
            predicted = self.predictor.classes(views[None])
        with _sampling(self.backend):
            return vertex_labels(scan, self.card, predicted)

    def classify_files(
        self,
        paths: Paths | Listing,
        draw: Painter | None = None,
        out: str | Path | None = None,
        cache: AnswerCache | None = None,
    ) -> Rows:
        """A result for every piece in `paths` and their folders, or a file's `error`.

        `draw` makes each result's `picture`, and each piece is written to the folder `out`.
        With a `cache` from `open_cache`, only new files are classified.
        """
        if self.card.task == "parts":
            raise UsageError(f"{self.path}: labels parts, not classes. Call `label_files`.")
        jobs = _jobs(paths, out)
        recalled = [
            cache.recall(file, bool(draw)) if cache and not out else None for file, _ in jobs
        ]
        if known := sum(map(bool, recalled)):
            log.info(f"{known:,} of {len(jobs):,} files were classified before by this model.")
        jobs = [job for job, rows in zip(jobs, recalled) if not rows]
        sample = partial(_sample_file, card=self.card, backend=self.backend, draw=draw, cache=cache)
        if self.device.type == "cpu":
            done = ordered_map(partial(self._classify_file, sample, cache), jobs, len(jobs), killed)
        else:  # the cores read and sample, and this process alone feeds the accelerator
            sampled = ordered_map(sample, jobs, len(jobs), killed)
            done = (self._finish_file(job, pieces, cache) for job, pieces in zip(jobs, sampled))
        return _rows(done, "Classifying", recalled)

    @cached_property
    def digest(self) -> str:
        """Of the weights and the card: it tells this model from every other."""
        digest = hashlib.sha256(self.card.model_dump_json().encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def open_cache(self) -> AnswerCache:
        """The answers that this model has given on this kind of device.

        A plug-in's code may depend on anything, so nothing is kept for a model that needs one.
        """
        conditions = self.device.type, self.backend or ""
        return AnswerCache(self.digest, *conditions, keeps=not self.card.plugins)

    def label_files(
        self,
        paths: Paths | Listing,
        out: str | Path,
        category: str | None = None,
        colours: Palette | None = None,
    ) -> Rows:
        """With a part model: write a labelled copy of every file, under a new name in `out`.

        `colours` gives (n, 3) colours for (n,) parts.
        """
        if (number := self._category(category)) is None:
            raise UsageError(f"{self.path}: gives classes, not parts. Call `classify_files`.")
        jobs = _jobs(paths, out)
        work = partial(self._label_file, number, colours)
        if self.device.type == "cpu":
            done = ordered_map(work, jobs, len(jobs), partial(killed, kind=PartResult))
        else:
            done = (work(job) for job in jobs)
        return _rows(done, "Labelling", [None] * len(jobs))

    def similar(self, source: Any, count: int = 3) -> "list[Match]":
        """The run's labelled pieces that are most like `source`, which may be a `Result`."""
        pieces = self.labelled_pieces
        result = source if isinstance(source, Result) else self.classify(source)
        return [] if result.features is None else pieces.most_like(result.features, count)

    @cached_property
    def labelled_pieces(self) -> "LabelledPieces":
        from pcmamba.inference.similar import LabelledPieces

        if self.card.task == "parts":
            raise UsageError(f"{self.path}: labels parts, and keeps no pieces to compare with.")
        return LabelledPieces(self.path, self.classes, self.network.output.in_features)

    def _category(self, name: str | None) -> int | None:
        if self.card.task == "parts":
            return category_number(self.card, name)
        if name is not None:
            raise UsageError("--category is for a model that labels parts. Leave it out.")
        return None

    def _results(self, source: Any, category: str | None) -> Iterator[Result]:
        number, scan = self._category(category), as_scan(source)
        file = scan.name if isinstance(source, str | os.PathLike) else None
        if number is not None:
            with ops.use_backend(self.backend):
                return iter([label_parts(self.predictor, scan, file, number)])
        with _sampling(self.backend):
            return map(self._answer, sample_pieces(scan, file, self.card))

    def _answer(self, piece: SampledPiece) -> Result:
        with ops.use_backend(self.backend), one_thread():
            return answer(piece, self.predictor)

    def _classify_file(
        self, sample: Callable[[Job], list[Any]], cache: AnswerCache | None, job: Job
    ) -> list[Result]:
        return self._finish_file(job, sample(job), cache)

    def _finish_file(self, job: Job, pieces: list[Any], cache: AnswerCache | None) -> list[Result]:
        """`pieces` are sampled ones, or rows already: kept ones, or that of a file that failed."""
        file, stem = job
        if isinstance(pieces[0], Result):
            return pieces
        with row_for_failure(file) as rows:
            for piece in pieces:
                result = self._answer(piece)
                if stem:
                    output, scan = f"{stem}.piece-{result.piece}.ply", piece.scan
                    write_ply(output, scan.vertices, scan.faces, scan.colours, normals=scan.normals)
                    if result.labels is not None:
                        paint = np.array(list(COLOURS.values()))[result.labels]
                        copy = f"{stem}.piece-{result.piece}{LABELLED_COPY}"
                        write_ply(copy, scan.vertices, scan.faces, paint, result.labels)
                    result = replace(result, output=output, labels=None)
                rows.append(result)
            if cache and not stem and (content := rows[0].content):
                cache.keep(file, content, rows, self.digest)
        return rows

    def _label_file(self, category: int, colours: Palette | None, job: Job) -> list[Result]:
        file, stem = job
        with row_for_failure(file, PartResult) as rows, ops.use_backend(self.backend):
            scan = read_listed(file)
            result = label_parts(self.predictor, scan, str(file), category)
            assert result.labels is not None
            paint, output = colours(result.labels) if colours else None, f"{stem}{LABELLED_COPY}"
            write_ply(output, scan.vertices, scan.faces, paint, result.labels)
            rows.append(replace(result, output=output, labels=None))
        return rows


@lru_cache(1)
def _loaded_once(plugins: bytes, *arguments: Any) -> Classifier:
    unpack_plugins(plugins)
    return Classifier(*arguments)


def _with_up(handling: InputHandling, up: str) -> InputHandling:
    if up.lower() not in get_args(Axis):
        raise unknown("--up", up, get_args(Axis))
    if handling.frame == "principal":
        log.info("--up changes nothing here: a fragment is put in its own principal frame.")
    return handling.model_copy(update={"up": up.lower()})


def _jobs(paths: Paths | Listing, out: str | Path | None) -> list[Job]:
    folder = None if out is None else Path(out).expanduser()
    listing = paths
    if not isinstance(listing, Listing):
        listing = list_files(listing, [folder] if folder else [])
    listing.announce()
    return list(zip(listing.files, free_stems(listing.files, folder) if folder else repeat(None)))


def _rows(
    files: Generator[list[Result], None, None],
    description: str,
    recalled: list[list[Result] | None],
) -> Rows:
    """`files` gives the rows of each file that is None in `recalled`."""
    with closing(files), reusing_freed_memory():  # closing stops the workers
        new = iter(track(files, description, recalled.count(None)))
        for rows in recalled:
            yield from rows or next(new)
        next(new, None)  # ends the display


@contextmanager
def _sampling(backend: str | None) -> Iterator[None]:
    """Sampling is on the CPU."""
    with ops.use_backend(None if backend == "triton" else backend), one_thread():
        yield


def _sample_file(
    job: Job, card: ModelCard, backend: str | None, draw: Painter | None, cache: AnswerCache | None
) -> list[Any]:
    file, stem = job
    with row_for_failure(file) as pieces, _sampling(backend):
        content = None
        with suppress(OSError, PcmError):  # reading it says more
            content = cache.content(file) if cache and file.is_file() else None
        if cache and content and not stem and (kept := cache.rows(file, content, bool(draw))):
            return kept
        scan = read_listed(file, textures=bool(stem))
        for piece in sample_pieces(scan, str(file), card, draw, keep_scans=bool(stem)):
            pieces.append(replace(piece, known=replace(piece.known, content=content)))
    return pieces
