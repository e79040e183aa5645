"""Which columns of a point table hold the coordinates, colours and normals."""

import re
from itertools import pairwise

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import COLOUR_NAMES, NORMAL_NAMES, normals_among

AFFIX = r"(?:pos|position|coord|coords|coordinate|point|vertex|cartesian|坐标|[mc]?m)?"
# Each set is tried in turn: CloudCompare writes both "Z" and "Coord. Z".
AXIS_NAMES = (
    ("x", "y", "z"),
    tuple(f"{AFFIX}{axis}{AFFIX}{AFFIX}|points{n}" for n, axis in enumerate("xyz")),
    ("x|e|east|easting", "y|n|north|northing", "z|h|height|elev|elevation|alt|altitude|高程"),
    ("rechtswert|ostwert", "hochwert|nordwert", "z|h|höhe|hoehe"),
)
AXES, COLOURS, NORMALS = AXIS_NAMES[0], COLOUR_NAMES[0], NORMAL_NAMES[0]
ADD_HEADER = "Put a header line above the points that names one column each x, y and z."

Columns = dict[str, int]  # x, y and z first
Numbers = dict[int, list[str]]  # the first cells of each column that holds numbers


def unclear() -> PcmError:
    return PcmError(f"it is not clear which columns are the coordinates. {ADD_HEADER}")


def named_axes(names: list[str], line: int, width: int) -> list[int] | None:
    """The columns of x, y and z, if a line's `names` are a header."""
    for patterns in AXIS_NAMES:
        found = [_matching(pattern, names) for pattern in patterns]
        if all(found):
            if max(map(len, found)) > 1:
                raise PcmError(f"line {line} names a coordinate twice. {ADD_HEADER}")
            return [columns[0] for columns in found]
    if _matching("lat|latitude", names) and _matching("lon|long|longitude", names):
        raise PcmError(f"line {line} names latitude and longitude. Export x, y and z as lengths.")
    axes_named = sum(axis in names for axis in AXES)
    if axes_named == 2 and 2 < len(names) == width:
        raise PcmError(f"line {line} names only two of x, y and z. {ADD_HEADER}")
    return None


def named_appearance(names: list[str]) -> Columns:
    columns: Columns = {}
    for ours, choices in (COLOURS, COLOUR_NAMES), (NORMALS, NORMAL_NAMES):
        for choice in choices:
            spelled = [name.replace("_", "") for name in choice]
            if all(name in names for name in spelled):
                columns.update(zip(ours, map(names.index, spelled)))
    return columns


def unnamed_axes(numbers: Numbers) -> list[int]:
    """Without a header: the first three columns of numbers, after any column of point numbers."""
    columns = list(numbers)
    if len(columns) < 3:
        raise PcmError(f"its lines do not have their numbers in the same columns. {ADD_HEADER}")
    if len(columns) == 3:
        return columns
    whole = [all(map(str.isdecimal, cells)) for cells in numbers.values()]
    first = numbers[columns[0]]
    counting = whole[0] and len(first) > 1 and all(float(a) < float(b) for a, b in pairwise(first))
    if counting and not any(whole[1:4]):
        return columns[1:4]
    # Coordinates are written alike. A first column that is not may be a time or a scan's number.
    fractions_follow = any(not any(whole[n : n + 3]) for n in range(1, len(columns) - 2))
    if whole[0] and (fractions_follow or (counting and len(first) > 10)):
        raise unclear()
    decimals = [_decimals(numbers[column]) for column in columns[:4]]
    next_three_alike = len(decimals[1] | decimals[2] | decimals[3]) == 1
    if next_three_alike and decimals[0].isdisjoint(decimals[1]):
        raise unclear()
    return columns[:3]


def unnamed_appearance(numbers: Numbers, z: int, suffix: str) -> Columns:
    """The three columns after z, where the extension or their values say what they are."""
    start = z + 1
    if suffix == ".pts" and len(numbers) > 6:  # the intensity comes first
        start += 1
    columns = range(start, start + 3)
    if not all(column in numbers for column in columns):
        return {}
    if suffix == ".xyzrgb":
        return dict(zip(COLOURS, columns))
    if suffix == ".xyzn" or _are_directions([numbers[column] for column in columns]):
        return dict(zip(NORMALS, columns))
    cells = [cell for column in columns for cell in numbers[column]]
    are_bytes = all(cell.isdecimal() and float(cell) < 256 for cell in cells)
    return dict(zip(COLOURS, columns)) if are_bytes else {}


def _are_directions(columns: list[list[str]]) -> bool:
    try:
        rows = [[0.0, 0.0, 0.0, *map(float, cells)] for cells in zip(*columns)]
    except ValueError:
        return False
    is_whole = all(cell.isdecimal() for cells in columns for cell in cells)  # as in 0, 0, 1
    return not is_whole and normals_among(np.reshape(rows, (-1, 6))) is not None


def _matching(pattern: str, names: list[str]) -> list[int]:
    return [column for column, name in enumerate(names) if re.fullmatch(pattern, name)]


def _decimals(cells: list[str]) -> set[int]:
    """How many digits follow the decimal mark."""
    fractions = (re.search(r"[.,](\d*)[^.,]*$", cell) for cell in cells)
    return {len(fraction[1]) if fraction else 0 for fraction in fractions}
