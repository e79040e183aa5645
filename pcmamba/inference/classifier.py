"""`pcmamba.load(...).classify(...)`: a trained model, applied to the user's scans."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, lru_cache, partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from pcmamba import ops
from pcmamba.errors import UsageError, unknown
from pcmamba.evaluation.predict import Predictions, Predictor, scan_views
from pcmamba.inference.answer import answer
from pcmamba.inference.cache import AnswerCache
from pcmamba.inference.failures import killed
from pcmamba.inference.file_jobs import (
    Job,
    Palette,
    Rows,
    SampledFile,
    finish_files,
    in_order,
    jobs_for,
    label_file,
    sample_file,
)
from pcmamba.inference.files import Listing, Paths
from pcmamba.inference.parts import category_number, label_parts
from pcmamba.inference.point_labels import vertex_labels
from pcmamba.inference.result import PartResult, Result
from pcmamba.inference.sampled import Painter, SampledPiece, sample_pieces, sampling
from pcmamba.models.file import load_model
from pcmamba.ops.devices import choose_device
from pcmamba.ops.process import one_thread
from pcmamba.parallel import ordered_map, ordered_map_of_batches
from pcmamba.progress import log
from pcmamba.registry import packed_plugins, unpack_plugins
from pcmamba.scans.handling import Axis, InputHandling
from pcmamba.scans.read import as_scan

if TYPE_CHECKING:
    from pcmamba.inference.similar import LabelledPieces, Match

FILE_SECONDS = 0.02  # the least that a file takes


def load(
    model: str | Path = "bundled",
    device: str | None = None,
    *,
    up: str | None = None,
    backend: str | None = None,
) -> Classifier:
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
        scan = as_scan(source, self.card.model.sees_colours)
        with sampling(self.backend):
            views = scan_views(scan, self.card)
        with ops.use_backend(self.backend), one_thread():
            predicted = self.predictor.classes(views.clouds[None])
        return vertex_labels(scan, views, predicted)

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
        jobs = jobs_for(paths, out)
        recalled = [
            cache.recall(file, bool(draw)) if cache and not out else None for file, _ in jobs
        ]
        if known := sum(map(bool, recalled)):
            log.info(f"{known:,} of {len(jobs):,} files were classified before by this model.")
        jobs = [job for job, rows in zip(jobs, recalled) if not rows]
        sample = partial(sample_file, card=self.card, backend=self.backend, draw=draw, cache=cache)
        at_once = 1 if out else self.predictor.pieces_at_once  # whole scans wait to be written
        if self.device.type == "cpu":
            work = partial(self._classify_batch, sample, cache)
            done = ordered_map_of_batches(work, jobs, len(jobs), killed, at_once, FILE_SECONDS)
        else:  # the cores read and sample, and this process alone feeds the accelerator
            sampled = ordered_map(sample, jobs, len(jobs), _lost)
            done = self._finish_in_batches(sampled, at_once, cache)
        return in_order(done, "Classifying", recalled)

    @cached_property
    def digest(self) -> str:
        """Of the weights and the card: it tells this model from every other."""
        digest = hashlib.sha256(self.card.model_dump_json().encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def open_cache(self) -> AnswerCache:
        """The answers that this model has given on this kind of device.

        Nothing is kept where an answer may rest on other files: a plug-in's code, or textures.
        """
        conditions = self.device.type, self.backend or ""
        keeps = not self.card.plugins and not self.card.model.sees_colours
        return AnswerCache(self.digest, *conditions, keeps=keeps)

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
        jobs = jobs_for(paths, out)
        work = partial(self._label_file, number, colours)
        if self.device.type == "cpu":
            done = ordered_map(work, jobs, len(jobs), partial(killed, kind=PartResult))
        else:
            done = (work(job) for job in jobs)
        return in_order(done, "Labelling", [None] * len(jobs))

    def similar(self, source: Any, count: int = 3) -> list[Match]:
        """The run's labelled pieces that are most like `source`, which may be a `Result`."""
        pieces = self.labelled_pieces
        result = source if isinstance(source, Result) else self.classify(source)
        return [] if result.features is None else pieces.most_like(result.features, count)

    @cached_property
    def labelled_pieces(self) -> LabelledPieces:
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
        number, scan = self._category(category), as_scan(source, self.card.model.sees_colours)
        file = scan.name if isinstance(source, str | os.PathLike) else None
        if number is not None:
            with ops.use_backend(self.backend):
                return iter([label_parts(self.predictor, scan, file, number)])
        with sampling(self.backend):
            pieces = sample_pieces(scan, file, self.card)
        return (answer(piece, self._predict([piece])[0], self.card) for piece in pieces)

    def _predict(self, pieces: Sequence[SampledPiece]) -> list[Predictions]:
        predicted = []
        with ops.use_backend(self.backend), one_thread():
            at_once = self.predictor.pieces_at_once
            for first in range(0, len(pieces), at_once):
                clouds = [piece.views.clouds for piece in pieces[first : first + at_once]]
                predicted += self.predictor.classes(np.stack(clouds)).each()
        return predicted

    def _classify_batch(
        self, sample: Callable[[Job], SampledFile], cache: AnswerCache | None, jobs: list[Job]
    ) -> list[list[Result]]:
        return self._finish([sample(job) for job in jobs], cache)

    def _finish_in_batches(
        self, files: Generator[SampledFile], at_once: int, cache: AnswerCache | None
    ) -> Generator[list[Result]]:
        with closing(files):
            for batch in batched(files, at_once):
                yield from self._finish(list(batch), cache)

    def _finish(self, files: list[SampledFile], cache: AnswerCache | None) -> list[list[Result]]:
        finished = list(finish_files(files, self._predict, self.card))
        for sampled, rows in zip(files, finished):
            file, stem = sampled.job
            if cache and sampled.pieces and not stem and (content := rows[0].content):
                cache.keep(file, content, rows, self.digest)
        return finished

    def _label_file(self, category: int, colours: Palette | None, job: Job) -> list[Result]:
        with ops.use_backend(self.backend):
            return label_file(job, self.predictor, category, colours)


def _lost(job: Job) -> SampledFile:
    return SampledFile(job, rows=killed(job))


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
