"""`pcm pretrain`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from pcmamba.cli import options
from pcmamba.cli.launch import launch
from pcmamba.report import console

EXAMPLE = "pcm pretrain manbo-small --data modelnet40 --set masks=[0.6,0.4,0.2]"


def command(
    model: options.Model,
    preset: Annotated[str, Option(help="shapenet, or a YAML file.")] = "shapenet",
    data: options.Data = None,
    start: options.Start = None,
    overrides: options.Overrides = None,
    out: options.Out = None,
    resume: options.Resume = False,
    data_dir: options.DataDir = None,
    device: options.Device = None,
    devices: options.Devices = 1,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Pre-train by rebuilding masked patches, on any prepared set, labelled or not."""
    launch(devices, device)
    from pcmamba import distributed
    from pcmamba.report.training import draw_reconstructions, show_trained
    from pcmamba.training.commands import pretrain

    trained = pretrain(
        model,
        preset,
        data=data,
        start=start,
        settings=overrides,
        out=out,
        resume=resume,
        data_dir=data_dir,
        device=device,
        backend=backend,
    )
    if distributed.is_writer():
        show_trained(trained, as_json, draw_reconstructions(Path(trained.run)))
        run = shlex.quote(trained.run)
        console.notice(f"Next: pcm finetune {model} --preset modelnet40 --from {run}")
