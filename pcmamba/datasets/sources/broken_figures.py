"""Pieces of whole figures: the user's labelled ones, made-up ones, or both."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pcmamba.datasets.breaking.pieces import break_figure
from pcmamba.datasets.breaking.synthetic import synthetic_figure
from pcmamba.datasets.clouds import content_hash
from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.fingerprint import fingerprint
from pcmamba.datasets.prepared import SPLITS, Split
from pcmamba.datasets.sources.locate import inside_wrappers, matching
from pcmamba.datasets.splits import SplitRules
from pcmamba.models.point_labels import CLASSES, POINT_LABELS
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import FRAGMENT_HANDLING
from pcmamba.scans.model_input import model_input
from pcmamba.scans.read import read_scan
from pcmamba.scans.scan import Scan

SYNTHETIC_FIGURES = 200
MOST_HELD_OUT = 2000  # pieces, in each of validation and test
MOST_OF_HELD_OUT = 160  # pieces of a figure in a val or test folder
MOST_OF_MADE_UP = 36  # pieces of a made-up figure beside real ones: another figure teaches more


def convert(options: SourceOptions) -> Conversion:
    made_up, extras = options.kind == "synthetic", []
    if made_up:
        entries = _made_up(options.seed, options.figures or SYNTHETIC_FIGURES, None)
    else:
        extras = _made_up(options.seed, options.figures or 0, "train")
        entries = _from_files(options) + extras
    rules = SplitRules(
        published=any(entry.split in ("val", "test") for entry in entries),
        remembered=not made_up,
        most_val=MOST_HELD_OUT,
        most_test=MOST_HELD_OUT,
    )
    return Conversion(
        entries,
        len(entries),
        FRAGMENT_HANDLING,
        list(CLASSES),
        rules,
        point_labels=POINT_LABELS,
        divide=partial(_pieces, options.seed, options.pieces, {extra.source for extra in extras}),
    )


def _made_up(seed: int, count: int, split: Split | None) -> list[Entry]:
    names = [f"figure-{seed}-{number:05}" for number in range(count)]
    return [
        Entry(name, name, partial(_figure, seed, number), None, split, name)
        for number, name in enumerate(names)
    ]


def _figure(seed: int, number: int) -> Scan:
    return synthetic_figure(np.random.default_rng([seed, number]))


def _from_files(options: SourceOptions) -> list[Entry]:
    """[SPLIT/][STATUE/]FILE."""
    root, files = options.source.parent, [options.source]
    if options.source.is_dir():
        files = matching(files_below(options.source), "*.ply")
        root = inside_wrappers(options.source, files, SPLITS)
    if not files:
        raise options.wrong_source()
    entries = []
    for file in files:
        name: Path = file.relative_to(root).with_suffix("")
        split = next((split for split in SPLITS if name.parent.parts[:1] == (split,)), None)
        statue = name.parts[1 if split else 0]
        load = partial(read_scan, file)
        entries.append(Entry(name.as_posix(), str(file), load, None, split, statue))
    return entries


def _pieces(seed: int, count: int, extras: set[str], entry: Entry) -> list[Entry]:
    """`extras` are the made-up figures beside real ones."""
    figure = entry.scan()
    if entry.split in ("val", "test"):
        count = min(count, MOST_OF_HELD_OUT)
    elif entry.source in extras:
        count = min(count, MOST_OF_MADE_UP)
    if figure.labels is not None:  # a bust gives half as many as a whole figure
        present = int(np.isin(range(len(CLASSES)), figure.labels).sum())
        count = -(-count * max(present, 1) // len(CLASSES))
    # Seeded by its content, a figure breaks the same way whatever else is in the folder.
    rng = np.random.default_rng([seed, int(content_hash(figure.vertices), 16)])
    pieces = break_figure(figure, rng, count)
    whole = fingerprint(model_input(figure, FRAGMENT_HANDLING).points)
    return [
        replace(
            entry,
            id=f"{entry.id}/{number}",
            content=piece.scan,
            label=None if piece.label is None else CLASSES[piece.label],
            tags={"size": piece.size, "kind": piece.kind},
            figure=whole,
        )
        for number, piece in enumerate(pieces)
    ]
