"""Convert entries on every core, and stream their clouds to disk."""

import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcmamba.datasets.conversion import Conversion, Entry, Skipped
from pcmamba.datasets.fingerprint import fingerprint
from pcmamba.datasets.prepared import Split
from pcmamba.errors import PcmError
from pcmamba.parallel import ordered_map
from pcmamba.progress import log, track
from pcmamba.scans.attributes import STORED, Attribute, attributes_of
from pcmamba.scans.frame import fit_frame
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.model_input import ModelInput, model_input
from pcmamba.scans.pieces import find_pieces
from pcmamba.scans.sampling import farthest_first
from pcmamba.scans.scan import Scan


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
    fingerprint: np.ndarray
    figure: np.ndarray | None  # the fingerprint of the whole figure that it was cut from


@dataclass(frozen=True)
class Written:
    rows: list[Converted] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    lost: list[Split] = field(default_factory=list)  # where the source had put each skipped one
    attributes: list[Attribute] = field(default_factory=list)  # that every row has


@dataclass(frozen=True)
class _Cloud:
    row: Converted
    arrays: dict[str, np.ndarray]  # by the file that each goes to
    notices: list[str]  # a worker's own log is not shown


@dataclass(frozen=True)
class _Failure:
    skipped: Skipped
    split: Split | None


@dataclass(frozen=True)
class _Job:
    """What a worker needs of a `Conversion`."""

    handling: InputHandling
    divide: Callable[[Entry], list[Entry]] | None
    isolate: bool
    keep_sparse: bool


def content_hash(vertices: np.ndarray) -> str:
    """The same for the same coordinates, whatever the file's name, header or format."""
    return hashlib.sha256(np.ascontiguousarray(vertices, "<f8").data).hexdigest()[:32]


def write_clouds(conversion: Conversion, folder: Path) -> Written:
    """Write points.npy and the arrays beside it, each with one cloud for each row."""
    count = conversion.handling.points
    layouts: dict[str, tuple[str, tuple[int, ...]]] = {"points": ("<f4", (count, 3))}
    if conversion.part_offsets or conversion.point_labels:
        layouts["parts"] = ("|u1", (count,))
    layouts |= {name: (dtype, (count, 3)) for name, (dtype, _) in STORED.items()}
    job = _Job(
        conversion.handling, conversion.divide, conversion.isolate, conversion.rules.published
    )
    results = ordered_map(partial(_convert, job), conversion.entries, conversion.total)
    written = Written(skipped=list(conversion.skipped))
    having: Counter[str] = Counter()
    first_without: dict[str, str] = {}
    with closing(results), ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.npy").open("wb")) for name in layouts}
        for name, file in files.items():
            _write_header(file, 0, *layouts[name])
        for outcome in chain.from_iterable(track(results, "Converting", conversion.total)):
            if isinstance(outcome, _Failure):
                written.skipped.append(outcome.skipped)
                if outcome.split:
                    written.lost.append(outcome.split)
                continue
            written.rows.append(outcome.row)
            having.update(list(outcome.arrays))
            for name, file in files.items():
                if name not in outcome.arrays:
                    first_without.setdefault(name, outcome.row.id)
                elif name not in first_without:
                    file.write(outcome.arrays[name].astype(layouts[name][0]).tobytes())
            for notice in outcome.notices:
                log.info(f"{outcome.row.id}: {notice}.")
        for name, file in files.items():
            _write_header(file, len(written.rows), *layouts[name])
    for name, lacking in first_without.items():
        (folder / f"{name}.npy").unlink()
        if having[name]:
            without = len(written.rows) - having[name]
            log.info(f"No {name} are kept: {without:,} samples have none, such as {lacking}.")
    return replace(written, attributes=[name for name in STORED if name not in first_without])


def written_points(folder: Path) -> np.ndarray:
    return np.load(folder / "points.npy", mmap_mode="r")


def _write_header(file: BinaryIO, rows: int, dtype: str, shape: tuple[int, ...]) -> None:
    """numpy pads the header, so that the row count can be filled in afterwards."""
    file.seek(0)
    header = {"descr": dtype, "fortran_order": False, "shape": (rows, *shape)}
    np.lib.format.write_array_header_1_0(file, header)


def _convert(job: _Job, entry: Entry) -> list[_Cloud | _Failure]:
    try:
        entries = job.divide(entry) if job.divide else [entry]
    except PcmError as error:
        return [_failure(entry, error)]
    outcomes: list[_Cloud | _Failure] = []
    for each in entries:
        try:
            outcomes.append(_cloud(job, each))
        except PcmError as error:
            outcomes.append(_failure(each, error))
    return outcomes


def _failure(entry: Entry, error: PcmError) -> _Failure:
    cause = str(error).removeprefix(f"{entry.source}: ")
    return _Failure(Skipped(file=entry.source, error=cause), entry.split)


def _cloud(job: _Job, entry: Entry) -> _Cloud:
    scan = entry.scan()
    digest = content_hash(scan.vertices)
    notices = [f"dropped {scan.dropped} non-finite points"] if scan.dropped else []
    if job.isolate:
        scan, removed = _only_piece(scan)
        if removed:
            notices.append(f"set aside {', '.join(removed)}")
    handling = job.handling.for_made_up(len(scan.vertices)) if job.divide else job.handling
    try:
        drawn = model_input(scan, handling)
    except PcmError:
        if not job.keep_sparse or not len(scan.vertices):
            raise
        drawn = _repeated(scan, job.handling)
        if not np.isfinite(drawn.points).all():
            raise
        notices.append("hardly a shape, but kept so that the given split stays whole")
    row = Converted(
        id=entry.id,
        source=entry.source,
        hash=digest,
        label=entry.label,
        split=entry.split,
        group=entry.group,
        tags=entry.tags,
        fingerprint=fingerprint(drawn.points),
        figure=entry.figure,
    )
    arrays = {"points": drawn.points}
    arrays.update(attributes_of(scan, drawn).items())
    if scan.labels is not None:
        arrays["parts"] = scan.labels[drawn.sources]
    return _Cloud(row, arrays, notices)


def _only_piece(scan: Scan) -> tuple[Scan, list[str]]:
    """The fragment, and what was set aside. A label cannot say which of several it means."""
    scene = find_pieces(scan)
    if len(scene.pieces) > 1:
        raise PcmError(
            f"holds {len(scene.pieces)} separate pieces, and has one label. `pcm classify FILE "
            "--out DIR` writes each as a file, which can then be labelled."
        )
    return scene.pieces[0].scan, scene.removed


def _repeated(scan: Scan, handling: InputHandling) -> ModelInput:
    """The few distinct points that a cloud has, over and over."""
    _, distinct = np.unique(scan.vertices, axis=0, return_index=True)
    with np.errstate(all="ignore"):  # the caller checks the result
        order = distinct[farthest_first(scan.vertices[distinct], handling.points)]
        frame = fit_frame(scan.vertices[order], handling)
        sources = np.resize(order, handling.points)
        return ModelInput(frame.apply(scan.vertices[sources]), sources, frame)
