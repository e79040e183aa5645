"""`pcm classify`."""

from os.path import realpath
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pcmamba.cli import options
from pcmamba.errors import UsageError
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
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write a table for Excel.")] = None,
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
            help="For a part model: where the labelled copies go.",
            show_default="./parts",
        ),
    ] = None,
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Say what each scan is, and how sure that is; or label its parts."""
    from pcmamba.inference.classifier import load
    from pcmamba.inference.files import CSV_START, list_files
    from pcmamba.report import outputs, results, sheet, spreadsheet, viewer
    from pcmamba.report.render import colours_of

    if csv and report and realpath(csv) == realpath(report):
        raise UsageError(f"--csv and --report both name {csv}. Give each its own file.")
    if csv:
        outputs.check_file("--csv", csv, CSV_START)
    if report:
        outputs.check_file("--report", report, sheet.SHEET_START)
    if view:
        viewer.require_viewer()
    written = [path for path in (csv, report) if path]
    if own := set(map(realpath, written)):  # `*` names them too, the second time
        paths = [file for file in list_files(paths) if realpath(file) not in own] or paths

    classifier = load(model, device, up=up, backend=backend)
    labels_parts = classifier.card.task == "parts"
    if labels_parts and written:
        raise UsageError("--csv and --report are for classes, and this model labels parts.")
    if not labels_parts and (category or out):
        raise UsageError("--category and --out are for a model that labels parts. Try --csv FILE.")
    if labels_parts:
        outputs.check_folder("--out", out := out or Path("parts"))
        pending = classifier.label_files(paths, out, category, colours_of)
    else:
        pending = classifier.classify_files(paths, sheet.draw_piece if report else None)
    console.notice(f"Using {results.describe_model(classifier)}.")
    rows = results.gather(pending)
    done = [row for row in rows if not row.error]

    if as_json:
        console.print_json([dict(row) for row in rows])
    else:
        (results.show_parts if labels_parts else results.show_classes)(rows)
    if csv:
        spreadsheet.write_csv(csv, rows, classifier.classes)
    if report:
        sheet.write_sheet(report, rows, classifier)
    if written:
        console.notice(f"Wrote {' and '.join(map(str, written))}.")
    elif labels_parts and done:
        console.notice(f"Wrote a labelled, coloured PLY of each scan in {out}.")
    elif done and not as_json:
        console.notice("Next: add --report FILE.html for pictures and similar labelled pieces.")
    for row in done if view else ():
        console.notice(f"Showing {row.file}. Close the window to go on.")
        viewer.view(row)
    if len(done) < len(rows):
        console.notice(f"{len(rows) - len(done):,} of {len(rows):,} failed.")
        raise Exit(1)
