"""Convert entries on every core, and stream their clouds to disk."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcmamba.datasets.conversion import Conversion, Entry, Skipped
from pcmamba.datasets.prepared import Split
from pcmamba.errors import PcmError
from pcmamba.parallel import ordered_map
from pcmamba.progress import log, track
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.model_input import model_input


@dataclass(frozen=True, slots=True)
class Converted:
    """What stays in memory of a converted entry."""

    id: str
    source: str
    hash: str
    label: str | None
    split: Split | None
    group: str
    tags: dict[str, str]


@dataclass(frozen=True)
class _Cloud:
    row: Converted
    points: np.ndarray
    parts: np.ndarray | None
    dropped: int


def content_hash(vertices: np.ndarray) -> str:
    """The same for the same coordinates, whatever the file's name, header or format."""
    return hashlib.sha256(np.ascontiguousarray(vertices, "<f8").data).hexdigest()[:32]


def write_clouds(conversion: Conversion, folder: Path) -> tuple[list[Converted], list[Skipped]]:
    """Write points.npy, and parts.npy if the set has parts, with one cloud for each row."""
    count = conversion.handling.points
    layouts: dict[str, tuple[str, tuple[int, ...]]] = {"points": ("<f4", (count, 3))}
    if conversion.part_offsets:
        layouts["parts"] = ("|u1", (count,))
    convert = partial(_convert, conversion.handling, conversion.divide)
    results = ordered_map(convert, conversion.entries, conversion.total)
    rows: list[Converted] = []
    skipped = list(conversion.skipped)
    with ExitStack() as stack:
        stack.callback(results.close)
        files = {name: stack.enter_context((folder / f"{name}.npy").open("wb")) for name in layouts}
        for name, file in files.items():
            _write_header(file, 0, *layouts[name])
        for outcomes in track(results, "Converting", conversion.total):
            for outcome in outcomes:
                if isinstance(outcome, Skipped):
                    skipped.append(outcome)
                    continue
                rows.append(outcome.row)
                for name, file in files.items():
                    file.write(getattr(outcome, name).astype(layouts[name][0]).tobytes())
                if outcome.dropped:
                    log.info(f"{outcome.row.id}: dropped {outcome.dropped} non-finite points.")
        for name, file in files.items():
            _write_header(file, len(rows), *layouts[name])
    return rows, skipped


def _write_header(file: BinaryIO, rows: int, dtype: str, shape: tuple[int, ...]) -> None:
    """numpy pads the header, so that the row count can be filled in afterwards."""
    file.seek(0)
    header = {"descr": dtype, "fortran_order": False, "shape": (rows, *shape)}
    np.lib.format.write_array_header_1_0(file, header)


def _convert(
    handling: InputHandling, divide: Callable[[Entry], list[Entry]] | None, entry: Entry
) -> list[_Cloud | Skipped]:
    try:
        if divide:
            return [each for piece in divide(entry) for each in _convert(handling, None, piece)]
        scan = entry.scan()
        drawn = model_input(scan, handling)
    except PcmError as error:
        cause = str(error).removeprefix(f"{entry.source}: ")
        return [Skipped(file=entry.source, error=cause)]
    digest = content_hash(scan.vertices)
    row = Converted(
        entry.id, entry.source, digest, entry.label, entry.split, entry.group, entry.tags
    )
    parts = None if scan.labels is None else scan.labels[drawn.sources]
    return [_Cloud(row, drawn.points, parts, scan.dropped)]
