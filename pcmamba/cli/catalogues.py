"""The options that say how a catalogue is read."""

from typing import Annotated

from typer import Option


def _column(text: str) -> object:
    return Option(metavar="HEADING", help=text, rich_help_panel="Catalogue")


FileColumn = Annotated[str | None, _column("The column that names the scans.")]
LabelColumn = Annotated[str | None, _column("The column of classes.")]
StatueColumn = Annotated[str | None, _column("The column of statues, or `none`.")]
Encoding = Annotated[
    str, Option(metavar="NAME", help="Of a CSV: gbk, cp1252, utf-16.", rich_help_panel="Catalogue")
]
