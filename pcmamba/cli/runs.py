"""`pcm runs`."""

from typing import Annotated

from typer import Argument

from pcmamba.cli import options
from pcmamba.report import console

EXAMPLE = "pcm runs runs/first runs/second"


def command(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Runs, or folders of runs. Leave it out for a list."),
    ] = None,
    data_dir: options.DataDir = None,
    as_json: options.Json = False,
) -> None:
    """List the sets and runs here, or show the settings and scores in which runs differ."""
    from pcmamba.overview import list_runs
    from pcmamba.report.overview import show_differences, show_list

    overview = list_runs(names, data_dir=data_dir)
    if as_json:
        console.print_json(overview.model_dump(mode="json"))
    else:
        (show_differences if names else show_list)(overview)
    if not (overview.sets or overview.runs):
        console.notice("There are no sets or runs here. Next: pcm prepare --help")
