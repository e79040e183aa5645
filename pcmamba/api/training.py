"""`pcm finetune` and `pcm pretrain`."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pcmamba import distributed
from pcmamba.api.launch import on_devices
from pcmamba.api.session import session
from pcmamba.errors import UsageError
from pcmamba.presets import merged
from pcmamba.progress import duration, log
from pcmamba.report.training import draw_curves, draw_reconstructions
from pcmamba.runs import Run
from pcmamba.training.board import require_tensorboard
from pcmamba.training.job import Job, new_job, open_data, resumed_job
from pcmamba.training.settings import Overrides, as_mapping, resolve_settings
from pcmamba.training.trainer import Trained, train

LESS_MEMORY = "Start a run with a smaller --set batch_size=N or --set points=N, or a smaller model."


def finetune(
    model: str | Path,
    preset: str | Path,
    *,
    data: str | Path | None = None,
    start: str | Path | None = None,
    protocol: str | None = None,
    settings: Overrides = None,
    out: str | Path | None = None,
    resume: bool = False,
    dry_run: bool = False,
    tensorboard: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    devices: int = 1,
    backend: str | None = None,
) -> Trained:
    """Train `model` on labelled data. `start` is `--from`, and `settings` are `--set`.

    A `dry_run` writes nothing, and gives the settings as the result's `resolved`.
    """
    return on_devices(
        devices,
        _train,
        pretraining=False,
        model=str(model),
        preset=str(preset),
        changes=_changes(settings, data=data, start=start, protocol=protocol),
        out=out,
        resume=resume,
        dry_run=dry_run,
        tensorboard=tensorboard,
        data_dir=data_dir,
        device=device,
        backend=backend,
    )


def pretrain(
    model: str | Path,
    preset: str | Path = "shapenet",
    *,
    data: str | Path | None = None,
    start: str | Path | None = None,
    settings: Overrides = None,
    out: str | Path | None = None,
    resume: bool = False,
    dry_run: bool = False,
    tensorboard: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    devices: int = 1,
    backend: str | None = None,
) -> Trained:
    """Train `model` to rebuild masked patches of a set's training split, labelled or not."""
    return on_devices(
        devices,
        _train,
        pretraining=True,
        model=str(model),
        preset=str(preset),
        changes=_changes(settings, data=data, start=start),
        out=out,
        resume=resume,
        dry_run=dry_run,
        tensorboard=tensorboard,
        data_dir=data_dir,
        device=device,
        backend=backend,
    )


def _changes(settings: Overrides, **options: str | Path | None) -> dict[str, Any]:
    given = {key: str(value) for key, value in options.items() if value}
    return merged(given, as_mapping(settings))


def _train(
    pretraining: bool,
    model: str,
    preset: str,
    changes: dict[str, Any],
    out: str | Path | None,
    resume: bool,
    dry_run: bool,
    tensorboard: bool,
    data_dir: str | Path | None,
    device: str | None,
    backend: str | None,
) -> Trained:
    if resume and out is None:
        raise UsageError("--resume needs the --out of the run to continue.")
    if tensorboard:
        require_tensorboard()
    with session(device, backend, LESS_MEMORY) as own_device:
        if resume and out is not None and Run(out).record:
            job = resumed_job(Run(out), model, preset, data_dir, changes)
            _require_command_fits(job.settings.task, pretraining, preset)
        else:
            settings = resolve_settings(model, preset, changes)
            _require_command_fits(settings.task, pretraining, preset)
            job = new_job(model, preset, open_data(settings, data_dir), changes)
            if resume and out is not None:
                _warn_of_a_new_run(Run(out))
        if dry_run:
            resolved = job.settings.model_dump(mode="json")
            return Trained(run="", model=None, epochs=0, seconds=0, metrics={}, resolved=resolved)
        trained = train(replace(job, tensorboard=tensorboard), own_device, out, resume)
        if distributed.is_writer():
            _draw(job, trained)
    return trained


def _require_command_fits(task: str, pretraining: bool, preset: str) -> None:
    if task == "reconstruction" and not pretraining:
        raise UsageError(f"The preset {preset} is for `pcm pretrain`. Choose one with labels.")
    if task != "reconstruction" and pretraining:
        raise UsageError(
            f"The preset {preset} is for `pcm finetune`. To pre-train on its set, use --data."
        )


def _warn_of_a_new_run(run: Run) -> None:
    neighbours = [file.parent.name for file in run.path.parent.glob("*/run.json")]
    nearest = get_close_matches(run.path.name, neighbours, n=1)
    hint = f" Did you mean {run.path.parent / nearest[0]}?" if nearest else ""
    log.warning(f"{run.path}: holds no run to resume, so a new run starts from step 0.{hint}")


def _draw(job: Job, trained: Trained) -> None:
    run = Run(trained.run)
    written = [run.model_file, draw_curves(run)] if trained.model else [run.path]
    if job.settings.task == "reconstruction":
        splits = job.splits(run.lineage)
        shown = splits.val if len(splits.val) else splits.train
        written.append(draw_reconstructions(run, shown, job.settings.masks))
    log.info(f"Trained for {duration(trained.seconds)}. Wrote {', '.join(map(str, written))}.")
