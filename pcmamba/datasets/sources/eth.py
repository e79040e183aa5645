"""The ETH laser scans: each scan is a sample, and its scene is the class."""

import re
from collections import defaultdict
from functools import partial
from math import ceil
from pathlib import Path

from pcmamba.datasets.conversion import Conversion, Entry, SourceOptions
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.splits import SplitRules
from pcmamba.progress import log
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.read import read_scan

HANDLING = InputHandling(up="z")
OFFICIAL = {"gazebo_summer": 32, "gazebo_winter": 31, "wood_autumn": 32, "wood_summer": 37}
# The names of a scan, those in the sensor's own frame first.
SCAN_NAMES = [
    r"hokuyo_(\d+)\.ply",
    r"hokuyo_(\d+)\.csv",
    r"cloud_(\d+)\.ply",
    r"pointcloud(\d+)\.csv",
]
FRAME_FOLDERS = {"csv_local", "csv_global", "local_frame", "global_frame"}
DATE = r"_\d\d-[a-z]{3}-\d{4}.*"  # as in gazebo_winter_18-Jan-2012-16_10_04
TEST_SHARE = 0.25


def convert(request: SourceOptions) -> Conversion:
    scenes = _scenes(files_below(request.source))
    if not scenes:
        raise request.wrong_source()
    counts = {scene: len(scans) for scene, scans in scenes.items()}
    if counts != OFFICIAL:
        log.warning(
            f"This is not the official set: it has {_in_words(counts)} in place of "
            f"{_in_words(OFFICIAL)}. Scores on it do not compare with published ones."
        )
    entries = [
        Entry(f"{scene}/{file.stem}", str(file), partial(read_scan, file), scene, split)
        for scene, scans in scenes.items()
        for file, split in zip(scans, _splits(len(scans)))
    ]
    return Conversion(entries, len(entries), HANDLING, rules=SplitRules(published=True, most_val=0))


def _scenes(files: list[Path]) -> dict[str, list[Path]]:
    """Each scene's scans, in the order in which they were taken."""
    scans: defaultdict[str, dict[int, Path]] = defaultdict(dict)
    for pattern in SCAN_NAMES:
        for file in files:
            if numbered := re.fullmatch(pattern, file.name.lower()):
                scans[_scene(file)].setdefault(int(numbered[1]), file)
    return {scene: [file for _, file in sorted(scans[scene].items())] for scene in sorted(scans)}


def _scene(file: Path) -> str:
    folders = (folder.name.lower() for folder in file.absolute().parents)
    name = next(name for name in folders if name not in FRAME_FOLDERS)
    return re.sub(DATE, "", name).replace("autmn", "autumn")  # as the registration package has it


def _splits(count: int) -> list[Split]:
    """Neighbouring scans overlap, so each split is one stretch of the sequence."""
    test = min(ceil(TEST_SHARE * count), count - 1)
    val = round(SplitRules.val_share * (count - test))
    stretches: dict[Split, int] = {"train": count - val - test, "val": val, "test": test}
    return [split for split, length in stretches.items() for _ in range(length)]


def _in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{scene} ({count} scans)" for scene, count in counts.items())
