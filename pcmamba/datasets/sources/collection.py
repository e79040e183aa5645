"""The user's own scans, labelled by their folders or by a catalogue."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pcmamba.datasets.conversion import Conversion, Entry, Skipped, SourceOptions
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.sources.catalogue import Listing, ScanFinder, folded, read_catalogue
from pcmamba.datasets.sources.locate import inside_wrappers, matching
from pcmamba.datasets.splits import SplitRules
from pcmamba.errors import PcmError
from pcmamba.progress import log
from pcmamba.scans.folders import files_below
from pcmamba.scans.handling import FRAGMENT_HANDLING, InputHandling
from pcmamba.scans.read import SCAN_SUFFIXES, read_scan

_BODY_PARTS = {
    "arm": "arm arms hand hands 臂 臂部 手臂 胳膊 上肢 手 手部",
    "body": "body bodies torso torsos trunk trunks 身 身体 身體 身躯 躯干 軀幹 躯体",
    "head": "head heads 头 头部 俑头 頭 頭部",
    "leg": "leg legs foot feet 腿 腿部 下肢 脚 脚部 腳 足 足部",
}
_SPLIT_FOLDERS: dict[Split, str] = {
    "train": "train training 训练 训练集",
    "val": "val valid validation 验证 验证集",
    "test": "test testing 测试 测试集",
}
BODY_PARTS = {name: part for part, names in _BODY_PARTS.items() for name in names.split()}
SPLIT_FOLDERS = {name: split for split, names in _SPLIT_FOLDERS.items() for name in names.split()}
TEXT_SUFFIXES = (".txt", ".csv")  # outside a class folder, these are notes and not point tables
NAMES_QUOTED = 3


@dataclass(frozen=True)
class _Labelled:
    file: Path
    label: str
    statue: str
    split: Split | None = None


def convert(request: SourceOptions) -> Conversion:
    root = request.source.parent if request.source.is_file() else request.source
    files = files_below(root)
    top = inside_wrappers(root, files)
    if catalogue := _catalogue(request, [file for file in files if file.parent == top]):
        root = catalogue[0].parent
        found, skipped = _from_catalogue(*catalogue, files)
    else:
        root = _above_classes(root, files)
        found, skipped = _from_folders(root, files)
        if not found:
            raise request.wrong_source("no scans in class folders, and no CSV catalogue")
    found = _one_spelling(found, fragments=request.kind == "terracotta")
    if request.kind == "terracotta":
        handling = FRAGMENT_HANDLING
        if loose := sum(not each.statue for each in found):
            log.info(
                f"No statue is given for {loose} of {len(found)} pieces. If pieces of one statue "
                "fall in different splits, the score will flatter the model."
            )
    else:
        handling = InputHandling(up=request.up, clean=True)
    entries = [
        Entry(
            (each.file.relative_to(root) if root in each.file.parents else each.file).as_posix(),
            str(each.file),
            partial(read_scan, each.file),
            each.label,
            each.split,
            each.statue,
        )
        for each in found
    ]
    rules = SplitRules(remembered=True)
    return Conversion(entries, len(entries), handling, rules=rules, skipped=skipped)


def _catalogue(request: SourceOptions, top_files: list[Path]) -> tuple[Path, list[Listing]] | None:
    if request.source.is_file():
        listings = read_catalogue(request.source, request.encoding)
        if listings is None:
            raise request.wrong_source("no row has the headings `file` and `label`")
        return request.source, listings
    tables = [
        (table, listings)
        for table in matching(top_files, "*.[ct]sv")
        if not _holds_predictions(table)
        and (listings := read_catalogue(table, request.encoding)) is not None
    ]
    if len(tables) > 1:
        names = ", ".join(table.name for table, _ in tables)
        raise PcmError(f"{request.source}: several catalogues ({names}). Give the path of one.")
    return tables[0] if tables else None


def _holds_predictions(table: Path) -> bool:
    """What `pcm classify --csv` wrote is not taken for the user's labels unless it is named."""
    with table.open("rb") as opened:
        header = opened.readline().lower()
    return b"confidence" in header and b"verdict" in header


