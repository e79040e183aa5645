"""`pcm review`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pcmamba.cli import catalogues, options
from pcmamba.report import console

EXAMPLE = "pcm review ./scans"


def command(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The scans.", readable=False)],
    model: Annotated[
        str, Option(metavar="RUN_OR_FILE", help="A run, a model file or `bundled`.")
    ] = "bundled",
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE.csv", help="Where your decisions go.", show_default="FOLDER/labels.csv"
        ),
    ] = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, show_default="any free one")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    file_column: catalogues.FileColumn = None,
    label_column: catalogues.LabelColumn = None,
    statue_column: catalogues.StatueColumn = None,
    encoding: catalogues.Encoding = "utf-8",
    device: options.Device = None,
) -> None:
    """Look at each piece in your browser, label it, and let the model learn from your labels."""
    from pcmamba.api.review import review_scans

    path = review_scans(
        folder,
        model,
        labels=labels,
        port=port,
        no_browser=no_browser,
        file_column=file_column,
        label_column=label_column,
        statue_column=statue_column,
        encoding=encoding,
        device=device,
    )
    if path.exists():
        console.notice(f"Your decisions are in {path}. The same command goes on from here.")
