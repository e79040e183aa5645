"""ModelNet40 as meshes, as resampled text, as that text's pickled cache, or as HDF5."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.locate import listed_names, matching
from pcmamba.datasets.sources.pickles import load_arrays
from pcmamba.datasets.sources.stacks import (
    check_clouds,
    cloud_scan,
    hdf5_entries,
    ply_data_files,
    whole_numbers,
)
from pcmamba.datasets.splits import PUBLISHED
from pcmamba.errors import PcmError
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.read import read_scan

CLASSES = (  # noqa: SIM905
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano "
    "plant radio range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
).split()
HANDLING = InputHandling(points=1200)  # training draws 1,024 of them
OFFICIAL = {"train": 9843, "test": 2468}
OFFICIAL_HDF5 = {"train": 9840, "test": 2468}
HALVES: tuple[Split, ...] = ("train", "test")


def convert(request: SourceOptions) -> Conversion:
    files = files_below(request.source)
    # A list without its shapes, as in a folder of notes, is not the resampled set.
    for train_list in matching(files, "modelnet40_train.txt"):
        if any((train_list.parent / name).is_dir() for name in CLASSES):
            return _conversion(_resampled(train_list.parent), HANDLING)
    if caches := _caches(files):
        cached = (entry for half, file in caches.items() for entry in _cached(file, half))
        total = sum(OFFICIAL[half] for half in caches)
        return Conversion(cached, total, HANDLING, CLASSES, PUBLISHED, official=OFFICIAL)
    if stacks := ply_data_files(files, with_parts=False):
        rows, total = hdf5_entries(stacks, CLASSES)
        return Conversion(rows, total, HANDLING, CLASSES, PUBLISHED, official=OFFICIAL_HDF5)
    meshes = [
        Entry(file.stem, str(file), partial(read_scan, file), label, half)
        for half in HALVES
        for file in matching(files, "*.off")
        if file.parent.name == half and (label := file.parent.parent.name) in CLASSES
    ]
    if not meshes:
        raise request.wrong_source()
    return _conversion(meshes, HANDLING.model_copy(update={"up": "z"}))


def _resampled(root: Path) -> list[Entry]:
    entries = []
    for half in HALVES:
        names = root / f"modelnet40_{half}.txt"
        for name in listed_names(names):
            label = name.rpartition("_")[0]
            if label not in CLASSES:
                raise PcmError(f"{names}: '{name}' is not a ModelNet40 shape. Download it again.")
            file = root / label / f"{name}.txt"
            entries.append(Entry(name, str(file), partial(read_scan, file), label, half))
    return entries


def _caches(files: list[Path]) -> dict[Split, Path]:
    found = {half: matching(files, f"modelnet40_{half}_8192pts_fps.dat") for half in HALVES}
    return {half: each[0] for half, each in found.items() if each}


def _cached(file: Path, half: Split) -> Iterator[Entry]:
    for row, (points, label) in enumerate(load_arrays(file, "ModelNet40", _shapes)):
        name = f"{file}[{row}]"
        check_clouds(points[None], name)
        number = whole_numbers(label, (), len(CLASSES), f"{name}: the label")
        yield Entry(f"{half}/{row}", name, cloud_scan(points, name), CLASSES[int(number)], half)


def _shapes(stored: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """The cache holds two lists: the clouds, with their normals, and the labels."""
    clouds, labels = stored
    return [(np.asarray(c), np.asarray(n)) for c, n in zip(clouds, labels, strict=True)]


def _conversion(entries: list[Entry], handling: InputHandling) -> Conversion:
    return Conversion(entries, len(entries), handling, CLASSES, PUBLISHED, official=OFFICIAL)
