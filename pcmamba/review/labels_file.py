"""The decisions, in a plain catalogue. It is the only record, and is read before each write."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args

from pcmamba.datasets.sources.catalogue import (
    CONTENT,
    PIECE,
    Catalogue,
    Listing,
    catalogue_in,
    holds_results,
    read_catalogue,
)
from pcmamba.datasets.sources.cells import as_path, as_text
from pcmamba.datasets.sources.headings import Chosen, plain
from pcmamba.datasets.sources.tables import Table
from pcmamba.errors import PcmError, UsageError
from pcmamba.inference.cache import stamp
from pcmamba.inference.labels import CatalogueMatcher, path_from
from pcmamba.inference.result import Result
from pcmamba.records import Record
from pcmamba.storage import atomic_write, write_lock

Field = Literal["label", "statue", "note"]
Decision = dict[Field, str]
UNDECIDED: Decision = dict.fromkeys(get_args(Field), "")
HEADER = ["file", "label", "statue", "note", PIECE, CONTENT]
DELETED = ["\0"]  # stands for a row until the others no longer need their numbers
NOTES = "note", "notes", "remarks", "comment", "备注"


class Change(Record):
    id: int  # the piece's row among the results
    to: Decision
    was: Decision  # what the page showed for these fields


class LabelsFile:
    def __init__(self, path: Path, files: Sequence[Path], chosen: Chosen, encoding: str) -> None:
        if path.suffix.lower() != ".csv":
            raise UsageError(
                f'{path}: `review` keeps labels in a .csv file. Save a workbook as "CSV UTF-8".'
            )
        self.path, self.chosen, self.encoding = path, chosen, encoding
        self.matcher = CatalogueMatcher(path, files)
        self.stamp = stamp(path)
        self.catalogue = self._read()

    def decisions(self, results: Sequence[Result]) -> dict[int, Decision]:
        """For rows of `results`, what the file says now."""
        if (now := stamp(self.path)) != self.stamp:
            self.catalogue, self.stamp = self._read(), now
        matched = self.matcher.match(self.catalogue, results)
        return {row: self._decision(listing) for row, listing in matched.items()}

    def save(self, changes: Sequence[Change], results: Sequence[Result]) -> None:
        """All of the changes or none. The rows of renamed scans get their new names too."""
        with write_lock(self.path):
            before, self.catalogue = stamp(self.path), self._read()
            matched = self.matcher.match(self.catalogue, results)
            rows = [list(row) for row in self.catalogue.table.rows]
            while not rows[-1]:
                rows.pop()
            places = self._places(rows)
            for number, listing in matched.items():
                if listing.content:
                    self._name(rows[listing.row - 1], places, results[number], listing)
            if not changes and not any(
                self._is_renamed(each, results[n]) for n, each in matched.items()
            ):
                return
            for change in changes:
                self._apply(change, matched.get(change.id), rows, places, results[change.id])
            self._write([row for row in rows if row != DELETED], before)

    def _apply(
        self,
        change: Change,
        listing: Listing | None,
        rows: list[list[str]],
        places: Mapping[str, int],
        result: Result,
    ) -> None:
        now = self._decision(listing) if listing else UNDECIDED
        for field, value in change.to.items():
            if now[field] not in (value, change.was.get(field)):
                raise PcmError(
                    f"Its {field} was changed to '{now[field]}' meanwhile, in another tab or in "
                    f"{self.path.name}. Look again, and repeat the change if you still want it."
                )
        if not listing:
            rows.append([])
        row = rows[listing.row - 1 if listing else -1]
        self._name(row, places, result, listing)
        for field, value in change.to.items():
            row[places[field]] = as_text(value) or ""
        ours = {places["file"], places[PIECE], places[CONTENT]}
        is_bare = not any(cell for place, cell in enumerate(row) if place not in ours)
        if is_bare and self.catalogue.header == HEADER:  # in the user's own list, every row stays
            row[:] = DELETED

    def _is_renamed(self, listing: Listing, result: Result) -> bool:
        return not self.matcher.names(listing, result)

    def _name(
        self, row: list[str], places: Mapping[str, int], result: Result, listing: Listing | None
    ) -> None:
        row += [""] * (max(places.values()) + 1 - len(row))
        if not listing or self._is_renamed(listing, result):
            row[places["file"]] = (
                as_path(path_from(self.path.parent, Path(result.file or ""))) or ""
            )
        row[places[PIECE]], row[places[CONTENT]] = str(result.piece), result.content or ""

    def _places(self, rows: list[list[str]]) -> dict[str, int]:
        """Where our columns are. Those that the catalogue lacks are added after its last."""
        header = rows[self.catalogue.table.rows.index(self.catalogue.header)]
        places = dict(self.catalogue.columns)
        if (note := self._note_column()) is not None:
            places["note"] = note
        places |= {name: header.index(name) for name in (PIECE, CONTENT) if name in header}
        for name in HEADER:
            if name not in places:
                header += [""] * (max(map(len, rows)) - len(header))
                places[name] = len(header)
                header.append(name)
        return places

    def _note_column(self) -> int | None:
        others = self.catalogue.other_columns.items()
        return next((place for place, heading in others if plain(heading) in NOTES), None)

    def _decision(self, listing: Listing) -> Decision:
        place = self._note_column()
        note = "" if place is None else self.catalogue.cell(listing, place)
        return {"label": listing.label, "statue": listing.statue, "note": note}

    def _read(self) -> Catalogue:
        if not self.path.exists() or not self.path.stat().st_size:
            if any(self.chosen.values()):
                raise UsageError(f"{self.path}: columns are named, but it holds no catalogue.")
            empty = catalogue_in([Table([HEADER])], self.chosen, self.path)
            assert empty
            return empty
        catalogue = read_catalogue(self.path, self.chosen, self.encoding)
        if holds_results(catalogue.header):
            raise PcmError(
                f"{self.path}: holds a model's guesses, which are no labels. "
                "Give --labels another name."
            )
        return catalogue

    def _write(self, rows: list[list[str]], before: str | None) -> None:
        name = self.path.name
        is_open = PcmError(f"{name} is open in another program, or is read-only. Close it there.")
        # A spreadsheet that has the file open would later save its own copy over ours.
        for mark in f"~${name}", f".~lock.{name}#":
            if self.path.with_name(mark).exists():
                raise PcmError(
                    f"{name} is open in a spreadsheet. Close it there, or delete {mark}."
                )
        text = io.StringIO(newline="")
        csv.writer(text, delimiter=self.catalogue.table.delimiter).writerows(rows)
        try:
            data = text.getvalue().encode(
                "utf-8-sig" if self.encoding == "utf-8" else self.encoding
            )
            with atomic_write(self.path) as draft:
                draft.write_bytes(data)
                if stamp(self.path) != before:
                    raise PcmError(f"{name} was saved by another program just now. Try again.")
        except UnicodeError as error:
            raise PcmError(
                f"{name}: a name cannot be written as {self.encoding} ({error})."
            ) from None
        except PermissionError:
            raise is_open from None
        self.stamp = ""  # read it again, however coarse the file system's times
