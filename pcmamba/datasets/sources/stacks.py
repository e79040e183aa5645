"""Entries from arrays that hold many clouds, in memory or in HDF5 files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.conversion import Entry
from pcmamba.datasets.prepared import SPLITS, Split
from pcmamba.datasets.sources.locate import matching
from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import normals_among
from pcmamba.scans.scan import Scan

BLOCK = 512  # clouds read from an HDF5 file at a time
MOST_CHANNELS = 16


def cloud_scan(
    points: np.ndarray,
    name: str,
    parts: np.ndarray | None = None,
    normals: np.ndarray | None = None,
    colours: np.ndarray | None = None,
) -> Scan:
    """A scan of the finite points in the first three columns, which normals may follow."""
    if normals is None:
        normals = normals_among(points)
    else:
        normals = np.nan_to_num(normals.astype(np.float32), posinf=0, neginf=0)
    vertices = points[:, :3].astype(np.float64)
    return Scan(vertices, name=name, labels=parts, colours=colours, normals=normals).finite()


def check_clouds(points: Any, what: str) -> None:
    if points.ndim != 3 or points.shape[2] < 3 or points.dtype.kind not in "iuf":
        raise PcmError(
            f"{what} must be numbers of shape (clouds, points, 3), "
            f"not {points.dtype} of shape {points.shape}."
        )
    if 3 <= points.shape[1] <= MOST_CHANNELS < points.shape[2]:
        raise PcmError(
            f"{what} has shape {points.shape}, which looks like (clouds, channels, points). "
            "Save it as (clouds, points, 3), with .transpose(0, 2, 1)."
        )


def whole_numbers(
    values: Any, shape: tuple[int, ...], limit: int, what: str, least: int = 0
) -> np.ndarray:
    """`values` as int64 of `shape`, each at least `least` and below `limit`."""
    values = np.asarray(values)
    if values.shape not in (shape, (*shape, 1)):
        raise PcmError(f"{what} must have shape {shape}, not {values.shape}.")
    if values.dtype.kind not in "iuf" or not _all_whole(values, least, limit):
        raise PcmError(f"{what} must be whole numbers from 0 to {limit - 1}.")
    return values.reshape(shape).astype(np.int64)


def _all_whole(values: np.ndarray, least: int, limit: int) -> bool:
    in_range = (values >= least) & (values < limit)
    return bool((in_range & (values == np.floor(values))).all())


def check_parts(parts: np.ndarray, offsets: Sequence[int], label: int, name: str) -> None:
    low, high = offsets[label], offsets[label + 1]
    if not _all_whole(parts, low, high):
        raise PcmError(f"{name}: its category's part labels must run from {low} to {high - 1}.")


def ply_data_files(files: list[Path], with_parts: bool) -> dict[Path, Split]:
    """ModelNet40 and ShapeNetPart give their HDF5 files the same names; only one has parts."""
    import h5py

    def fits(file: Path) -> bool:
        with _blaming(file), h5py.File(file) as stored:
            return ("pid" in stored) == with_parts

    return {
        file: split
        for split in SPLITS
        for file in matching(files, f"ply_data_{split}*.h5")
        if fits(file)
    }


def hdf5_entries(
    files: dict[Path, Split], classes: Sequence[str], part_offsets: Sequence[int] = ()
) -> tuple[Iterator[Entry], int]:
    """The rows of `data` and `label`, and of `pid` for a set with parts, and how many they are."""
    import h5py

    labels = {}
    for file in files:
        with _blaming(file), h5py.File(file) as stored:
            check_clouds(stored["data"], f"{file}: `data`")
            shape = stored["data"].shape
            labels[file] = whole_numbers(
                stored["label"], shape[:1], len(classes), f"{file}: `label`"
            )
            if part_offsets and stored["pid"].shape != shape[:2]:
                raise PcmError(f"{file}: `pid` must have shape {shape[:2]}.")

    def entries_of(file: Path) -> Iterator[Entry]:
        with _blaming(file), h5py.File(file) as stored:
            for start in range(0, len(labels[file]), BLOCK):
                block = slice(start, start + BLOCK)
                clouds = stored["data"][block]
                all_parts = stored["pid"][block] if part_offsets else [None] * len(clouds)
                has_normals = "normal" in stored and stored["normal"].shape == stored["data"].shape
                all_normals = stored["normal"][block] if has_normals else [None] * len(clouds)
                rows = enumerate(zip(clouds, all_parts, all_normals), start)
                for row, (cloud, parts, normals) in rows:
                    name, label = f"{file}[{row}]", labels[file][row]
                    if parts is not None:
                        check_parts(parts, part_offsets, label, name)
                    scan = cloud_scan(cloud, name, parts, normals)
                    yield Entry(f"{file.stem}/{row}", name, scan, classes[label], files[file])

    return (entry for file in files for entry in entries_of(file)), sum(map(len, labels.values()))


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError) as error:
        raise PcmError(
            f"{file}: truncated or not the expected file ({error}). Download it again."
        ) from None
