"""`pcmamba.classify`: scans in; rows, a table, a sheet and the pieces out."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from os.path import realpath
from pathlib import Path

from pcmamba.datasets.sources.catalogue import Catalogue, read_catalogue
from pcmamba.datasets.sources.headings import Chosen
from pcmamba.datasets.sources.names import class_named
from pcmamba.errors import UsageError
from pcmamba.inference.classifier import load
from pcmamba.inference.file_jobs import Rows
from pcmamba.inference.files import Paths, list_files
from pcmamba.inference.labels import CatalogueMatcher
from pcmamba.inference.result import Result
from pcmamba.progress import log
from pcmamba.report import outputs, sheet, spreadsheet, viewer
from pcmamba.report.render import colours_of
from pcmamba.scans.own_files import is_untouched_csv
from pcmamba.storage import is_stream

SAVE_SECONDS = 20  # the most work that a kill or a power cut can lose


def classify(
    paths: Paths,
    model: str | Path = "bundled",
    *,
    csv: str | Path | None = None,
    report: str | Path | None = None,
    view: bool = False,
    up: str | None = None,
    category: str | None = None,
    out: str | Path | None = None,
    device: str | None = None,
    backend: str | None = None,
    labels: str | Path | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    statue_column: str | None = None,
    encoding: str = "utf-8",
) -> list[Result]:
    """`pcm classify`: a row for each piece in `paths`, or for each file that failed.

    However the call ends, `csv` and `report` hold the rows that were finished.
    """
    batch = Batch(paths, model, csv, report, view, up, category, out, device, backend)
    columns = {"file": file_column, "label": label_column, "statue": statue_column}
    batch.compare_with(labels, columns, encoding)
    batch.run()
    batch.show()
    return batch.rows


class Batch:
    """One use of `classify`. Making it checks every option, before any work is done."""

    def __init__(
        self,
        paths: Paths,
        model: str | Path,
        csv: str | Path | None,
        report: str | Path | None,
        view: bool,
        up: str | None,
        category: str | None,
        out: str | Path | None,
        device: str | None,
        backend: str | None,
    ) -> None:
        self.csv, self.report, self.out = _path(csv), _path(report), _path(out)
        self.view, self.category = view, category
        if self.csv and self.report and realpath(self.csv) == realpath(self.report):
            raise UsageError(f"--csv and --report both name {csv}. Give each its own file.")
        if self.csv:
            outputs.check_file("--csv", self.csv, is_untouched_csv)
        if self.report:
            outputs.check_file("--report", self.report, sheet.is_sheet)
        if view:
            viewer.require_viewer()

        self.classifier = load(model, device, up=up, backend=backend)
        self.labels_parts = self.classifier.card.task == "parts"
        if self.labels_parts and (csv or report):
            raise UsageError("--csv and --report are for classes, and this model labels parts.")
        if category and not self.labels_parts:
            raise UsageError("--category is for a model that labels parts. Leave it out.")
        if self.labels_parts:
            self.out = self.out or Path("parts")
        if self.out:
            outputs.check_folder("--out", self.out)
        self.listing = list_files(paths, [p for p in (self.csv, self.report, self.out) if p])
        self.rows: list[Result] = []
        self.written: list[Path] = []
        self.catalogue: Catalogue | None = None

    def compare_with(self, labels: str | Path | None, columns: Chosen, encoding: str) -> None:
        """Give each row its label, and its other cells, from the catalogue `labels`."""
        if not (path := _path(labels)):
            if any(columns.values()):
                raise UsageError("The column options are for a catalogue. Name it with --labels.")
            return
        if self.labels_parts:
            raise UsageError("--labels is for classes, and this model labels parts.")
        self.catalogue = read_catalogue(path, columns, encoding)
        log.info(self.catalogue.describe())

    def run(self, on_row: Callable[[Result], None] | None = None) -> None:
        saved = time.monotonic()
        try:
            with closing(self._pending()) as pending:
                for row in pending:
                    self.rows.append(row)
                    if on_row:
                        on_row(row)
                    if time.monotonic() - saved > SAVE_SECONDS:
                        self._save_progress()
                        saved = time.monotonic()
        finally:
            if self.rows:
                self._add_labels()
                self._write()

    def show(self) -> None:
        for row in self.rows if self.view else ():
            if not row.error:
                log.info(f"Showing {row.name}. Close the window to go on.")
                viewer.view(row, self.classifier.card)

    def _pending(self) -> Rows:
        if self.labels_parts and self.out:
            return self.classifier.label_files(self.listing, self.out, self.category, colours_of)
        draw = sheet.draw_piece if self.report else None
        return self.classifier.classify_files(
            self.listing, draw, self.out, self.classifier.open_cache()
        )

    def _add_labels(self) -> None:
        if not (catalogue := self.catalogue):
            return
        matcher, others = (
            CatalogueMatcher(catalogue.path, self.listing.files),
            catalogue.other_columns,
        )
        for row, listing in matcher.match(catalogue, self.rows).items():
            label = class_named(listing.label, self.classifier.classes) or None
            cells = [catalogue.cell(listing, place) for place in others]
            self.rows[row] = replace(self.rows[row], your_label=label, your_cells=cells)

    def _save_progress(self) -> None:
        if self.csv and not is_stream(self.csv):
            try:
                self._add_labels()
                self._write_csv(self.csv)
            except OSError as error:
                log.warning(f"{self.csv}: not saved yet ({error.strerror}). Work goes on.")

    def _write(self) -> None:
        try:
            if self.csv:
                self.written.append(self._write_csv(self.csv))
        finally:
            if self.report:
                path = outputs.free_name(self.report, sheet.is_sheet)
                sheet.write_sheet(path, self.rows, self.classifier, self.listing.left_out)
                self.written.append(path)

    def _write_csv(self, path: Path) -> Path:
        self.csv = outputs.free_name(path, is_untouched_csv)
        if self.csv != path:
            log.warning(f"{path} was changed or opened meanwhile, so the rows go to {self.csv}.")
        classifier = self.classifier
        source = "bundled" if classifier.is_bundled else classifier.path
        model = f"{source} ({classifier.card.name}, {classifier.digest[:8]})"
        theirs = list(self.catalogue.other_columns.values()) if self.catalogue else None
        spreadsheet.write_table(self.csv, self.rows, classifier.classes, model, theirs)
        return self.csv


def _path(name: str | Path | None) -> Path | None:
    return Path(name).expanduser() if name else None
