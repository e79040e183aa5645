"""The `pcm` entry point. Commands import their work inside the call, so `--help` stays quick."""

import gc
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from pcmamba import __version__
from pcmamba.cli import (
    ablate,
    classify,
    embed,
    evaluate,
    finetune,
    prepare,
    pretrain,
    profile,
    review,
    runs,
    similar,
)
from pcmamba.cli.help import Command, Group
from pcmamba.errors import PcmError
from pcmamba.report import console

app = typer.Typer(
    cls=Group,
    help="Point-cloud Mamba models (MANBO, MLGTM) and a classifier for statue fragments.",
    epilog="Example: pcm classify fragment.ply",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
FOR_FRAGMENTS = {
    "classify": classify,
    "review": review,
    "similar": similar,
}
FOR_TRAINING = {
    "prepare": prepare,
    "pretrain": pretrain,
    "finetune": finetune,
    "eval": evaluate,
    "runs": runs,
    "embed": embed,
    "ablate": ablate,
    "profile": profile,
}
for panel, commands in {
    "Sort scans": FOR_FRAGMENTS,
    "Train and compare models": FOR_TRAINING,
}.items():
    for name, module in commands.items():
        example = f"Example: {module.EXAMPLE}"
        app.command(name, cls=Command, epilog=example, rich_help_panel=panel)(module.command)


def show_version(asked: bool) -> None:
    if asked:
        import torch

        from pcmamba.ops import backends, devices

        device = devices.choose_device()
        console.out.print(
            f"pcmamba {__version__}, torch {torch.__version__}, device {device}, "
            f"back end {backends.default_backend(device)}"
        )
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=show_version,
            is_eager=True,
            help="Show the version, the device and the back end.",
        ),
    ] = False,
    plugins: Annotated[
        list[Path] | None,
        typer.Option(
            "--plugin",
            metavar="FILE.py",
            help="Run this file, which registers your own models, orders, losses or augmentations.",
        ),
    ] = None,
) -> None:
    console.show_notices_and_progress()
    for file in plugins or ():
        from pcmamba.registry import load_plugin

        load_plugin(file)


def main() -> None:
    gc.set_threshold(100_000)  # sweeping again and again while libraries load slows the start
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected stream may lack 俑
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="pcm")
    except PcmError as error:
        console.fail(str(error))
        sys.exit(error.exit_status)
    except OSError as error:  # a full disk, a read-only folder
        console.fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
