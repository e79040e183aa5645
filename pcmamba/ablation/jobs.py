"""A study's training runs, each named after all that decides its weights.

Equal runs therefore meet in one folder, and a changed setting or set never finds a stale run.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from pcmamba import __version__
from pcmamba.datasets.prepared import PreparedSet
from pcmamba.models.file import model_path
from pcmamba.runs import Run
from pcmamba.training.commands import finetune, pretrain
from pcmamba.training.settings import Settings
from pcmamba.training.trainer import open_data


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True, eq=False)
class Job:
    label: str  # after the first variant that needs it
    model: str
    preset: str
    settings: Settings
    prepared: PreparedSet
    run: Run
    after: "Job | None"  # the pre-training that it starts from

    @property
    def finished(self) -> bool:
        return self.run.outcome is not None

    def train(self, data_dir: str | Path | None, device: str | None) -> None:
        command = pretrain if self.settings.task == "reconstruction" else finetune
        command(
            self.model,
            self.preset,
            settings=self.settings.model_dump(mode="json"),
            out=self.run.path,
            resume=True,
            data_dir=data_dir,
            device=device,
        )


class Jobs:
    """Hands out one `Job` for each distinct run, in the order in which they can be trained."""

    def __init__(self, folder: Path, data_dir: str | Path | None) -> None:
        self.folder, self.data_dir = folder, data_dir
        self.by_name: dict[str, Job] = {}
        self._sets: dict[tuple[str, str | None], tuple[PreparedSet, str]] = {}

    def data(self, settings: Settings) -> tuple[PreparedSet, str]:
        """The set that `settings` name, and a digest of all that it holds."""
        names = settings.data, settings.fallback_data
        if names not in self._sets:
            prepared = open_data(settings, self.data_dir)
            content = hashlib.sha256(prepared.index.model_dump_json().encode())
            for array in (prepared.points, prepared.parts):
                content.update(b"" if array is None else array.data)
            self._sets[names] = prepared, content.hexdigest()
        return self._sets[names]

    def job(
        self, label: str, model: str, preset: str, settings: Settings, after: Job | None = None
    ) -> Job:
        prepared, content = self.data(settings)
        weights = after.run.path.name if after else _start_digest(settings.start)
        key = digest(__version__, settings.model_dump(mode="json"), content, weights)
        if after:
            settings = settings.model_copy(update={"start": str(after.run.path.resolve())})
        stage = "pretrained-" if settings.task == "reconstruction" else ""
        name = f"{model}-{stage}{prepared.name}-{key}"
        fresh = Job(label, model, preset, settings, prepared, Run(self.folder / name), after)
        return self.by_name.setdefault(name, fresh)


def _start_digest(start: str) -> str:
    if start == "scratch":
        return start
    with model_path(start).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
