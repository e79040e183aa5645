"""Find a source's files in the folder that the user named, or somewhere below it."""

from collections.abc import Container, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pcmamba.progress import log


def matching(files: list[Path], pattern: str) -> list[Path]:
    """The files whose name, in lower case, fits `pattern`."""
    return [file for file in files if fnmatchcase(file.name.lower(), pattern)]


def inside_wrappers(root: Path, files: list[Path], meaningful: Container[str] = ()) -> Path:
    """Step down through folders that hold one folder and no more, as archives often do."""
    while len(tops := {file.relative_to(root).parts[0] for file in files}) == 1:
        inner = root / tops.pop()
        if inner.name.casefold() in meaningful or not inner.is_dir():
            break
        root = inner
    return root


def listed_names(file: Path) -> list[str]:
    """The names in a benchmark's list file, one to a line."""
    return file.read_text(encoding="utf-8-sig", errors="replace").split()


def some_of(names: Sequence[str], most: int = 3) -> str:
    """For a message: 'a, b, c and 4 more'."""
    quoted = ", ".join(names[:most])
    return f"{quoted} and {len(names) - most} more" if len(names) > most else quoted


def mention_left_out(why: str, files: Sequence[Path]) -> None:
    if files:
        log.info(f"{why}, so left out: {some_of([file.name for file in files])}.")
