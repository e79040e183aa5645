"""The official few-shot folds of ModelNet40, which are pickles."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.episodes import EPISODE_TAG, TEST_SHAPES, episode_name
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.locate import matching
from pcmamba.datasets.sources.modelnet import CLASSES, HALVES, HANDLING
from pcmamba.datasets.sources.pickles import load_arrays
from pcmamba.datasets.sources.stacks import check_clouds, cloud_scan, whole_numbers
from pcmamba.datasets.splits import SplitRules
from pcmamba.scans.folders import files_below

OFFICIAL = {"train": 4500, "test": 6000}  # ten folds each of 5 and 10 ways, 10 and 20 shots
TASK_FOLDER = r"(\d+)way_?(\d+)shot"


def convert(request: SourceOptions) -> Conversion:
    folds = {}
    for file in matching(files_below(request.source), "*.pkl"):
        task = re.fullmatch(TASK_FOLDER, file.absolute().parent.name.lower())
        if task and file.stem.isdecimal():
            folds[file] = int(task[1]), int(task[2]), int(file.stem)
    if not folds:
        raise request.wrong_source()
    entries = (e for file, fold in folds.items() for e in _entries(file, episode_name(*fold)))
    total = sum(ways * (shots + TEST_SHAPES) for ways, shots, _ in folds.values())
    rules = SplitRules(published=True, most_val=0)
    return Conversion(entries, total, HANDLING, CLASSES, rules, official=OFFICIAL)


def _entries(file: Path, episode: str) -> Iterator[Entry]:
    for half, shapes in load_arrays(file, "a few-shot fold", _halves).items():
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


def _halves(fold: Any) -> dict[Split, list[tuple[np.ndarray, np.ndarray]]]:
    """Each shape is stored as (points, label within the episode, ModelNet40 label)."""
    return {
        half: [(np.asarray(points), np.asarray(label)) for points, _, label in fold[half]]
        for half in HALVES
    }
