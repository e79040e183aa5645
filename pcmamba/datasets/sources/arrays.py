"""The user's own arrays: train.npz, val.npz and test.npz, or a single .npz."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.prepared import SPLITS, UNLABELLED, Split
from pcmamba.datasets.sources.locate import matching, mention_left_out, some_of
from pcmamba.datasets.sources.names import split_named
from pcmamba.datasets.sources.stacks import check_clouds, check_parts, cloud_scan, whole_numbers
from pcmamba.datasets.splits import SplitRules
from pcmamba.errors import PcmError, is_disk_fault
from pcmamba.models.base import MOST_PARTS
from pcmamba.scans.attributes import STORED
from pcmamba.scans.folders import files_below
from pcmamba.scans.formats.arrays import as_colours
from pcmamba.scans.handling import MOST_POINTS, InputHandling

MOST_CLASSES = 100_000
SYNONYMS = {"category": "labels", "category_names": "class_names", "colors": "colours"}
KEYS = {"points", "labels", "class_names", "ids", "parts", "part_offsets", "split", "fold"}
KEYS |= set(STORED)


@dataclass(frozen=True)
class _Pack:
    file: Path
    arrays: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.arrays["points"])

    def names(self, key: str) -> list[str]:
        values = self.arrays.get(key, np.empty(0)).ravel().tolist()
        return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]

    def numbers(self, key: str, limit: int, axes: int = 1, least: int = 0) -> np.ndarray:
        shape = self.arrays["points"].shape[:axes]
        return whole_numbers(self.arrays[key], shape, limit, f"{self.file}: `{key}`", least)


def convert(request: SourceOptions) -> Conversion:
    files = _find(request)
    packs = [_load(file) for file in files]
    first = packs[0]
    for pack in packs[1:]:
        for key in "class_names", "part_offsets":
            if key in pack.arrays and pack.names(key) != first.names(key):
                raise PcmError(f"{pack.file}: `{key}` must be the same as in {first.file.name}.")
    classes = _classes(packs)
    offsets = _part_offsets(packs, classes)
    splits = [_splits(pack, files[pack.file]) for pack in packs]
    entries = (
        entry
        for pack, each in zip(packs, splits)
        for entry in _entries(pack, _labels(pack, classes, first), each, classes, offsets)
    )
    points = min(max(first.arrays["points"].shape[1], 1), MOST_POINTS)
    return Conversion(
        entries,
        sum(map(len, packs)),
        InputHandling(points=points, up=request.up),
        classes,
        SplitRules(published=any("test" in each for each in splits)),
        offsets,
    )


def _find(request: SourceOptions) -> dict[Path, Split | None]:
    if request.source.is_file():
        return {request.source: None}
    found = matching(files_below(request.source), "*.npz")
    trains = [file for file in found if split_named(file.stem) == "train"]
    trains = [file for file in trains if file.parent == request.source] or trains
    if len(trains) == 1:
        return _by_split([file for file in found if file.parent == trains[0].parent], request)
    if len(found) == 1:
        return {found[0]: None}
    if found:
        raise request.wrong_source("holds several sets of arrays; name one file or folder")
    raise request.wrong_source()


def _by_split(files: list[Path], request: SourceOptions) -> dict[Path, Split | None]:
    named: dict[Path, Split | None] = {
        file: split for split in SPLITS for file in files if split_named(file.stem) == split
    }
    others = [file for file in files if file not in named]
    if others and "test" not in named.values():  # one of them may be the test split
        names = some_of([file.name for file in others])
        raise request.wrong_source(f"{names}: not named after a split, and test.npz is missing")
    mention_left_out("Not named after a split", others)
    return named


def _load(file: Path) -> _Pack:
    try:
        with file.open("rb") as opened, np.lib.npyio.NpzFile(opened) as stored:
            arrays = {
                SYNONYMS.get(key, key): np.asarray(stored[key])
                for key in sorted(stored, key=lambda key: key in SYNONYMS)
                if SYNONYMS.get(key, key) in KEYS
            }
    except Exception as error:  # zipfile and numpy fail on a damaged file in every possible way
        if is_disk_fault(error):
            raise
        raise PcmError(
            f"{file}: damaged, or not a readable .npz ({error}). Save arrays of numbers and text, "
            "not objects, with numpy.savez."
        ) from None
    if "points" not in arrays:
        raise PcmError(f"{file}: has no `points`. Save the clouds under that key.")
    check_clouds(arrays["points"], f"{file}: `points`")
    pack = _Pack(file, arrays)
    for key in arrays.keys() & STORED.keys():
        shape = (*arrays["points"].shape[:2], 3)
        if arrays[key].shape != shape or arrays[key].dtype.kind not in "iuf":
            raise PcmError(f"{file}: `{key}` must be numbers of shape {shape}.")
    if "colours" in arrays:  # all at once, as one dark cloud does not show their range
        colours = as_colours(arrays["colours"].reshape(-1, 3))
        arrays["colours"] = arrays["colours"] if colours is None else colours.reshape(shape)
    for key in {"ids", "split"} & arrays.keys():
        if len(pack.names(key)) != len(pack):
            raise PcmError(f"{file}: `{key}` must have one value for each of {len(pack)} clouds.")
    return pack


def _classes(packs: list[_Pack]) -> list[str]:
    """`class_names`, else the label numbers that occur; none for an unlabelled set."""
    if names := packs[0].names("class_names"):
        if len(set(names)) < len(names):
            raise PcmError(f"{packs[0].file}: `class_names` must all differ.")
        return names
    labelled = [pack for pack in packs if "labels" in pack.arrays]
    if not labelled:
        return ["shape"] if "parts" in packs[0].arrays else []
    numbers = {
        number
        for pack in labelled
        for number in pack.numbers("labels", MOST_CLASSES, least=UNLABELLED).tolist()
    }
    if "part_offsets" in packs[0].arrays:  # which counts the categories from 0
        numbers = set(range(max(numbers, default=0) + 1))
    return [str(number) for number in sorted(numbers - {UNLABELLED})]


def _part_offsets(packs: list[_Pack], classes: list[str]) -> list[int]:
    """As given, else each category is taken to own the numbers up to its largest."""
    first = packs[0]
    if "parts" not in first.arrays:
        return []
    for pack in packs:
        if "parts" not in pack.arrays:
            raise PcmError(f"{pack.file}: has no `parts`, though {first.file.name} has.")
    if "part_offsets" in first.arrays:
        what = f"{first.file}: `part_offsets`"
        offsets = whole_numbers(
            first.arrays["part_offsets"], (len(classes) + 1,), MOST_PARTS + 1, what
        )
        if (np.diff(offsets) < 0).any():
            raise PcmError(f"{what} must rise.")
        return offsets.tolist()
    parts = [pack.numbers("parts", MOST_PARTS, axes=2) for pack in packs]
    labels = np.concatenate([_labels(pack, classes, first) for pack in packs])
    lowest = np.concatenate([each.min(axis=1, initial=MOST_PARTS) for each in parts])
    highest = np.concatenate([each.max(axis=1, initial=0) for each in parts])
    ends = np.zeros(len(classes) + 1, np.int64)
    np.maximum.at(ends, labels + 1, highest + 1)
    offsets = np.maximum.accumulate(ends)
    if (lowest < offsets[labels]).any():
        raise PcmError(
            f"{first.file}: two categories share numbers in `parts`. Number each category's "
            "parts after those of the one before."
        )
    return offsets.tolist()


def _labels(pack: _Pack, classes: list[str], first: _Pack) -> np.ndarray:
    """Each cloud's place in `classes`."""
    least = 0 if "parts" in pack.arrays else UNLABELLED
    if "labels" not in pack.arrays:
        return np.full(len(pack), least)
    if first.names("class_names"):
        return pack.numbers("labels", len(classes), least=least)
    numbers = pack.numbers("labels", MOST_CLASSES, least=least)
    places = np.searchsorted([int(name) for name in classes], numbers)
    return np.where(numbers == UNLABELLED, UNLABELLED, places)


