"""`pcm classify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pcmamba.cli import catalogues, options
from pcmamba.report import console

EXAMPLE = "pcm classify ./scans --csv results.csv --report results.html"


def command(
    paths: Annotated[
        list[Path],
        Argument(metavar="FILE_OR_FOLDER...", help="Scans, or folders of them.", readable=False),
    ],
    model: Annotated[
        str, Option(metavar="RUN_OR_FILE", help="A run, a model file or `bundled`.")
    ] = "bundled",
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write a table for Excel: .csv or .xlsx.")
    ] = None,
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="Write a page with pictures and similar labelled pieces."),
    ] = None,
    view: Annotated[bool, Option("--view", help="Show each piece in an Open3D window.")] = False,
    up: Annotated[
        str | None,
        Option(
            metavar="x|y|z",
            help="The scans' up axis, for a model of upright objects.",
            show_default="that of its training data",
        ),
    ] = None,
    category: Annotated[
        str | None, Option(metavar="NAME", help="For a part model: the kind of object.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FOLDER",
            help="Write each piece there as a PLY; or, from a part model, each labelled copy.",
            show_default="./parts for a part model",
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(metavar="CATALOGUE", help="Show your labels and columns beside the model's."),
    ] = None,
    file_column: catalogues.FileColumn = None,
    label_column: catalogues.LabelColumn = None,
    statue_column: catalogues.StatueColumn = None,
    encoding: catalogues.Encoding = "utf-8",
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Say what each piece in the scans is, and how sure that is; or label its parts."""
    from pcmamba.api.classify import Batch
    from pcmamba.models.point_labels import COLOURS
    from pcmamba.report import results

    batch = Batch(paths, model, csv, report, view, up, category, out, device, backend)
    columns = {"file": file_column, "label": label_column, "statue": statue_column}
    batch.compare_with(labels, columns, encoding)
    console.notice(f"Using {results.describe_model(batch.classifier)}.")
    interrupted = False
    is_long = len(batch.listing.files) > results.MOST_ROWS
    try:
        batch.run(results.tell_fault if is_long else results.tell)
    except KeyboardInterrupt:
        interrupted = True

    rows, labels_parts = batch.rows, batch.labels_parts
    failed = sum(bool(row.error) for row in rows)
    if as_json:
        console.print_json([dict(row) for row in rows])
    elif is_long and not labels_parts:
        results.show_summary(rows, batch.classifier.classes)
        if not csv:
            console.notice("For every row, add --csv FILE or --json. Nothing is classified twice.")
    elif rows:
        (results.show_parts if labels_parts else results.show_classes)(rows)
    if labels:
        results.tell_agreement(rows)
    if batch.written:
        console.notice(f"Wrote {' and '.join(map(str, batch.written))}.")
    if batch.out and failed < len(rows):
        what = "a labelled, coloured PLY of each scan" if labels_parts else "a PLY of each piece"
        console.notice(f"Wrote {what} in {batch.out}.")
        if names := batch.classifier.card.point_labels:
            legend = ", ".join(f"{name} {colour}" for name, colour in zip(names, COLOURS))
            console.notice(f"Each .parts.ply is coloured: {legend}.")
    if not (batch.written or batch.out or as_json or interrupted) and failed < len(rows):
        console.notice(
            "Next: add --report FILE.html for pictures, or sort a folder with `pcm review`."
        )
    total = len(batch.listing.files)
    if interrupted:
        console.notice(f"Stopped after {len({row.file for row in rows}):,} of {total:,} files.")
        raise Exit(130)
    batch.show()
    if failed:
        console.notice(f"{failed:,} of {total:,} failed.")
        raise Exit(1)
