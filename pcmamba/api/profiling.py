"""`pcm profile`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pcmamba import registry
from pcmamba.api.session import session
from pcmamba.errors import UsageError, unknown
from pcmamba.models.architectures import changed_settings, named_model
from pcmamba.models.file import read_card
from pcmamba.ops.process import training_process
from pcmamba.presets import is_file_name, merged, preset_names
from pcmamba.profiling.costs import (
    CLASSES,
    PART_CATEGORIES,
    PARTS,
    Cost,
    Subject,
    measure_costs,
    token_counts,
)
from pcmamba.report.folders import announce
from pcmamba.report.profiling import write_profile
from pcmamba.training.settings import Overrides, as_mapping

DEFAULT_MODELS = ("manbo", "point-mae")
TASKS = ("classes", "parts")


def profile(
    models: str | Path | Sequence[str | Path] | None = None,
    *,
    tokens: str | Sequence[int] = "128..4096",
    batch_size: int = 1,
    task: str | None = None,
    settings: Overrides = None,
    device: str | None = None,
    backend: str | None = None,
) -> list[Cost]:
    """A row for each model, size and part, from forward passes with fresh weights.

    A model may be a run. `settings` change `model.*` keys, and `task` is `classes` or `parts`.
    """
    names = [models] if isinstance(models, str | Path) else models or DEFAULT_MODELS
    changes = merged(as_mapping(settings))
    if others := changes.keys() - {"model"}:
        raise UsageError(f"--set {min(others)}: only `model.*` settings change a profile.")
    if not isinstance(own := changes.get("model", {}), dict):
        raise UsageError("--set model: name one of its settings, such as model.depth=6.")
    if task not in (None, *TASKS):
        raise unknown("task", str(task), TASKS)
    if "patches" in own:
        raise UsageError("--set model.patches: the number of patches is --tokens.")
    subjects = {str(name): _subject(str(name), task, own) for name in names}
    sizes = token_counts(tokens)
    if batch_size < 1:
        raise UsageError(f"--batch-size must be at least 1, not {batch_size}.")
    remedy = "Lower --tokens or --batch-size."
    with session(device, backend, remedy) as own_device, training_process():
        rows = measure_costs(subjects, sizes, batch_size, own_device)
        announce(write_profile(rows))
    return rows


def _subject(name: str, task: str | None, changes: dict[str, Any]) -> Subject:
    is_model = is_file_name(name) or name in (*preset_names("models"), *registry.names("model"))
    if is_model or not (name == "bundled" or Path(name).expanduser().exists()):
        values = named_model(name).model
    else:
        card = read_card(name)
        values = card.model.model_dump()
        if card.task in TASKS and task in (None, card.task):
            parts = max(card.part_offsets, default=0)
            return Subject(changed_settings(values, changes), len(card.classes), parts)
    settings = changed_settings(values, changes)
    return (
        Subject(settings, PART_CATEGORIES, PARTS) if task == "parts" else Subject(settings, CLASSES)
    )
