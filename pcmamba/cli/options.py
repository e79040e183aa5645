"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON document instead of tables.")]
DataDir = Annotated[
    Path | None, Option(help="Where prepared sets live.", show_default="PCM_DATA, else ./data")
]
Data = Annotated[str | None, Option(metavar="NAME", help="A prepared set to use instead.")]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1, mps.", show_default="the best present")
]
Backend = Annotated[
    str | None,
    Option(
        help="reference, numba, triton, mamba-ssm or torch-cluster.",
        show_default="the fastest for the device",
    ),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as epochs=30. Repeatable."),
]