def _from_catalogue(
    path: Path, listings: list[Listing], files: list[Path]
) -> tuple[list[_Labelled], list[Skipped]]:
    log.info(f"Labels come from {path.name}.")
    scans = [file for file in files if file.suffix.lower() in SCAN_SUFFIXES and file != path]
    finder = ScanFinder(path.parent, scans)
    found, skipped, listed = [], [], set()
    for listing in listings:
        matches = finder.find(listing.file)
        listed.update(matches)
        if len(matches) == 1 and listing.label:
            found.append(_Labelled(matches[0], listing.label, listing.statue))
            continue
        if not (matches or listing.label or listing.statue or Path(listing.file).suffix):
            log.info(f"Row {listing.row} of {path.name} is taken for a note: {listing.file}")
            continue
        if not listing.file:
            cause = "names no file"
        elif not matches:
            cause = "names a file that is not there"
        elif len(matches) > 1:
            cause = f"fits {len(matches)} files; write the folder and the extension"
        else:
            cause = "has no label"
        error = f"row {listing.row} of {path.name} {cause}."
        skipped.append(Skipped(file=listing.file or str(path), error=error))
    unlisted = [s for s in scans if s not in listed and s.suffix.lower() not in TEXT_SUFFIXES]
    _mention("Not in the catalogue", unlisted)
    return found, skipped


def _above_classes(root: Path, files: list[Path]) -> Path:
    """The folder that holds the class folders, which may lie inside the one that was named."""
    scans = [file for file in files if file.suffix.lower() in SCAN_SUFFIXES]
    scans = [s for s in scans if s.parent != root or s.suffix.lower() not in TEXT_SUFFIXES]
    inner = inside_wrappers(root, scans, BODY_PARTS.keys() | SPLIT_FOLDERS.keys())
    is_a_class = inner != root and all(scan.parent == inner for scan in scans)
    return inner.parent if is_a_class else inner


def _from_folders(root: Path, files: list[Path]) -> tuple[list[_Labelled], list[Skipped]]:
    """[SPLIT/]CLASS/[STATUE/]FILE, or with the split inside the class as ModelNet has it."""
    found, skipped, others = [], [], []
    for file in files:
        if not file.is_relative_to(root):
            others.append(file)
            continue
        folders, split = list(file.relative_to(root).parent.parts), None
        for place, folder in enumerate(folders[:2]):
            if split := SPLIT_FOLDERS.get(folded(folder)):
                del folders[place]
                break
        suffix = file.suffix.lower()
        if suffix not in SCAN_SUFFIXES or (suffix in TEXT_SUFFIXES and not folders):
            others.append(file)
        elif folders:
            found.append(_Labelled(file, folders[0], "".join(folders[1:2]), split))
        else:
            skipped.append(Skipped(file=str(file), error="not in a class folder."))
    _mention("Not scans in class folders", others)
    return found, skipped


def _one_spelling(found: list[_Labelled], fragments: bool) -> list[_Labelled]:
    """A class or a statue is spelt as it first occurs; a body part gets its usual name."""
    labels = dict(BODY_PARTS) if fragments else {}
    statues: dict[str, str] = {}
    spelt = [
        replace(
            each,
            label=labels.setdefault(folded(each.label), each.label),
            statue=statues.setdefault(folded(each.statue), each.statue),
        )
        for each in found
    ]
    changes = {
        f"{before.label} as {after.label}"
        for before, after in zip(found, spelt)
        if folded(before.label) != folded(after.label)
    }
    if changes:
        log.info(f"Counting {', '.join(sorted(changes))}.")
    return spelt


def _mention(why: str, files: list[Path]) -> None:
    if files:
        names = ", ".join(file.name for file in files[:NAMES_QUOTED])
        more = f" and {len(files) - NAMES_QUOTED} more" * (len(files) > NAMES_QUOTED)
        log.info(f"{why}, so left out: {names}{more}.")
