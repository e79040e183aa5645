"""A catalogue as a spreadsheet saves it: a row for each scan, with its label and its statue."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from math import isclose
from pathlib import Path

from pcmamba.datasets.sources.cells import from_text
from pcmamba.datasets.sources.headings import USUAL, Chosen, find_columns, plain, quoted_headings
from pcmamba.datasets.sources.names import folded
from pcmamba.datasets.sources.tables import Table, read_tables
from pcmamba.errors import PcmError

UNKNOWN = {"", "-", "–", "—", "?", "n/a", "#n/a", "na", "none", "null", "unknown", "未知", "不详"}
UNTICKED = UNKNOWN | {"0", "n", "no", "false", "nein", "non", "falsch", "faux", "否"}
CHANCE = re.compile(r"P\((.+)\)")  # the heading of a class's probability in results
PIECE = "piece in scan"  # this heading and the next are added by `pcm review`
CONTENT = "scan digest"
HEADER_WITHIN = 100  # rows that are not empty


@dataclass(frozen=True)
class Listing:
    row: int
    file: str
    label: str
    statue: str
    guessed: bool = False  # the label is a model's, and nobody has checked it
    piece: int = field(default=1, compare=False)  # of a scan with several
    content: str = field(default="", compare=False)  # the scan's digest, when it was labelled


@dataclass(frozen=True)
class Catalogue:
    path: Path
    header: list[str]
    columns: dict[str, int]
    listings: list[Listing]
    table: Table

    @property
    def other_columns(self) -> dict[int, str]:
        """Where they are, and their headings: all but the file, the label and our own."""
        ours = {self.columns["file"], self.columns["label"], *_own_columns(self.header).values()}
        headings = enumerate(cell.strip() for cell in self.header)
        return {place: heading for place, heading in headings if heading and place not in ours}

    def cell(self, listing: Listing, place: int) -> str:
        row = self.table.rows[listing.row - 1]
        return from_text(row[place].strip()) if place < len(row) else ""

    @property
    def headings(self) -> set[str]:
        return {plain(cell) for cell in self.header}

    def describe(self) -> str:
        taken = [f"{column} '{self.header[at].strip()}'" for column, at in self.columns.items()]
        if "statue" not in self.columns:
            taken.append("no statue")
        return f"Labels come from {self.path.name}, with the columns: {', '.join(taken)}."


def read_catalogue(path: Path, chosen: Chosen, encoding: str) -> Catalogue:
    tables = read_tables(path, encoding)
    catalogue = catalogue_in(tables, chosen, path)
    if catalogue is None:
        raise PcmError(f"{no_headings(tables, chosen, path)}.")
    return catalogue


def holds_results(header: list[str]) -> bool:
    headings = {plain(cell) for cell in header}
    return {"confidence", "verdict"} <= headings or any(map(CHANCE.fullmatch, header))


def catalogue_in(tables: list[Table], chosen: Chosen, path: Path) -> Catalogue | None:
    """None where no table has headings for the file and the label."""
    found = {}
    for table in tables:
        if table.sheet not in found and (catalogue := _parsed(table, chosen, path)):
            found[table.sheet] = catalogue
    if len(found) > 1:
        raise PcmError(
            f"{path}: several sheets are catalogues ({', '.join(found)}). "
            "Join them, or hide all but one."
        )
    return next(iter(found.values()), None)


def no_headings(tables: list[Table], chosen: Chosen, path: Path) -> str:
    """The message for a table that is no catalogue as it stands."""
    rows = [row for table in tables for row in table.rows[:HEADER_WITHIN]]

    def words(row: list[str]) -> int:
        return sum(any(map(str.isalpha, cell)) for cell in row)

    found = quoted_headings(max(rows, key=words, default=[])) or "nothing"
    file, label = (chosen.get(column) or column for column in ("file", "label"))
    return (
        f"{path}: no row has the headings `{file}` and `{label}`; found {found}. "
        "Name the columns with --file-column, --label-column and --statue-column"
    )


def _parsed(table: Table, chosen: Chosen, path: Path) -> Catalogue | None:
    filled = [(number, row) for number, row in enumerate(table.rows, 1) if "".join(row).strip()]
    for place, (_, header) in enumerate(filled[:HEADER_WITHIN]):
        if columns := find_columns(header, chosen, path):
            if table.open_quote:
                raise PcmError(f"{path}: row {len(table.rows) + 1} opens a quote. Close it.")
            body = [(number, row) for number, row in filled[place + 1 :] if row != header]
            return Catalogue(path, header, columns, _listings(header, columns, body, path), table)
    return None


def _listings(
    header: list[str], columns: dict[str, int], body: list[tuple[int, list[str]]], path: Path
) -> list[Listing]:
    headings = [plain(cell) for cell in header]
    is_results, own = holds_results(header), _own_columns(header)
    # A column that the user added beside the model's holds no guesses.
    guesses = is_results and headings[columns["label"]] == "label"
    listings, statue_cells = [], {}
    for number, row in body:
        cells = dict.fromkeys(USUAL, "")
        for column, place in columns.items():
            cells[column] = row[place].strip() if place < len(row) else ""
        if any("\n" in cell for cell in cells.values()):
            raise PcmError(f"{path}: row {number} has a line break in a name. Remove it.")
        file, label, statue = ("" if folded(cell) in UNKNOWN else cell for cell in cells.values())
        if file and label:
            statue_cells[number] = cells["statue"]
        if own or guesses:
            label, statue = from_text(label), from_text(statue)
        if file or label or statue:
            guessed = guesses and not _is_decided(label, header, row)
            ours = {name: row[place].strip() for name, place in own.items() if place < len(row)}
            piece = int(ours[PIECE]) if re.fullmatch(r"\d{1,6}", ours.get(PIECE, "")) else 1
            content = ours.get(CONTENT, "")
            listings.append(Listing(number, file, label, statue, guessed, piece, content))
    if CONTENT not in own:
        _refuse_merged_statues(statue_cells, path)
    return listings


def _own_columns(header: list[str]) -> dict[str, int]:
    """Those that `review` or `classify` added. Elsewhere, `piece` may be an inventory number."""
    headings = {CONTENT: CONTENT, PIECE: "piece" if holds_results(header) else PIECE}
    return {name: header.index(heading) for name, heading in headings.items() if heading in header}


def _is_decided(label: str, header: list[str], row: list[str]) -> bool:
    """Whether a person stands behind a label in the results of `pcm classify --csv`."""
    cells = {plain(heading): folded(cell) for heading, cell in zip(header, row)}
    if not label:
        return False
    if cells.get("checked", "") not in UNTICKED:
        return True
    if cells.get("error") and not cells.get("verdict"):
        return True
    if cells.get("verdict") == "unfamiliar" and "piece" in cells:  # written without a label
        return True
    chances = {}
    for heading, cell in zip(header, row):
        if named := CHANCE.fullmatch(heading):
            with suppress(ValueError):
                chances[folded(named[1])] = float(cell.rstrip("% ").replace(",", "."))
    if not chances:
        return False
    if folded(label) not in chances:
        # The guess's own column may have been deleted, and then the rest add up to less.
        return any(isclose(sum(chances.values()), whole, rel_tol=0.02) for whole in (1, 100))
    return chances[folded(label)] < max(chances.values())


def _refuse_merged_statues(cells: dict[int, str], path: Path) -> None:
    """Saved as CSV, a merged cell fills only its first row, so no two rows in turn agree."""
    statues = list(cells.values())
    if all(statues) or folded(statues[0]) in UNKNOWN:
        return
    if not any(above and above == below for above, below in pairwise(statues)):
        row = next(number for number, statue in cells.items() if not statue)
        raise PcmError(
            f"{path}: row {row} has no statue, which seems to stand only in the first row of each "
            "group, as merged cells do. Write it in every row, with ? where it is unknown."
        )
