"""`pcm profile`."""

from collections.abc import Sequence

from pcmamba.api.session import session
from pcmamba.errors import UsageError
from pcmamba.models.architectures import model_settings
from pcmamba.ops.devices import training_process
from pcmamba.profiling.costs import Cost, measure_costs, token_counts
from pcmamba.report.folders import announce
from pcmamba.report.profiling import write_profile

DEFAULT_MODELS = ("manbo", "point-mae")


def profile(
    models: str | Sequence[str] | None = None,
    *,
    tokens: str | Sequence[int] = "128..4096",
    batch_size: int = 1,
    device: str | None = None,
    backend: str | None = None,
) -> list[Cost]:
    """A row for each model, size and part, from forward passes with fresh weights."""
    names = [models] if isinstance(models, str) else models or DEFAULT_MODELS
    settings, sizes = {name: model_settings(name) for name in names}, token_counts(tokens)
    if batch_size < 1:
        raise UsageError(f"--batch-size must be at least 1, not {batch_size}.")
    remedy = "Lower --tokens or --batch-size."
    with session(device, backend, remedy) as own_device, training_process():
        rows = measure_costs(settings, sizes, batch_size, own_device)
        announce(write_profile(rows))
    return rows
