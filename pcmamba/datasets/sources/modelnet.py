"""ModelNet40 as meshes, as resampled text, or as HDF5."""

from functools import partial
from pathlib import Path

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.locate import listed_names, matching
from pcmamba.datasets.sources.stacks import hdf5_entries, ply_data_files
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


def _conversion(entries: list[Entry], handling: InputHandling) -> Conversion:
    return Conversion(entries, len(entries), handling, CLASSES, PUBLISHED, official=OFFICIAL)
