"""`pcmamba.load(...).classify(...)`: a trained model, applied to the user's scans."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import torch

from pcmamba import ops
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.evaluation.predict import class_scores
from pcmamba.inference.files import Paths, list_files, read_listed
from pcmamba.inference.parts import category_number, free_names, label_points
from pcmamba.inference.result import PartResult, Result
from pcmamba.models.calibration import energy_score, probabilities
from pcmamba.models.file import load_model
from pcmamba.ops.devices import choose_device, one_thread, reuse_freed_memory
from pcmamba.parallel import ordered_map
from pcmamba.progress import log, track
from pcmamba.scans.handling import Axis, InputHandling
from pcmamba.scans.model_input import model_inputs, to_model_input
from pcmamba.scans.read import as_scan
from pcmamba.scans.scan import Scan
from pcmamba.scans.write import write_ply

if TYPE_CHECKING:
    from pcmamba.inference.similar import LabelledPieces, Match

# Draws of a scan, by whether it is cleaned. A second draw evens out the noise of resampling.
VIEWS = {True: 2, False: 1}
PICTURE_POINTS = 4096
Painter = Callable[[np.ndarray], Any]


def load(
    model: str | Path = "bundled",
    device: str | None = None,
    *,
    up: str | None = None,
    backend: str | None = None,
) -> "Classifier":
    """`model` is a run, a model file or `bundled`. `up` is the up axis of the scans to come."""
    return Classifier(model, device, up, backend)


@dataclass(frozen=True)
class _Sampled:
    known: Result  # all that needs no network
    clouds: np.ndarray | None = None  # (views, points, 3); None after an error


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
        self._arguments = self.path.resolve(), str(self.device), up, backend

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded_once, self._arguments  # a worker reads the file, and no weights travel

    def classify(self, source: Any, category: str | None = None) -> Result:
        """`source` is a path, (n, 3) points, a `Scan`, or an object of trimesh or Open3D.

        A part model needs the object's `category`, and returns a `PartResult`.
        """
        number, scan = self._category(category), as_scan(source)
        file = scan.name if isinstance(source, str | os.PathLike) else None
        if number is not None:
            return self._label(scan, file, number)
        result = self._score(_sample(scan, file, self.card.handling, self.backend, None))
        if result.error:
            raise PcmError(result.error)
        return result

    def classify_files(self, paths: Paths, draw: Painter | None = None) -> Iterator[Result]:
        """A result for every file in `paths` and their folders, with an `error` where it failed.

        `draw` makes each result's `picture` from the piece's points, in the model's frame.
        """
        if self.card.task == "parts":
            raise UsageError(f"{self.path}: labels parts, not classes. Call `label_files`.")
        files = list_files(paths)
        sample = partial(_sample_file, handling=self.card.handling, backend=self.backend, draw=draw)
        results: Iterator[Result]
        if self.device.type == "cpu":
            results = ordered_map(partial(self._classify_file, sample), files, len(files))
        else:  # the cores read and sample, and this process alone feeds the accelerator
            results = map(self._score, ordered_map(sample, files, len(files)))
        return iter(track(results, "Classifying", len(files)))

    def label_files(
        self,
        paths: Paths,
        out: str | Path,
        category: str | None = None,
        colours: Painter | None = None,
    ) -> Iterator[Result]:
        """With a part model: write a labelled copy of every file, under a new name in `out`.

        `colours` gives (n, 3) colours for (n,) parts.
        """
        if (number := self._category(category)) is None:
            raise UsageError(f"{self.path}: gives classes, not parts. Call `classify_files`.")
        files = list_files(paths)
        jobs = zip(files, free_names(files, Path(out)))
        work = partial(self._label_file, number, colours)
        on_cpu = self.device.type == "cpu"
        results = ordered_map(work, jobs, len(files)) if on_cpu else map(work, jobs)
        return iter(track(results, "Labelling", len(files)))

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

    def _classify_file(self, sample: Callable[[Path], _Sampled], file: Path) -> Result:
        reuse_freed_memory()
        return self._score(sample(file))

    def _score(self, sampled: _Sampled) -> Result:
        """A scan is a batch of its own, so no other file can touch its result."""
        if sampled.clouds is None:
            return sampled.known
        clouds, principal = (
            torch.from_numpy(sampled.clouds),
            self.card.handling.frame == "principal",
        )
        with ops.use_backend(self.backend), one_thread():
            logits, features = class_scores(self.network, clouds, principal)
        if not np.isfinite(logits).all():
            name = sampled.known.file or "the scan"
            error = f"{name}: its scores are not finite. Give it the size of the training data."
            return replace(sampled.known, error=error)
        logits, calibration = logits.reshape(1, -1, len(self.classes)), self.card.calibration
        chances = probabilities(logits, calibration.temperature if calibration else 1.0)[0]
        confidence, familiar = float(chances.max()), float(energy_score(logits)[0])
        return replace(
            sampled.known,
            label=self.classes[chances.argmax()],
            confidence=confidence,
            probabilities=dict(zip(self.classes, chances.tolist())),
            verdict=calibration.verdict(confidence, familiar) if calibration else None,
            features=features.mean(0),
        )

    def _label(self, scan: Scan, file: str | None, category: int) -> PartResult:
        with ops.use_backend(self.backend):
            labels = label_points(self.network, self.card, scan, category)
        first, end = self.card.part_offsets[category : category + 2]
        counts = np.bincount(labels, minlength=end).tolist()
        parts = {str(part): counts[part] for part in range(first, end)}
        name = self.classes[category]
        return PartResult(file, name, dropped=scan.dropped, parts=parts, labels=labels)

    def _label_file(self, category: int, colours: Painter | None, job: tuple[Path, Path]) -> Result:
        file, output = job
        try:
            scan = read_listed(file)
            result = self._label(scan, str(file), category)
        except PcmError as error:
            return PartResult(str(file), error=str(error))
        assert result.labels is not None
        paint = colours(result.labels) if colours else None
        write_ply(output, scan.vertices, scan.faces, paint, result.labels)
        return replace(result, output=str(output), labels=None)


@lru_cache(1)
def _loaded_once(*arguments: Any) -> Classifier:
    return Classifier(*arguments)


def _with_up(handling: InputHandling, up: str) -> InputHandling:
    if up.lower() not in get_args(Axis):
        raise unknown("--up", up, get_args(Axis))
    if handling.frame == "principal":
        log.info("--up changes nothing here: a fragment is put in its own principal frame.")
    return handling.model_copy(update={"up": up.lower()})


def _sample(
    scan: Scan, file: str | None, handling: InputHandling, backend: str | None, draw: Painter | None
) -> _Sampled:
    # Sampling is on the CPU.
    with ops.use_backend(None if backend == "triton" else backend), one_thread():
        clouds = model_inputs(scan, handling, VIEWS[handling.clean])
        dense = handling.model_copy(update={"points": PICTURE_POINTS})
        picture = draw(to_model_input(scan, dense)) if draw else None
    return _Sampled(Result(file, dropped=scan.dropped, picture=picture), clouds)


def _sample_file(
    file: Path, handling: InputHandling, backend: str | None, draw: Painter | None
) -> _Sampled:
    try:
        return _sample(read_listed(file), str(file), handling, backend, draw)
    except PcmError as error:
        return _Sampled(Result(str(file), error=str(error)))
