"""A run's settings beside its set, checked against each other before anything trains.

A setting takes effect or is refused. Only a shipped default may give way, and the run then records
the value that it used.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.augment import Augmentation
from pcmamba.datasets.prepared import UNLABELLED, PreparedSet, data_folder, open_set
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation.held_out import Episode, Splits, episodes, training_rows, training_splits
from pcmamba.models.base import Architecture
from pcmamba.models.lineage import Lineage
from pcmamba.presets import flattened, merged
from pcmamba.progress import log
from pcmamba.registry import registered, require_plugins
from pcmamba.runs import Run
from pcmamba.training.settings import (
    FEWEST_POINTS,
    TASKS_USING,
    Overrides,
    Settings,
    base_preset,
    resolve_settings,
    users_values,
    validated,
)

_POINT_COUNTS = (
    "model.patches",
    "model.patch_size",
    "model.neighbours",
    "model.points",
    "model.places",
)
_UPRIGHT_ONLY = ("shift", "spin", "turn")  # of `augment`


@dataclass(frozen=True)
class Job:
    """All that a run is made from."""

    model: str
    preset: str
    settings: Settings
    prepared: PreparedSet
    tensorboard: bool = False

    @property
    def folds(self) -> list[tuple[int, int, int]]:
        """(ways, shots, fold) for each short run of a few-shot job. Any other job has none."""
        settings = self.settings
        if settings.task != "few-shot":
            return []
        return list(product(settings.ways, settings.shots, range(settings.folds)))

    @property
    def training_rows(self) -> np.ndarray:
        settings = self.settings
        paper_protocol = settings.protocol == "paper"
        return training_rows(self.prepared, paper_protocol, settings.samples, settings.seed)

    def splits(self, ancestors: Lineage) -> Splits:
        return training_splits(
            self.prepared,
            self.training_rows,
            ancestors,
            labelled=self.settings.task != "reconstruction",
            paper_protocol=self.settings.protocol == "paper",
        )

    def episodes(self, ancestors: Lineage) -> list[Episode]:
        return episodes(self.prepared, self.folds, ancestors, self.settings.start)


def open_data(settings: Settings, data_dir: str | Path | None) -> PreparedSet:
    folder, fallback = data_folder(data_dir), settings.fallback_data
    if fallback and not (folder / settings.data).exists() and (folder / fallback).exists():
        return open_set(fallback, data_dir)
    return open_set(settings.data, data_dir)


def new_job(model: str, preset: str, prepared: PreparedSet, *overrides: Overrides) -> Job:
    job = Job(model, preset, resolve_settings(model, preset, *overrides), prepared)
    _require_trainable(job)
    return _fitted(job, flattened(users_values(preset, *overrides)))


def resumed_job(
    run: Run, model: str, preset: str, data_dir: str | Path | None, *overrides: Overrides
) -> Job:
    """The run goes on with its own settings, even if the shipped presets have changed since."""
    record = run.record
    assert record is not None
    require_plugins(record.environment.plugins if record.environment else [], run.path)
    stored = run.settings(Settings)
    other_preset = base_preset(preset) == preset != record.preset
    if model != record.model or other_preset:
        raise _started_otherwise(run, [f"{record.model} --preset {record.preset}"])
    asked = validated(merged(stored.model_dump(), users_values(preset, *overrides)))
    prepared = open_data(asked, data_dir)
    job, wanted = (_fitted(Job(model, preset, each, prepared), ()) for each in (stored, asked))
    before, now = (flattened(each.settings.model_dump()) for each in (job, wanted))
    if changed := [f"{key}={value}" for key, value in before.items() if now.get(key) != value]:
        raise _started_otherwise(run, changed)
    _require_trainable(job)
    return job


def _started_otherwise(run: Run, differences: list[str]) -> UsageError:
    return UsageError(
        f"{run.path}: was started with {', '.join(differences[:4])}. Resume it with the same "
        "settings, or use another --out."
    )


def _require_trainable(job: Job) -> None:
    prepared, task = job.prepared, job.settings.task
    labels = prepared.labels[job.training_rows]
    if len(labels) < 2:
        raise PcmError(f"{prepared.path}: has {len(labels)} training samples, and 2 are needed.")
    if prepared.index.handling.points < FEWEST_POINTS:
        raise PcmError(f"{prepared.path}: training needs clouds of {FEWEST_POINTS} points or more.")
    prepared.require_attributes(job.settings.model.inputs)
    if task != "reconstruction" and (labels == UNLABELLED).any():
        raise PcmError(f"{prepared.path}: has no labels. It can serve `pcm pretrain`.")
    if task == "parts" and prepared.parts is None:
        raise PcmError(f"{prepared.path}: has no part labels. Use another --data or --preset.")
    if task == "classes" and len(set(labels)) < 2:
        raise PcmError(f"{prepared.path}: a classifier needs training samples of two classes.")


def _fitted(job: Job, given: Collection[str]) -> Job:
    """With the values that will be used. Where one of the `given` keys would change, it raises."""
    if job.settings.minutes and "epochs" in given:
        raise UsageError("The setting epochs cannot take effect: minutes is set. Give one of them.")
    values = flattened(job.settings.model_dump())
    for key, usable, reason in _usable_values(job):
        if values[key] != usable and key in given:
            raise UsageError(f"The setting {key}={values[key]} cannot take effect: {reason}.")
        values[key] = usable

    # A batch is of up to `batch_size` samples, so here a small set is no fault of the user's.
    samples = max((w * s for w, s, _ in job.folds), default=len(job.training_rows))
    if values["batch_size"] > samples >= 2:
        if "batch_size" in given:
            log.info(f"There are {samples} training samples, so that is the batch_size.")
        values["batch_size"] = samples
    if values["fallback_data"] == job.prepared.name:
        values["data"] = job.prepared.name
    values["fallback_data"] = None
    return Job(job.model, job.preset, validated(merged(values)), job.prepared)


def _usable_values(job: Job) -> Iterator[tuple[str, Any, str]]:
    """Each setting that something limits: its key, its value within that limit, and the limit."""
    settings, handling = job.settings, job.prepared.index.handling
    for key, tasks in TASKS_USING.items():
        if settings.task not in tasks:
            reason = f"it is for the tasks {', '.join(tasks)}, and this one is {settings.task}"
            yield key, Settings.model_fields[key].default, reason
    if "smoothing" not in registered("loss", settings.loss).parameters:
        yield "smoothing", 0.0, f"the loss '{settings.loss}' has no parameter of that name"
    if inputs := settings.model.inputs:
        yield "foreign", 0.0, f"the made-up foreign objects have no {inputs[0]}"
    if handling.frame == "principal":
        for key in _UPRIGHT_ONLY:
            reason = f"the pieces of {job.prepared.name} are put in their principal frame"
            yield f"augment.{key}", Augmentation.model_fields[key].default, reason

    stored = f"{job.prepared.path} holds {handling.points} points a cloud"
    points = min(settings.points, handling.points)
    yield "points", points, stored
    yield "pool", min(settings.pool, handling.points), stored
    for key, value in flattened(settings.model.model_dump(), "model.").items():
        if key in _POINT_COUNTS and isinstance(settings.model, Architecture):
            yield key, np.minimum(value, points).tolist(), f"a cloud has {points} points"
    yield "final_lr", min(settings.final_lr, settings.lr), f"the rate falls from lr={settings.lr}"
