"""The run folder: what was asked for, what it has seen, how far it got, and how to go on."""

import csv
import hashlib
import io
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import torch

from pcmamba import __version__, distributed
from pcmamba.errors import PcmError, UsageError
from pcmamba.models.calibration import Calibration
from pcmamba.models.file import MODEL_FILE, read_card
from pcmamba.models.gallery import GALLERY_FILE
from pcmamba.models.lineage import Lineage
from pcmamba.presets import short_name
from pcmamba.progress import log
from pcmamba.records import Record
from pcmamba.registry import PluginUse
from pcmamba.scans.handling import InputHandling
from pcmamba.storage import write_lock, write_text
from pcmamba.versioning import dump_record, read_record

RUNS = Path("runs")
# Packages that can change neither weights nor scores, and stay out of the code's digest.
_PRESENTATION = ("api", "cli", "inference", "overview.py", "profiling", "report", "review")


class Environment(Record):
    """What decides a run's weights, besides its settings and its data."""

    code: str
    device: str
    backend: str
    precision: str
    processes: int
    plugins: list[PluginUse] = []


class RunRecord(Record):
    """What `run.json` holds."""

    model: str
    preset: str
    settings: dict[str, Any]  # as they were used; `Run.settings` reads them
    data_path: str
    data_digest: str  # of the training and validation samples
    handling: InputHandling | None = None  # the set's
    environment: Environment | None = None
    resumed_in: list[Environment] = []  # where that differed
    versions: dict[str, str] = {
        "pcmamba": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }


class SeenRecord(Record):
    """What `seen.json` holds: the same as the model file, but from the first step on."""

    lineage: Lineage


class RunResult(Record):
    """What `result.json` holds once a run has ended."""

    epochs: int
    seconds: float
    metrics: dict[str, Any]
    calibration: Calibration | None = None

    @property
    def episodes(self) -> dict[str, dict[str, Any]]:
        """Of a few-shot run: the mean, std and scores for each size, such as 5way_10shot."""
        return {size: each for size, each in self.metrics.items() if isinstance(each, dict)}


_FILES: dict[type[Record], str] = {
    RunRecord: "run.json",
    SeenRecord: "seen.json",
    RunResult: "result.json",
}


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.model_file = self.path / MODEL_FILE
        self.state_file = self.path / "state.safetensors"
        self.gallery_file = self.path / GALLERY_FILE
        self.history_file = self.path / "metrics.csv"
        self.spare_history_file = self.path / "metrics-latest.csv"

    @property
    def record(self) -> RunRecord | None:
        return self._read(RunRecord)

    @property
    def lineage(self) -> Lineage:
        seen = self._read(SeenRecord)
        return seen.lineage if seen else []

    @property
    def result(self) -> RunResult | None:
        return self._read(RunResult)

    def settings[R: Record](self, kind: type[R]) -> R:
        return read_record(kind, self.path / _FILES[RunRecord], "settings")

    def _read[R: Record](self, kind: type[R]) -> R | None:
        file = self.path / _FILES[kind]
        return read_record(kind, file) if file.is_file() else None

    def write(self, record: RunRecord | SeenRecord | RunResult) -> None:
        if distributed.is_writer():
            write_text(self.path / _FILES[type(record)], dump_record(record))

    @property
    def history(self) -> list[dict[str, float]]:
        """The losses and scores of each finished epoch."""
        file = self.spare_history_file if self.spare_history_file.is_file() else self.history_file
        if not file.is_file():
            return []
        rows = csv.DictReader(file.read_text("utf-8-sig", "replace").splitlines())
        try:
            return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]
        except ValueError, TypeError:
            raise PcmError(f"{file}: damaged (it holds more than numbers).") from None

    def write_history(self, history: list[dict[str, float]]) -> None:
        """Windows refuses to replace a file that Excel has open. That must not end a run."""
        columns = list(dict.fromkeys(name for row in history for name in row))
        table = csv.DictWriter(text := io.StringIO(), columns)
        table.writeheader()
        table.writerows(row | {"epoch": int(row["epoch"])} for row in history)
        spare = self.spare_history_file
        try:
            write_text(self.history_file, text.getvalue())
            spare.unlink(missing_ok=True)
        except PermissionError:
            if not spare.exists():
                log.warning(f"{self.history_file}: open in another program. Writing {spare.name}.")
            with suppress(PermissionError):  # the state holds the history too
                write_text(spare, text.getvalue())


def run_of(source: str | Path) -> Run | None:
    """The run that `source` is, or whose model file it is."""
    path = Path(source)
    run = Run(path.parent if path.name == MODEL_FILE else path)
    return run if source != "bundled" and run.record else None


@cache
def code_digest() -> str:
    """Of the source that trains and scores, so that an edit of it is noticed."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for file in sorted(package.rglob("*.py"), key=Path.as_posix):
        if file.relative_to(package).parts[0] not in _PRESENTATION:
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def free_folder(stem: str) -> Path:
    """`runs/<stem>`, or `<stem>-2` and so on if that is taken."""
    names = (RUNS / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def claim_run(record: RunRecord, out: str | Path | None, resume: bool) -> Iterator[Run]:
    """Start a run, or go on with the same one, as its only writer. Nothing is overwritten."""
    folder = out or free_folder(f"{short_name(record.model)}-{Path(record.data_path).name}")
    run = Run(distributed.all_gather(folder)[0])
    with write_lock(run.path) if distributed.is_writer() else nullcontext():
        earlier = run.record
        if earlier and resume:
            _require_same_data(run, earlier, record)
        elif earlier:
            raise UsageError(
                f"{run.path}: already holds a run. Add --resume, or use another --out."
            )
        elif run.path.is_file() or any(run.path.glob("[!.]*")):
            raise UsageError(f"{run.path}: exists and is not a run. Use another --out.")
        distributed.barrier()  # everyone has looked before the writer writes
        if distributed.is_writer():
            for draft in run.path.glob(".*.partial.*"):  # left by a kill
                draft.unlink()
        if earlier:
            _note_environment(run, earlier, record.environment)
        else:
            run.write(record)
        try:
            yield run
        except KeyboardInterrupt:
            log.info(f"Stopped. To go on, give the same command with --out {run.path} --resume.")
            raise


def _require_same_data(run: Run, earlier: RunRecord, record: RunRecord) -> None:
    change = "has changed" if earlier.data_digest != record.data_digest else ""
    then, now = earlier.handling, record.handling
    if then is None and run.model_file.is_file():  # format 1 has it in the model file alone
        then = read_card(run.model_file).handling
    if then and now:
        compared = ["frame", "clean"] if now.frame == "principal" else ["frame", "clean", "up"]
        for key in compared:
            if getattr(then, key) != getattr(now, key):
                change = f"has changed from {key}={getattr(then, key)} to {getattr(now, key)}"
    if change:
        raise PcmError(
            f"{run.path}: the set {record.data_path} {change} since the run began. Start a new "
            f"run, with --from {run.path} to keep what it learnt."
        )


def _note_environment(run: Run, earlier: RunRecord, now: Environment | None) -> None:
    then = earlier.resumed_in[-1] if earlier.resumed_in else earlier.environment
    if then is None or now is None or then == now:
        return
    changes = ", ".join(
        f"{key} {value} (now {getattr(now, key)})"
        for key, value in then
        if value != getattr(now, key)
    )
    if run.result:
        log.warning(f"{run.path}: had ended already, with {changes}. Its result is the old one.")
    else:
        log.warning(f"{run.path}: has so far run with {changes}.")
        run.write(earlier.model_copy(update={"resumed_in": [*earlier.resumed_in, now]}))
