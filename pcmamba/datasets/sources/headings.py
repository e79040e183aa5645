"""Which columns of a catalogue hold the file, the label and the statue."""

import re
from collections.abc import Mapping
from pathlib import Path

from pcmamba.datasets.kinds import flag
from pcmamba.datasets.sources.locate import some_of
from pcmamba.datasets.sources.names import folded
from pcmamba.errors import PcmError

_STATUES = ["statue", "warrior", "figure", "俑", "陶俑", "兵马俑", "雕像", "所属俑"]
_NUMBERS = ["", "id", "no", "nr", "num", "number", "nummer", "name", "code", "s", "号", "编号"]
# For each column, the headings that name it, the surest first.
USUAL = {
    "file": "file filename filepath path scanfile scan files 文件 文件名 文件名称 文件路径 路径",
    "label": "label class bodypart part category labels type 标签 类别 部位 分类 类型",
    "statue": " ".join(word + number for word in _STATUES for number in _NUMBERS) + " group",
}
PERHAPS_STATUE = re.compile("statu[ae]|warrior|figur|sculptur|skulptur|俑|雕像")
NO_COLUMN = "none"
HEADINGS_QUOTED = 12

Chosen = Mapping[str, str | None]  # for each column, the heading that the user named


def plain(heading: str) -> str:
    """Remarks in brackets, spaces and signs are no part of a name."""
    return re.sub(r"\([^(]*\)|\[[^[]*\]|[\W_]", "", folded(heading))


def find_columns(row: list[str], chosen: Chosen, path: Path) -> dict[str, int]:
    """Where each column is; nothing unless `row` is the header."""
    places: dict[str, list[int]] = {}
    for column, heading in chosen.items():
        if heading is not None:
            places[column] = _named(row, heading)
    taken = {place for found in places.values() for place in found}
    headings = ["" if place in taken else plain(cell) for place, cell in enumerate(row)]
    for column, names in USUAL.items():
        if column not in places:
            name = next((name for name in names.split() if name in headings), None)
            places[column] = [place for place, each in enumerate(headings) if each == name]
    if not (places["file"] and places["label"]):
        return {}
    for found in places.values():
        if len(found) > 1:
            raise PcmError(f"{path}: two columns are headed '{row[found[0]]}'. Rename one.")
    columns = {column: found[0] for column, found in places.items() if found}
    if "statue" not in columns:
        _require_no_statues(row, set(columns.values()), chosen.get("statue"), path)
    return columns


def quoted_headings(row: list[str]) -> str:
    return some_of([f"'{cell.strip()[:40]}'" for cell in row if cell.strip()], HEADINGS_QUOTED)


def _named(row: list[str], heading: str) -> list[int]:
    for spelling in folded, plain:
        wanted = spelling(heading)
        if places := [place for place, cell in enumerate(row) if wanted == spelling(cell) != ""]:
            return places
    return []


def _require_no_statues(row: list[str], taken: set[int], heading: str | None, path: Path) -> None:
    """Passing over the statues would put their pieces in both train and test."""
    option = flag("statue_column")
    if heading is not None:
        if folded(heading) != NO_COLUMN:
            found = quoted_headings(row)
            raise PcmError(f"{path}: has no column '{heading}' for {option}. It has {found}.")
        return
    for place, cell in enumerate(row):
        if place not in taken and PERHAPS_STATUE.search(plain(cell)):
            raise PcmError(
                f"{path}: does the column '{cell.strip()}' name each piece's statue? "
                f'If so, add {option} "{cell.strip()}"; if not, {option} {NO_COLUMN}.'
            )
