"""The official few-shot folds of ModelNet40, which are pickles."""

import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.conversion import Conversion, Entry, Request
from pcmamba.datasets.episodes import EPISODE_TAG, TEST_SHAPES, episode_name
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.modelnet import CLASSES, HALVES, HANDLING
from pcmamba.datasets.sources.search import files_below, matching
from pcmamba.datasets.sources.stacks import check_clouds, cloud_scan, whole_numbers
from pcmamba.datasets.splits import SplitRules
from pcmamba.errors import PcmError

OFFICIAL = {"train": 4500, "test": 6000}  # ten folds each of 5 and 10 ways, 10 and 20 shots
NUMPY_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),  # how protocol 2 spells bytes
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # as numpy 1 wrote it
        if (module, name) not in NUMPY_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def convert(request: Request) -> Conversion:
    folds = {
        file: (int(task[1]), int(task[2]), int(file.stem))
        for file in matching(files_below(request.source), "*.pkl")
        if (task := re.fullmatch(r"(\d+)way_(\d+)shot", file.parent.name)) and file.stem.isdecimal()
    }
    if not folds:
        raise request.wrong_source()
    entries = (e for file, fold in folds.items() for e in _entries(file, episode_name(*fold)))
    total = sum(ways * (shots + TEST_SHAPES) for ways, shots, _ in folds.values())
    rules = SplitRules(published=True, most_val=0)
    return Conversion(entries, total, HANDLING, CLASSES, rules, official=OFFICIAL)


def _entries(file: Path, episode: str) -> Iterator[Entry]:
    for half, shapes in _load(file).items():
        for row, (points, label) in enumerate(shapes):
            name = f"{file}[{half} {row}]"
            check_clouds(points[None], name)
            number = whole_numbers(label, (), len(CLASSES), f"{name}: the label")
            yield Entry(
                f"{episode}/{half}/{row}",
                name,
                cloud_scan(points, name),
                CLASSES[int(number)],
                half,
                tags={EPISODE_TAG: episode},
            )


def _load(file: Path) -> dict[Split, list[tuple[np.ndarray, Any]]]:
    """Each shape is stored as (points, label within the episode, ModelNet40 label)."""
    with file.open("rb") as opened:
        try:
            fold = _ArraysOnly(opened).load()
            return {
                half: [(np.asarray(points), label) for points, _, label in fold[half]]
                for half in HALVES
            }
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise PcmError(f"{file}: not a few-shot fold ({error}). Download it again.") from None
