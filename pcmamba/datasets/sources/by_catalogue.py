"""Labels from a catalogue: the one that is named, or the one at the top of the folder."""

from pathlib import Path

from pcmamba.datasets.conversion import Skipped, SourceOptions
from pcmamba.datasets.sources.catalogue import (
    CHANCE,
    Catalogue,
    Listing,
    catalogue_in,
    no_headings,
    read_catalogue,
)
from pcmamba.datasets.sources.headings import Chosen
from pcmamba.datasets.sources.labelled import Labelled, holds_shape, is_text
from pcmamba.datasets.sources.locate import inside_wrappers, mention_left_out
from pcmamba.datasets.sources.scan_finder import ScanFinder
from pcmamba.datasets.sources.tables import TABLE_SUFFIXES, Table, read_tables
from pcmamba.errors import PcmError
from pcmamba.progress import log
from pcmamba.scans.documents import is_document
from pcmamba.scans.own_files import is_untouched_csv

LARGE_BYTES = 10**6
TICK = "Add a column `checked`, and put an x in each row whose label is right"
OR_MOVE = "to label the scans by their folders, move it away."


def find_catalogue(request: SourceOptions, files: list[Path]) -> Catalogue | None:
    """None means that the folders give the labels. A table that may hold them is never ignored."""
    chosen = {
        "file": request.file_column,
        "label": request.label_column,
        "statue": request.statue_column,
    }
    if request.source.is_file():
        return _named(request.source, chosen, request.encoding)
    top = inside_wrappers(request.source, files)
    catalogues, doubts = [], {}
    for file in filter(_is_table, (file for file in files if file.parent == top)):
        try:
            if catalogue := _found(file, chosen, request.encoding, files):
                catalogues.append(catalogue)
        except PcmError as error:
            doubts[file] = error
    if not catalogues:
        if doubts:
            raise next(iter(doubts.values()))
        if any(chosen.values()):
            raise PcmError(f"{request.source}: columns are named, but no catalogue lies there.")
        return None
    if any(each.listings != catalogues[0].listings for each in catalogues):
        names = ", ".join(each.path.name for each in catalogues)
        raise PcmError(f"{request.source}: several catalogues ({names}). Give the path of one.")
    mention_left_out(f"Beside {catalogues[0].path.name} and not usable", list(doubts))
    return catalogues[0]


def _is_table(file: Path) -> bool:
    if file.suffix.lower() == ".txt":  # as Excel saves text with tabs; other text is notes
        return is_document(file) and b"\t" in file.read_bytes()
    if file.suffix.lower() == ".csv" and file.is_file() and file.stat().st_size > LARGE_BYTES:
        return is_document(file)  # and not a loose scan, which would take long to search
    return file.suffix.lower() in TABLE_SUFFIXES


def _named(file: Path, chosen: Chosen, encoding: str) -> Catalogue:
    catalogue = read_catalogue(file, chosen, encoding)
    if catalogue.listings and all(listing.guessed for listing in catalogue.listings):
        raise PcmError(f"{file}: holds only a model's guesses, which are no labels. {TICK}.")
    return catalogue


def _found(file: Path, chosen: Chosen, encoding: str, files: list[Path]) -> Catalogue | None:
    if is_untouched_csv(file):
        mention_left_out("A model's guesses", [file])
        return None
    tables = read_tables(file, encoding)
    catalogue = catalogue_in(tables, chosen, file)
    if catalogue is None:
        if _names_scans(tables, ScanFinder(file.parent, _scans(files, file))):
            raise PcmError(f"{no_headings(tables, chosen, file)}; or, {OR_MOVE}")
        mention_left_out("A table that names none of the scans", [file])
        return None
    guessed = sum(listing.guessed for listing in catalogue.listings)
    changed = len(catalogue.listings) - guessed
    if not guessed or (changed and "checked" in catalogue.headings):
        return catalogue
    # Release 0.1 did not seal its results, but their probabilities show that no label changed.
    has_chances = any(map(CHANCE.fullmatch, catalogue.header))
    if not changed and has_chances and not catalogue.headings & {"piece", "checked"}:
        mention_left_out("A model's guesses", [file])
        return None
    raise PcmError(
        f"{file}: holds results of `pcm classify` that were edited: {changed} of the labels are "
        f"yours, and {guessed} may be the model's guesses. {TICK}; or, {OR_MOVE}"
    )


def _scans(files: list[Path], catalogue: Path) -> list[Path]:
    inside = (file for file in files if file.is_relative_to(catalogue.parent))
    return [file for file in inside if holds_shape(file) and file != catalogue]


def _names_scans(tables: list[Table], finder: ScanFinder) -> bool:
    cells = {cell.strip() for table in tables for row in table.rows for cell in row}
    return any(finder.find(cell) for cell in cells if cell)


def labelled_by_catalogue(
    catalogue: Catalogue, files: list[Path]
) -> tuple[list[Labelled], list[Skipped]]:
    log.info(catalogue.describe())
    path = catalogue.path
    scans = _scans(files, path)
    finder = ScanFinder(path.parent, scans)
    matches_of = {cell: finder.find(cell) for cell in {each.file for each in catalogue.listings}}
    found, skipped = [], []
    for listing in catalogue.listings:
        matches = matches_of[listing.file]
        if listing.guessed or (listing.content and not listing.label):  # a note, made in `review`
            continue
        if len(matches) == 1 and listing.label:
            found.append(Labelled(matches[0], listing.label, listing.statue))
        elif matches or listing.label or listing.statue or Path(listing.file).suffix:
            error = f"row {listing.row} of {path.name} {_fault(listing, matches)}."
            skipped.append(Skipped(file=listing.file or str(path), error=error))
        else:
            log.info(f"Row {listing.row} of {path.name} is taken for a note: {listing.file}")
    if guessed := sum(listing.guessed for listing in catalogue.listings):
        log.warning(f"Left out as the model's unchecked guesses: {guessed} rows. {TICK}.")
    listed = {file for matches in matches_of.values() for file in matches}
    unlisted = [scan for scan in scans if scan not in listed and not is_text(scan)]
    mention_left_out("Not in the catalogue", unlisted)
    return found, skipped


def _fault(listing: Listing, matches: list[Path]) -> str:
    if not listing.file:
        return "names no file"
    if not matches:
        return "names a file that is not there"
    if len(matches) > 1:
        return f"fits {len(matches)} files; write the folder and the extension"
    return "has no label"