def _splits(pack: _Pack, split: Split | None) -> list[Split | None]:
    """By its `split` key, else the file's own split, else with its last `fold` as test."""
    names = pack.names("split")
    if not split and "train" not in map(split_named, names) and _has_folds(pack):
        names = []  # a benchmark's test split alone, cut into folds
    if split in (None, "train") and names:
        if strange := sorted(name for name in set(names) if not split_named(name)):
            raise PcmError(
                f"{pack.file}: `split` holds {some_of(strange)}. Write train, val or test for "
                "each cloud, or leave the key out."
            )
        return [split_named(name) for name in names]
    if not split and _has_folds(pack):
        folds = pack.numbers("fold", MOST_CLASSES)
        return ["test" if last else "train" for last in folds == folds.max()]
    return [split] * len(pack)


def _has_folds(pack: _Pack) -> bool:
    return "fold" in pack.arrays and len(np.unique(pack.numbers("fold", MOST_CLASSES))) > 1


def _entries(
    pack: _Pack,
    labels: np.ndarray,
    splits: list[Split | None],
    classes: list[str],
    offsets: list[int],
) -> Iterator[Entry]:
    ids = pack.names("ids") or [f"{pack.file.stem}/{row}" for row in range(len(pack))]
    all_parts = pack.numbers("parts", MOST_PARTS, axes=2) if offsets else [None] * len(pack)
    for row, (label, parts) in enumerate(zip(labels, all_parts)):
        name = f"{pack.file}[{row}]"
        if parts is not None:
            check_parts(parts, offsets, label, name)
        attributes = {key: pack.arrays[key][row] for key in STORED if key in pack.arrays}
        scan = cloud_scan(pack.arrays["points"][row], name, parts, **attributes)
        label_name = None if label == UNLABELLED else classes[label]
        yield Entry(ids[row], name, scan, label_name, splits[row])
