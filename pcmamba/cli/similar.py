"""`pcm similar`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pcmamba.cli import options
from pcmamba.errors import UsageError
from pcmamba.report import console

EXAMPLE = "pcm similar fragment.ply ./scans"


def command(
    file_and_folders: Annotated[
        list[Path],
        Argument(metavar="[FILE] FOLDER...", help="A scan, and where to look.", readable=False),
    ],
    count: Annotated[
        int | None, Option(metavar="N", min=1, help="How many pieces to list.", show_default="10")
    ] = None,
    duplicates: Annotated[
        bool, Option("--duplicates", help="List the pieces that were scanned more than once.")
    ] = False,
    model: Annotated[
        str, Option(metavar="RUN_OR_FILE", help="A run, a model file or `bundled`.")
    ] = "bundled",
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Find the pieces that are most like one, or second scans of one piece."""
    paths = file_and_folders
    if duplicates and count:
        raise UsageError("--duplicates lists every group. Leave --count out.")
    if not duplicates and len(paths) < 2:
        raise UsageError(f"Name a scan and a folder ({EXAMPLE}), or add --duplicates.")
    from pcmamba.api import similar as api

    if duplicates:
        groups = api.duplicate_pieces(paths, model, device)
        if as_json:
            console.print_json(api.files_of(groups))
        else:
            _show_groups([[piece.name for piece in group] for group in groups])
        return
    found = api.similar(paths[0], paths[1:], model, count=count or 10, device=device)
    if as_json:
        console.print_json([asdict(each) for each in found])
    else:
        rows = [(each.file, each.piece, f"{each.similarity:.3f}") for each in found]
        console.print_table(["file", "piece", "similarity"], rows)
        console.notice(
            "1 is alike in every way that the model sees. Similar does not mean joining."
        )


def _show_groups(groups: list[list[str]]) -> None:
    if groups:
        rows = [(number, file) for number, group in enumerate(groups, 1) for file in group]
        console.print_table(["group", "file"], rows, text_columns=2)
        console.notice("The files of a group hold the same shape. Casts from one mould may too.")
    else:
        console.notice("No piece was scanned twice.")
