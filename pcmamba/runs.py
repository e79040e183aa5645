"""The run folder: what was asked for, how far it got, and the state to go on from."""

import csv
import io
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import Any

import torch

from pcmamba import __version__, distributed
from pcmamba.errors import PcmError, UsageError
from pcmamba.models.file import MODEL_FILE
from pcmamba.progress import log
from pcmamba.records import Record
from pcmamba.storage import write_lock, write_text
from pcmamba.training.settings import Settings, flattened
from pcmamba.versioning import dump_record, read_record

RUNS = Path("runs")


class Plan(Record):
    """What `run.json` holds."""

    model: str
    preset: str
    settings: Settings
    data_path: str
    data_digest: str  # of the training and validation samples
    versions: dict[str, str] = {
        "pcmamba": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }


class Seen(Record):
    """What `seen.json` holds: the samples and statues that shaped the weights, in any run."""

    train: list[str] = []
    val: list[str] = []
    groups: list[str] = []


class Outcome(Record):
    """What `result.json` holds once a run has ended."""

    epochs: int
    seconds: float
    metrics: dict[str, Any]


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.model_file = self.path / MODEL_FILE
        self.state_file = self.path / "state.safetensors"
        self.gallery_file = self.path / "gallery.safetensors"

    @property
    def plan(self) -> Plan | None:
        return self._read(Plan, "run.json")

    @property
    def seen(self) -> Seen:
        return self._read(Seen, "seen.json") or Seen()

    @property
    def outcome(self) -> Outcome | None:
        return self._read(Outcome, "result.json")

    @property
    def history(self) -> list[dict[str, float]]:
        """A row of `metrics.csv` for each finished epoch."""
        if not (file := self.path / "metrics.csv").is_file():
            return []
        rows = csv.DictReader(file.read_text("utf-8-sig", "replace").splitlines())
        try:
            return [{name: float(value) for name, value in row.items()} for row in rows]
        except (ValueError, TypeError):
            raise PcmError(f"{file}: damaged (it holds more than numbers).") from None

    def _read(self, kind: type[Any], name: str) -> Any:
        file = self.path / name
        return read_record(kind, file) if file.is_file() else None

    def write(self, record: Plan | Seen | Outcome) -> None:
        name = {Plan: "run.json", Seen: "seen.json", Outcome: "result.json"}[type(record)]
        if distributed.is_writer():
            write_text(self.path / name, dump_record(record))

    def write_history(self, history: list[dict[str, float]]) -> None:
        table = csv.DictWriter(text := io.StringIO(), list(history[0]))
        table.writeheader()
        table.writerows(row | {"epoch": int(row["epoch"])} for row in history)
        write_text(self.path / "metrics.csv", text.getvalue())


def free_folder(stem: str) -> Path:
    """`runs/<stem>`, or `<stem>-2` and so on if that is taken."""
    names = (RUNS / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def claim_run(plan: Plan, out: str | Path | None, resume: bool) -> Iterator[Run]:
    """Start a run, or go on with the same one, as its only writer. Nothing is overwritten."""
    if resume and out is None:
        raise UsageError("--resume needs the --out of the run to continue.")
    folder = out or free_folder(f"{plan.model}-{Path(plan.data_path).name}")
    run = Run(distributed.all_gather(folder)[0])
    with write_lock(run.path) if distributed.is_writer() else nullcontext():
        earlier = run.plan
        if earlier and resume:
            _require_same(run, earlier, plan)
        elif earlier:
            raise UsageError(
                f"{run.path}: already holds a run. Add --resume, or use another --out."
            )
        elif run.path.is_file() or any(run.path.glob("[!.]*")):
            raise UsageError(f"{run.path}: exists and is not a run. Use another --out.")
        distributed.barrier()  # everyone has looked before the writer writes
        for draft in run.path.glob(".*.partial.*") if distributed.is_writer() else ():
            draft.unlink()  # left by a kill
        if not earlier:
            run.write(plan)
        try:
            yield run
        except KeyboardInterrupt:
            log.info(f"Stopped. To go on, give the same command with --out {run.path} --resume.")
            raise


def _require_same(run: Run, earlier: Plan, plan: Plan) -> None:
    before, now = (flattened(each.settings.model_dump()) for each in (earlier, plan))
    if changed := [f"{key}={value}" for key, value in before.items() if now.get(key) != value]:
        raise UsageError(
            f"{run.path}: was started with {', '.join(changed[:4])}. Resume it with the same "
            "settings, or use another --out."
        )
    if earlier.data_digest != plan.data_digest:
        raise PcmError(
            f"{run.path}: the set {plan.data_path} has changed since the run began. Start a new "
            f"run, with --from {run.path} to keep what it learnt."
        )
