"""Labels from folders: [SPLIT/]CLASS/[STATUE/]FILE, or the split inside the class."""

from pathlib import Path

from pcmamba.datasets.conversion import Skipped
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.labelled import Labelled, holds_shape, is_text
from pcmamba.datasets.sources.locate import inside_wrappers, mention_left_out
from pcmamba.datasets.sources.names import BODY_PARTS, SPLIT_NAMES, split_named
from pcmamba.errors import PcmError


def above_classes(root: Path, files: list[Path]) -> Path:
    """The folder that holds the class folders, which may lie inside the one that was named."""
    scans = [file for file in files if holds_shape(file)]
    scans = [scan for scan in scans if scan.parent != root or not is_text(scan)]
    inner = inside_wrappers(root, scans, BODY_PARTS.keys() | SPLIT_NAMES.keys())
    is_a_class = inner != root and all(scan.parent == inner for scan in scans)
    return inner.parent if is_a_class else inner


def labelled_by_folders(root: Path, files: list[Path]) -> tuple[list[Labelled], list[Skipped]]:
    found, skipped, others = [], [], []
    by_depth: dict[int, Path] = {}
    for file in files:
        if not file.is_relative_to(root) or not holds_shape(file):
            others.append(file)
            continue
        folders, split = _without_split(list(file.relative_to(root).parent.parts))
        if len(folders) > 1:
            by_depth.setdefault(len(folders), file.relative_to(root))
            found.append(Labelled(file, folders[0], folders[1], split))
        elif folders:
            found.append(Labelled(file, folders[0], "", split))
        elif is_text(file):
            others.append(file)
        else:
            skipped.append(Skipped(file=str(file), error="not in a class folder."))
    if len(by_depth) > 1:
        first, second, *_ = (file.as_posix() for file in by_depth.values())
        raise PcmError(
            f"{root}: {first} and {second} lie at different depths, so it is unclear which folders "
            "are statues. Arrange all as CLASS/STATUE/FILE, or list them in a catalogue."
        )
    mention_left_out("Not scans in class folders", others)
    return found, skipped


def _without_split(folders: list[str]) -> tuple[list[str], Split | None]:
    for place, folder in enumerate(folders[:2]):
        if split := split_named(folder):
            return folders[:place] + folders[place + 1 :], split
    return folders, None
