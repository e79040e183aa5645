"""The user's own scans, labelled by their folders or by a catalogue."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.sources.by_catalogue import find_catalogue, labelled_by_catalogue
from pcmamba.datasets.sources.by_folders import above_classes, labelled_by_folders
from pcmamba.datasets.sources.labelled import Labelled
from pcmamba.datasets.sources.names import BODY_PARTS, folded
from pcmamba.datasets.splits import SplitRules
from pcmamba.progress import log
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import FRAGMENT_HANDLING, InputHandling
from pcmamba.scans.read import read_scan

FEWEST_FRAGMENTS = 5  # a class can be learnt from five, so none of them is held back


def convert(request: SourceOptions) -> Conversion:
    root = request.source.parent if request.source.is_file() else request.source
    files = files_below(root)
    catalogue = find_catalogue(request, files)
    if catalogue:
        root = catalogue.path.parent
        found, skipped = labelled_by_catalogue(catalogue, files)
    else:
        root = above_classes(root, files)
        found, skipped = labelled_by_folders(root, files)
        if not found:
            raise request.wrong_source("no scans in class folders, and no catalogue")
    fragments = request.kind == "terracotta"
    entries = [_entry(each, root, request.textures) for each in _one_spelling(found, fragments)]
    return Conversion(
        entries,
        len(entries),
        FRAGMENT_HANDLING if fragments else InputHandling(up=request.up, clean=True),
        rules=SplitRules(remembered=True, fewest=FEWEST_FRAGMENTS if fragments else 0),
        skipped=skipped,
        isolate=fragments,
        groups_are_folders=catalogue is None,
    )


def _entry(labelled: Labelled, root: Path, textures: bool) -> Entry:
    file = labelled.file
    name = file.relative_to(root) if root in file.parents else file
    load = partial(read_scan, file, textures=textures)
    return Entry(name.as_posix(), str(file), load, labelled.label, labelled.split, labelled.statue)


def _one_spelling(found: list[Labelled], fragments: bool) -> list[Labelled]:
    """A class or a statue is spelt as it first occurs; a body part gets its usual name."""
    labels = dict(BODY_PARTS) if fragments else {}
    statues: dict[str, str] = {}
    spelt = [
        replace(
            each,
            label=labels.setdefault(folded(each.label), each.label),
            statue=statues.setdefault(folded(each.statue), each.statue),
        )
        for each in found
    ]
    changes = {
        f"{before.label} as {after.label}"
        for before, after in zip(found, spelt)
        if folded(before.label) != folded(after.label)
    }
    if changes:
        log.info(f"Counting {', '.join(sorted(changes))}.")
    return spelt
