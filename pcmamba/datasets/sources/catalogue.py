"""A catalogue as a spreadsheet saves it: a row for each scan, with its label and its statue."""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from pcmamba.errors import PcmError, UsageError

# For each column, the headings that name it, the surest first.
HEADINGS = {
    "file": "file filename filepath path scanfile scan files 文件 文件名 文件名称 文件路径 路径",
    "label": "label class bodypart part category labels type 标签 类别 部位 分类 类型",
    "statue": "statue statueid statueno statuenumber statuename statues warrior warriorid figure "
    "figureid 俑 俑号 俑编号 陶俑 陶俑编号 兵马俑 兵马俑编号 雕像 雕像编号 雕像号 所属俑 group",
}
DELIMITERS = ",;\t|"
UNKNOWN = {"", "-", "–", "—", "?", "n/a", "#n/a", "na", "none", "null", "unknown", "未知", "不详"}
END = "end"
SAVE_AS_CSV = 'In Excel, save it as "CSV UTF-8"'


@dataclass(frozen=True)
class Listing:
    row: int
    file: str
    label: str
    statue: str


def folded(text: str) -> str:
    """The same for names that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def read_catalogue(path: Path, encoding: str) -> list[Listing] | None:
    """Its rows, as text; None for a table that has no headings for file and label."""
    text = _text(path, encoding)
    for delimiter in DELIMITERS:
        # An open quote would swallow every later row, and this last one with them.
        stream = io.StringIO(f"{text}\n{END}", newline="")
        try:
            *rows, last = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        except csv.Error:
            continue
        for number, row in enumerate(rows, 1):
            if columns := _columns(row, path):
                if last != [END]:
                    raise PcmError(f"{path}: row {len(rows) + 1} opens a quote. Close it.")
                return _listings(rows, number, columns, path)
    return None


def _text(path: Path, encoding: str) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise PcmError(f"{path}: a workbook cannot be read. {SAVE_AS_CSV}.")
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
    except LookupError:
        raise UsageError(f"Unknown --encoding '{encoding}'. Try gbk, cp1252 or utf-16.") from None
    except UnicodeError:
        raise PcmError(
            f"{path}: not {encoding} text. {SAVE_AS_CSV}, or name its encoding: --encoding gbk "
            "(Chinese Windows), cp1252 (Western Windows) or utf-16."
        ) from None


def _columns(row: list[str], path: Path) -> dict[str, int]:
    """Where each column is, if `row` is the header. Remarks in brackets are not part of a name."""
    headings = [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", folded(cell)) for cell in row]
    found = {
        column: name
        for column, names in HEADINGS.items()
        if (name := next((name for name in names.split() if name in headings), ""))
    }
    if not {"file", "label"} <= found.keys():
        return {}
    for name in found.values():
        if headings.count(name) > 1:
            raise PcmError(f"{path}: two columns are headed '{name}'. Rename one.")
    return {column: headings.index(name) for column, name in found.items()}


def _listings(
    rows: list[list[str]], header: int, columns: dict[str, int], path: Path
) -> list[Listing]:
    listings = []
    for number, row in enumerate(rows[header:], header + 1):
        cells = dict.fromkeys(HEADINGS, "")
        for column, place in columns.items():
            if place < len(row) and folded(row[place]) not in UNKNOWN:
                cells[column] = row[place].strip()
        if any("\n" in cell for cell in cells.values()):
            raise PcmError(f"{path}: row {number} has a line break in a name. Remove it.")
        if any(cells.values()) and row != rows[header - 1]:
            listings.append(Listing(number, **cells))
    return listings


class ScanFinder:
    """Finds the file that a cell means, though its case, extension or leading folders differ."""

    def __init__(self, root: Path, scans: list[Path]) -> None:
        self.root = root
        self.by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for scan in scans:
            self.by_name[folded(scan.name)].append(scan)
            self.by_name[folded(scan.stem)].append(scan)

    def find(self, cell: str) -> list[Path]:
        exact = self.root / cell.replace("\\", "/")
        if os.path.isfile(exact):  # noqa: PTH113 - pathlib raises on a name that is too long
            return [exact]
        written = PureWindowsPath(cell)
        wanted = [folded(part) for part in reversed(written.parent.parts)]
        matches: defaultdict[int, list[Path]] = defaultdict(list)
        for scan in self.by_name.get(folded(written.name), []):
            folders = [folded(part) for part in reversed(scan.relative_to(self.root).parent.parts)]
            # An absolute path was written on another computer, where more folders came first.
            shared = min(len(wanted), len(folders)) if written.anchor else len(wanted)
            if wanted[:shared] == folders[:shared]:
                matches[shared].append(scan)
        return matches[max(matches, default=0)]
