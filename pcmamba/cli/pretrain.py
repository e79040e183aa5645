"""`pcm pretrain`."""

import shlex
from typing import Annotated

from typer import Option

from pcmamba.cli import options
from pcmamba.cli.finetune import DryRun, Tensorboard
from pcmamba.report import console

EXAMPLE = "pcm pretrain manbo-small --data modelnet40 --set masks=[0.6,0.4,0.2]"


def command(
    model: options.PretrainableModel,
    preset: Annotated[str, Option(help="shapenet, or a YAML file.")] = "shapenet",
    data: options.Data = None,
    start: options.Start = None,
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
    """Pre-train by rebuilding masked patches, on any prepared set, labelled or not."""
    from pcmamba import distributed
    from pcmamba.api.training import pretrain
    from pcmamba.report.training import show_trained

    trained = pretrain(
        model,
        preset,
        data=data,
        start=start,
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
        if not dry_run:
            run = shlex.quote(trained.run)
            console.notice(f"Next: pcm finetune {model} --preset modelnet40 --from {run}")
