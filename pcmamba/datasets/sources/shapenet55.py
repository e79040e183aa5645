"""ShapeNet55, for pre-training. Its classes are named by their WordNet synsets."""

from functools import partial

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.locate import listed_names, matching
from pcmamba.datasets.splits import PUBLISHED
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.read import read_scan

HANDLING = InputHandling(points=2048)
OFFICIAL = {"train": 41_952, "test": 10_518}
LISTS: dict[str, Split] = {"train.txt": "train", "test.txt": "test"}


def convert(request: SourceOptions) -> Conversion:
    files = files_below(request.source)
    # ShapeNet-34 and ShapeNet-Unseen21, beside it, have lists of the same names.
    lists = [f for f in files if f.name in LISTS and f.parent.name.lower() == "shapenet-55"]
    shapes = [f for f in matching(files, "*-*.npy") if f.parent.name == "shapenet_pc"]
    if not lists or not shapes:
        raise request.wrong_source()
    entries = []
    for names in lists:
        for name in listed_names(names):
            file = shapes[0].parent / name
            load, synset = partial(read_scan, file), name.partition("-")[0]
            entries.append(Entry(file.stem, str(file), load, synset, LISTS[names.name]))
    return Conversion(entries, len(entries), HANDLING, rules=PUBLISHED, official=OFFICIAL)
