"""`pcm finetune`."""

import shlex
from typing import Annotated

from typer import Option

from pcmamba.cli import options
from pcmamba.report import console

EXAMPLE = "pcm finetune mlgtm-small --preset terracotta --set epochs=10"
DryRun = Annotated[
    bool,
    Option("--dry-run", help="Print the settings, as a file that --preset takes. Write nothing."),
]
Tensorboard = Annotated[
    bool, Option("--tensorboard", help="Also log to RUN/tensorboard. Needs that extra.")
]


def command(
    model: options.Model,
    preset: Annotated[
        str,
        Option(
            help=f"{', '.join(options.PRESETS)}, or a YAML file.",
            autocompletion=options.completing(options.PRESETS),
        ),
    ],
    data: options.Data = None,
    start: options.Start = None,
    protocol: Annotated[
        str | None,
        Option(
            metavar="validation|paper",
            help="`paper` trains on the validation samples too, and keeps the last epoch.",
            show_default="validation",
        ),
    ] = None,
    settings: options.Overrides = None,
    out: options.Out = None,
    resume: options.Resume = False,
    dry_run: DryRun = False,
    tensorboard: Tensorboard = False,
    data_dir: options.DataDir = None,
    device: options.Device = None,
    devices: options.Devices = 1,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Train a model for classes, parts or few-shot folds."""
    from pcmamba import distributed
    from pcmamba.api.training import finetune
    from pcmamba.report.training import show_trained

    trained = finetune(
        model,
        preset,
        data=data,
        start=start,
        protocol=protocol,
        settings=settings,
        out=out,
        resume=resume,
        dry_run=dry_run,
        tensorboard=tensorboard,
        data_dir=data_dir,
        device=device,
        devices=devices,
        backend=backend,
    )
    if distributed.is_writer():
        show_trained(trained, as_json)
        if trained.model:
            run = shlex.quote(trained.run)
            console.notice(f"Next: pcm eval {run}, or pcm classify FILE --model {run}")
