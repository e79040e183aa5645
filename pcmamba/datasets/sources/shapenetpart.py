"""ShapeNetPart as text files with normals, or as HDF5."""

import json
import warnings
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.prepared import SPLITS, Split
from pcmamba.datasets.sources.locate import matching
from pcmamba.datasets.sources.stacks import check_parts, cloud_scan, hdf5_entries, ply_data_files
from pcmamba.datasets.splits import PUBLISHED
from pcmamba.errors import PcmError
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.scan import Scan

# Each category's synset and number of parts, in the official order.
CATEGORIES = {
    "airplane": ("02691156", 4),
    "bag": ("02773838", 2),
    "cap": ("02954340", 2),
    "car": ("02958343", 4),
    "chair": ("03001627", 4),
    "earphone": ("03261776", 3),
    "guitar": ("03467517", 3),
    "knife": ("03624134", 2),
    "lamp": ("03636649", 4),
    "laptop": ("03642806", 2),
    "motorbike": ("03790512", 6),
    "mug": ("03797390", 2),
    "pistol": ("03948459", 3),
    "rocket": ("04099429", 3),
    "skateboard": ("04225987", 3),
    "table": ("04379243", 3),
}
CLASSES = list(CATEGORIES)
SYNSETS = [synset for synset, _ in CATEGORIES.values()]
PART_OFFSETS = [0, *accumulate(parts for _, parts in CATEGORIES.values())]
HANDLING = InputHandling(points=2048)
OFFICIAL = {"train": 12_137, "val": 1870, "test": 2874}
COLUMNS = 7  # position, normal, part


def convert(request: SourceOptions) -> Conversion:
    files = files_below(request.source)
    conversion = partial(
        Conversion,
        handling=HANDLING,
        classes=CLASSES,
        rules=PUBLISHED,
        part_offsets=PART_OFFSETS,
        official=OFFICIAL,
    )
    for train_list in matching(files, "shuffled_train_file_list.json"):
        root = train_list.parent.parent
        if any(next((root / synset).glob("*.txt"), None) for synset in SYNSETS):
            entries = [entry for split in SPLITS for entry in _listed(train_list.parent, split)]
            return conversion(entries, len(entries))
    if stacks := ply_data_files(files, with_parts=True):
        return conversion(*hdf5_entries(stacks, CLASSES, PART_OFFSETS))
    raise request.wrong_source()


def _listed(lists: Path, split: Split) -> list[Entry]:
    names = lists / f"shuffled_{split}_file_list.json"
    try:
        shapes = sorted(
            (SYNSETS.index(synset), name)
            for _, synset, name in (line.split("/") for line in json.loads(names.read_bytes()))
        )
    except ValueError, TypeError, AttributeError:
        raise PcmError(f"{names}: not a list of shape_data/SYNSET/ID. Download it again.") from None
    entries = []
    for label, name in shapes:
        file = lists.parent / SYNSETS[label] / f"{name}.txt"
        load = partial(_read_shape, file, label)
        entries.append(Entry(f"{SYNSETS[label]}/{name}", str(file), load, CLASSES[label], split))
    return entries


def _read_shape(file: Path, label: int) -> Scan:
    try:
        with warnings.catch_warnings(action="error"):  # numpy only warns of an empty file
            table = np.loadtxt(file, ndmin=2, usecols=range(COLUMNS), encoding="utf-8")
    except OSError, ValueError, UserWarning:
        raise PcmError(
            f"{file}: missing, or not a table of {COLUMNS} columns. Download it again."
        ) from None
    check_parts(table[:, -1], PART_OFFSETS, label, str(file))
    return cloud_scan(table, str(file), table[:, -1], table[:, 3:6])
