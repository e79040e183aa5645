"""`finetune` and `pretrain`, as Python calls."""

from pathlib import Path

from pcmamba import distributed, ops
from pcmamba.errors import UsageError
from pcmamba.training.data import select
from pcmamba.training.few_shot import few_shot
from pcmamba.training.settings import Overrides, Settings, resolve_settings
from pcmamba.training.trainer import Trained, make_plan, open_data, train


def finetune(
    model: str,
    preset: str,
    *,
    data: str | None = None,
    start: str | Path | None = None,
    protocol: str | None = None,
    settings: Overrides = None,
    out: str | Path | None = None,
    resume: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    backend: str | None = None,
) -> Trained:
    """Train `model` on labelled data. `start` is `--from`, and `settings` are `--set`."""
    resolved = resolve_settings(model, preset, _options(data, start, protocol), settings)
    if resolved.task == "reconstruction":
        raise UsageError(f"The preset {preset} is for `pcm pretrain`. Choose one with labels.")
    return _launch(model, preset, resolved, out, resume, data_dir, device, backend)


def pretrain(
    model: str,
    preset: str = "shapenet",
    *,
    data: str | None = None,
    start: str | Path | None = None,
    settings: Overrides = None,
    out: str | Path | None = None,
    resume: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    backend: str | None = None,
) -> Trained:
    """Train `model` to rebuild masked patches of a set's training split, labelled or not."""
    resolved = resolve_settings(model, preset, _options(data, start), settings)
    if resolved.task != "reconstruction":
        raise UsageError(
            f"The preset {preset} is for `pcm finetune`. To pre-train on its set, use --data."
        )
    return _launch(model, preset, resolved, out, resume, data_dir, device, backend)


def _options(data: str | None, start: str | Path | None, protocol: str | None = None) -> Overrides:
    given = {"data": data, "start": start, "protocol": protocol}
    options: dict[str, str | None] = {key: str(value) for key, value in given.items() if value}
    return options | {"fallback_data": None} if data else options


def _launch(
    model: str,
    preset: str,
    settings: Settings,
    out: str | Path | None,
    resume: bool,
    data_dir: str | Path | None,
    device: str | None,
    backend: str | None,
) -> Trained:
    with ops.use_backend(backend), distributed.joined(device) as own_device:
        selection = select(open_data(settings, data_dir), settings)
        plan = make_plan(model, preset, settings, selection)
        if settings.task == "few-shot":
            return few_shot(plan, selection.prepared, own_device, out, resume)
        return train(plan, selection, own_device, out, resume)
