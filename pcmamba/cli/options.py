"""Options that several commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pcmamba.presets import preset_names, read_preset


def completing(names: Iterable[str]) -> Callable[[], list[str]]:
    """For the shell's Tab key. Where no name fits, it falls back on files."""
    return lambda: list(names)


def _model_among(names: list[str]) -> Any:
    text = f"{', '.join(names)}, or a YAML file."
    return Argument(metavar="MODEL", help=text, autocompletion=completing(names))


MODELS = preset_names("models")
PRETRAINABLE = [name for name in MODELS if "reconstruction" in read_preset("models", name)["tasks"]]
PRESETS = [name for name in preset_names("data") if name != "shapenet"]  # which is for `pretrain`
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of tables.")]
DataDir = Annotated[
    Path | None, Option(help="Where prepared sets live.", show_default="PCM_DATA, else ./data")
]
Data = Annotated[str | None, Option(metavar="NAME", help="A prepared set to use instead.")]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1.", show_default="cuda if it works, else cpu")
]
Backend = Annotated[
    str | None,
    Option(
        help="numba (CPU), triton (GPU) or reference; mamba-ssm or torch-cluster, if installed.",
        show_default="the fastest for the device",
    ),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as epochs=30. Repeatable."),
]
Model = Annotated[str, _model_among(MODELS)]
PretrainableModel = Annotated[str, _model_among(PRETRAINABLE)]
Start = Annotated[
    str | None,
    Option("--from", metavar="RUN_OR_FILE", help="The first weights; or `bundled`, or `scratch`."),
]
Out = Annotated[
    Path | None, Option(metavar="RUN", help="The run's folder.", show_default="a new one in ./runs")
]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out where it stopped.")]
Devices = Annotated[int, Option(min=1, help="Share the work among this many GPUs or processes.")]
