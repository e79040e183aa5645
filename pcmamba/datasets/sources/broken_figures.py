"""Pieces of whole figures: the user's labelled ones, or made-up ones."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pcmamba.datasets.breaking.pieces import CLASSES, break_figure
from pcmamba.datasets.breaking.synthetic import synthetic_figure
from pcmamba.datasets.clouds import content_hash
from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.fingerprint import fingerprint
from pcmamba.datasets.sources.locate import inside_wrappers, matching
from pcmamba.datasets.splits import SplitRules
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import FRAGMENT_HANDLING
from pcmamba.scans.model_input import model_input
from pcmamba.scans.read import read_scan
from pcmamba.scans.scan import Scan

MOST_HELD_OUT = 2000  # pieces, in each of validation and test


def convert(request: SourceOptions) -> Conversion:
    made_up = request.kind == "synthetic"
    entries = _made_up(request) if made_up else _from_files(request)
    return Conversion(
        entries,
        len(entries),
        FRAGMENT_HANDLING,
        list(CLASSES),
        SplitRules(remembered=not made_up, most_val=MOST_HELD_OUT, most_test=MOST_HELD_OUT),
        divide=partial(_pieces, request.seed, request.pieces),
    )


def _made_up(request: SourceOptions) -> list[Entry]:
    names = [f"figure-{request.seed}-{number:05}" for number in range(request.figures)]
    return [
        Entry(name, name, partial(_figure, request.seed, number), None, group=name)
        for number, name in enumerate(names)
    ]


def _figure(seed: int, number: int) -> Scan:
    return synthetic_figure(np.random.default_rng([seed, number]))


def _from_files(request: SourceOptions) -> list[Entry]:
    root, files = request.source.parent, [request.source]
    if request.source.is_dir():
        files = matching(files_below(request.source), "*.ply")
        root = inside_wrappers(request.source, files)
    if not files:
        raise request.wrong_source()
    entries = []
    for file in files:
        name: Path = file.relative_to(root).with_suffix("")
        load = partial(read_scan, file)
        entries.append(Entry(name.as_posix(), str(file), load, None, group=name.parts[0]))
    return entries


def _pieces(seed: int, count: int, entry: Entry) -> list[Entry]:
    figure = entry.scan()
    # Seeded by its content, a figure breaks the same way whatever else is in the folder.
    rng = np.random.default_rng([seed, int(content_hash(figure.vertices), 16)])
    pieces = break_figure(figure, rng, count)
    whole = fingerprint(model_input(figure, FRAGMENT_HANDLING).points)
    return [
        replace(
            entry,
            id=f"{entry.id}/{number}",
            content=piece.scan,
            label=CLASSES[piece.label],
            tags={"size": piece.size, "kind": piece.kind},
            figure=whole,
        )
        for number, piece in enumerate(pieces)
    ]
