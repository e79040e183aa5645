"""`pcm profile`."""

from typing import Annotated

from typer import Argument, Option

from pcmamba.cli import options
from pcmamba.report import console

EXAMPLE = "pcm profile manbo point-mae --tokens 128..4096"


def command(
    models: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL]...",
            help=f"{', '.join(options.MODELS)}, a YAML file or a run.",
            autocompletion=options.completing(options.MODELS),
            show_default="manbo and point-mae",
        ),
    ] = None,
    tokens: Annotated[
        str, Option(help="Each power of two in a range, or a list: 64,100. A token is 16 points.")
    ] = "128..4096",
    batch_size: Annotated[int, Option(min=1, help="Clouds in each timed pass.")] = 1,
    task: Annotated[
        str | None, Option(metavar="classes|parts", show_default="a run's own, else classes")
    ] = None,
    settings: options.Overrides = None,
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Count a model's parameters and multiply-accumulates, and measure its time and memory."""
    from pcmamba.api.profiling import profile
    from pcmamba.report.profiling import show_profile

    rows = profile(
        models,
        tokens=tokens,
        batch_size=batch_size,
        task=task,
        settings=settings,
        device=device,
        backend=backend,
    )
    show_profile(rows, as_json)
    console.notice("Next: pcm finetune MODEL --preset PRESET")
