"""The `pcm` entry point. Commands import their work inside the call, so `--help` stays quick."""

import gc
import io
import sys
from typing import Annotated

import typer

from pcmamba import __version__
from pcmamba.cli import ablate, classify, evaluate, finetune, prepare, pretrain, profile
from pcmamba.errors import PcmError
from pcmamba.report import console

app = typer.Typer(
    help="Point-cloud Mamba models (MANBO, MLGTM) and a classifier for statue fragments.",
    epilog="Example: pcm classify fragment.ply",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, module in {
    "classify": classify,
    "prepare": prepare,
    "pretrain": pretrain,
    "finetune": finetune,
    "eval": evaluate,
    "ablate": ablate,
    "profile": profile,
}.items():
    app.command(name, epilog=f"Example: {module.EXAMPLE}")(module.command)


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
) -> None:
    console.show_notices_and_progress()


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
