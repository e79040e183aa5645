"""A study's training runs, each named after all that decides its weights.

Equal runs therefore meet in one folder, and a changed setting, set, device or line of code never
finds a stale run.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from filelock import FileLock

from pcmamba.datasets.prepared import PreparedSet
from pcmamba.evaluation.ancestry import lineage_of
from pcmamba.evaluation.held_out import Splits
from pcmamba.models.file import model_path
from pcmamba.presets import short_name
from pcmamba.runs import Run
from pcmamba.training.job import Job, new_job, open_data
from pcmamba.training.settings import Overrides, resolve_settings
from pcmamba.training.trainer import environment, train


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


@contextmanager
def claimed(path: Path, wait: bool) -> Iterator[None]:
    """Commands take turns at `path`. Without `wait`, this may raise `Timeout`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.claim"), timeout=-1 if wait else 0):
        yield


@dataclass(frozen=True, eq=False)
class PlannedRun:
    label: str  # after the first variant that needs it
    job: Job
    folder: Run
    after: PlannedRun | None  # the pre-training that it starts from

    @property
    def finished(self) -> bool:
        return self.folder.result is not None

    @cached_property
    def splits(self) -> list[Splits]:
        """One, or one for each fold; as far as they are known before any pre-training has run."""
        job = self.job
        ancestors = [] if self.after else lineage_of(job.settings.start, job.prepared)
        if job.folds:
            return [episode.splits for episode in job.episodes(ancestors)]
        return [job.splits(ancestors)]

    def train(self, device: torch.device) -> None:
        train(self.job, device, self.folder.path, resume=True)


class Runs:
    """Hands out one `PlannedRun` for each distinct job, in an order in which they can train."""

    def __init__(self, folder: Path, data_dir: str | Path | None, device: torch.device) -> None:
        self.folder, self.data_dir, self.device = folder, data_dir, device
        self.by_name: dict[str, PlannedRun] = {}
        self._sets: dict[tuple[str, str | None], PreparedSet] = {}

    def job(self, model: str, preset: str, *overrides: Overrides) -> Job:
        """Each set is opened once, so it stays the same even if it is prepared again meanwhile."""
        settings = resolve_settings(model, preset, *overrides)
        names = settings.data, settings.fallback_data
        if names not in self._sets:
            opened = open_data(settings, self.data_dir)
            same = (each for each in self._sets.values() if each.path == opened.path)
            self._sets[names] = next(same, opened)
        return new_job(model, preset, self._sets[names], *overrides)

    def key(self, job: Job) -> str:
        """A digest of the job's settings, its set, and the code and machine that it would use."""
        return digest(
            job.settings.model_dump(mode="json"),
            job.prepared.identity,
            environment(job.settings, self.device).model_dump(),
            str(torch.__version__),
        )

    def planned(self, label: str, job: Job, after: PlannedRun | None = None) -> PlannedRun:
        weights = after.folder.path.name if after else _weights_digest(job.settings.start)
        stage = "pretrained-" if job.settings.task == "reconstruction" else ""
        name = (
            f"{short_name(job.model)}-{stage}{job.prepared.name}-{digest(self.key(job), weights)}"
        )
        if after:
            start = str(after.folder.path.resolve())
            job = replace(job, settings=job.settings.model_copy(update={"start": start}))
        return self.by_name.setdefault(name, PlannedRun(label, job, Run(self.folder / name), after))


def _weights_digest(start: str) -> str:
    if start == "scratch":
        return start
    with model_path(start).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
