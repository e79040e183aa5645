"""ScanObjectNN's three variants, from its HDF5 files."""

from pathlib import Path

from pcmamba.datasets.conversion import Conversion, SourceOptions
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.locate import matching
from pcmamba.datasets.sources.stacks import hdf5_entries
from pcmamba.datasets.splits import PUBLISHED
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import InputHandling

CLASSES = (  # noqa: SIM905
    "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"
).split()
HANDLING = InputHandling(points=2048, frame="unscaled")
# The folder, the end of the file names, and the official counts.
VARIANTS = {
    "obj-bg": ("main_split", "", {"train": 2309, "test": 581}),
    "obj-only": ("main_split_nobg", "", {"train": 2309, "test": 581}),
    "pb-t50-rs": ("main_split", "_augmentedrot_scale75", {"train": 11416, "test": 2882}),
}
PREFIXES: dict[Split, str] = {"train": "training", "test": "test"}


def convert(request: SourceOptions) -> Conversion:
    folder, ending, official = VARIANTS[request.variant]
    files = files_below(request.source)
    stacks: dict[Path, Split] = {}
    for split, prefix in PREFIXES.items():
        name = f"{prefix}_objectdataset{ending}.h5"
        # Only its folder tells one variant's file from another's.
        found = [file for file in matching(files, name) if file.absolute().parent.name == folder]
        if not found:
            raise request.wrong_source(f"{request.variant} needs {folder}/{name}")
        stacks[found[0]] = split
    entries, total = hdf5_entries(stacks, CLASSES)
    return Conversion(entries, total, HANDLING, CLASSES, PUBLISHED, official=official)
