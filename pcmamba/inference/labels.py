"""Which row of the user's catalogue speaks of which piece, though its file has been renamed."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pcmamba.datasets.sources.catalogue import Catalogue, Listing
from pcmamba.datasets.sources.scan_finder import ScanFinder
from pcmamba.inference.result import Result


class CatalogueMatcher:
    def __init__(self, catalogue: Path, files: Sequence[Path]) -> None:
        """`files` are all the scans, also those that have no result yet."""
        root = Path(os.path.realpath(catalogue.parent))
        self.places = {str(file): place_of(file) for file in files}
        self.files = set(self.places.values())
        self.finder = ScanFinder(root, list(self.files))
        self.found: dict[str, Path | None] = {}

    def match(self, catalogue: Catalogue, results: Sequence[Result]) -> dict[int, Listing]:
        """For rows of `results`, their listings. The content decides first, then the name."""
        row_at: dict[tuple[Path | None, int], int] = {}
        contents: dict[Path | None, str | None] = {}
        with_content = defaultdict(list)
        for row, result in enumerate(results):
            place, piece = self.places[result.file or ""], result.piece or 1
            row_at[place, piece], contents[place] = row, result.content
            with_content[result.content, piece].append(row)

        matched: dict[int, Listing] = {}
        others = []
        for listing in reversed(catalogue.listings):  # of two rows for a piece, the later counts
            named = self._named(listing.file)
            if listing.guessed:
                continue
            if listing.content and listing.content != contents.get(named):
                others.append((listing, named))
            elif (named, listing.piece) in row_at:
                matched.setdefault(row_at[named, listing.piece], listing)
        changed = []
        for listing, named in others:
            has_moved = named is None or named in contents
            free = [r for r in with_content[listing.content, listing.piece] if r not in matched]
            if has_moved and free:
                matched[free[0]] = listing
            elif (named, listing.piece) in row_at:  # exported again under its old name
                changed.append((row_at[named, listing.piece], listing))
        for row, listing in changed:
            matched.setdefault(row, listing)
        return matched

    def labelled(self, catalogue: Catalogue) -> set[str]:
        """The files that have a label, going by their names alone."""
        named = {self._named(listing.file) for listing in catalogue.listings if listing.label}
        return {file for file, place in self.places.items() if place in named}

    def names(self, listing: Listing, result: Result) -> bool:
        """Whether the listing's cell still leads to the result's file."""
        return self._named(listing.file) == self.places[result.file or ""]

    def _named(self, cell: str) -> Path | None:
        if cell not in self.found:
            files = self.finder.find(cell) if cell else []
            self.found[cell] = place_of(files[0]) if len(files) == 1 else None
        return self.found[cell]


def place_of(file: Path) -> Path:
    """One spelling for each entry of a folder. A link keeps its own name."""
    return Path(os.path.realpath(file.parent), file.name)


def path_from(folder: Path, file: Path) -> str:
    """How a table in `folder` names `file`."""
    try:
        return Path(os.path.relpath(place_of(file), os.path.realpath(folder))).as_posix()
    except ValueError:  # on another drive
        return str(place_of(file))
