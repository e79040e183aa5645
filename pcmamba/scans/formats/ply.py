"""PLY, ascii or binary in either byte order, with any polygons or triangle strips.

An ascii body is parsed into float64 numbers and then read as if it were binary.
"""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import named_coordinates, scan_of
from pcmamba.scans.formats.checks import damaged, incomplete
from pcmamba.scans.formats.ply_header import Element, read_header
from pcmamba.scans.scan import Scan


@dataclass(frozen=True)
class Lists:
    sizes: np.ndarray  # (rows,)
    values: np.ndarray  # (rows, size) if all are one size, else end to end


Columns = dict[str, np.ndarray | Lists]


def read_ply(path: Path) -> Scan:
    with path.open("rb") as file:
        encoding, elements = read_header(file)
        body = _numbers(file.read()) if encoding == "ascii" else np.fromfile(file, np.uint8)
    tables: dict[str, Columns] = {}
    for element in elements:
        if element.count and element.properties:
            if element.name in tables:
                raise damaged(f"it has two elements called {element.name!r}")
            tables[element.name], used = _read_element(body, element)
            body = body[used:]
    if len(body) and (encoding == "ascii" or body.tobytes().strip(b"\0\r\n ")):
        raise damaged("it holds more data than its header declares")
    if "vertex" not in tables:
        raise PcmError("holds no points. Export it again.")
    vertex = {k: v for k, v in tables["vertex"].items() if isinstance(v, np.ndarray)}
    faces = [
        triangulate(_corners(tables[name]))
        for name, triangulate in (("face", _fans), ("tristrips", _strips))
        if name in tables
    ]
    labels = vertex.get("label")
    return scan_of(
        named_coordinates(vertex),
        np.concatenate(faces, dtype=np.int64) if faces else None,
        _whole(labels, "label").astype(np.int64) if labels is not None else None,
    )


def _numbers(text: bytes) -> np.ndarray:
    try:
        return np.fromstring(text.strip(b"\0\x1a\r\n\t "), sep=" ").view(np.uint8)
    except ValueError:
        raise damaged("its data holds text that is not a number") from None


def _read_element(body: np.ndarray, element: Element) -> tuple[Columns, int]:
    """The columns, and the bytes that they take. Most files give every row the same layout."""
    starts, sizes, row_bytes = _walk(body, element, 1)
    if row_bytes * element.count > len(body):
        return _read_ragged(body, element)
    columns: Columns = {}
    for prop, start, size in zip(element.properties, starts[0], sizes[0]):
        strides = (row_bytes, prop.dtype.itemsize)
        values = np.ndarray((element.count, size), prop.dtype, body, start, strides)
        if prop.length_dtype is None:
            columns[prop.name] = values[:, 0]
            continue
        start -= prop.length_dtype.itemsize
        lengths = np.ndarray(element.count, prop.length_dtype, body, start, strides[:1])
        if (lengths != size).any():
            return _read_ragged(body, element)
        columns[prop.name] = Lists(lengths, values)
    return columns, row_bytes * element.count


def _read_ragged(body: np.ndarray, element: Element) -> tuple[Columns, int]:
    starts, sizes, used = _walk(body, element, element.count)
    columns: Columns = {}
    for prop, start, size in zip(element.properties, starts.T, sizes.T):
        width = prop.dtype.itemsize
        at_any_byte = np.ndarray(max(used - width + 1, 0), prop.dtype, body, 0, (1,))
        values = at_any_byte[np.repeat(start, size) + width * _positions(size)]
        columns[prop.name] = values if prop.length_dtype is None else Lists(size, values)
    return columns, used


def _walk(body: np.ndarray, element: Element, rows: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each property's values start and how many there are, both (rows, properties)."""
    cut_short = incomplete(f"the {element.count:,} {element.name} rows that its header declares")
    properties = element.properties
    least = sum(
        (p.dtype if p.length_dtype is None else p.length_dtype).itemsize for p in properties
    )
    if least * element.count > len(body):
        raise cut_short
    steps = [(p.dtype.itemsize, _unpacker(p.length_dtype)) for p in properties]
    starts, sizes = np.empty((2, rows * len(steps)), np.int64)
    data, at, end = body.data, 0, len(body)
    for cell in range(len(starts)):
        width, length = steps[cell % len(steps)]
        size = 1
        if length:
            if at + length.size > end:
                raise cut_short
            (size,) = length.unpack_from(data, at)
            if size < 0 or size % 1 != 0:
                raise damaged(f"a list in its {element.name} data has length {size}")
            at, size = at + length.size, int(size)
        if at + width * size > end:
            raise cut_short
        starts[cell], sizes[cell] = at, size
        at += width * size
    return starts.reshape(rows, -1), sizes.reshape(rows, -1), at


def _unpacker(dtype: np.dtype | None) -> struct.Struct | None:
    if dtype is None:
        return None
    code = {"i8": "q", "u8": "Q"}.get(dtype.str[1:], dtype.char)  # struct's `l` has 4 bytes
    return struct.Struct(dtype.str[0].replace("|", "<") + code)


def _corners(columns: Columns) -> Lists:
    lists = columns.get("vertex_indices", columns.get("vertex_index"))
    if not isinstance(lists, Lists):
        raise damaged("its faces have no list called vertex_indices")
    return Lists(lists.sizes, _whole(lists.values, "face index"))


def _whole(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype.kind != "f":
        return values
    whole = values.astype(np.int64)
    if (whole != values).any():
        raise damaged(f"a {what} is not a whole number")
    return whole


def _fans(polygons: Lists) -> np.ndarray:
    if polygons.values.shape[1:] == (3,):
        return polygons.values
    corners, sizes = polygons.values.ravel(), polygons.sizes.astype(np.int64)
    counts = np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, counts)
    second = first + 1 + _positions(counts)
    return corners[np.stack([first, second, second + 1], axis=1)]


def _strips(strips: Lists) -> np.ndarray:
    """An index of -1 starts a new strip; so does a triangle that repeats a corner."""
    ends = np.cumsum(strips.sizes, dtype=np.int64)
    corners = np.insert(strips.values.ravel().astype(np.int64), ends, -1)
    a, b, c = corners[:-2], corners[1:-1], corners[2:]
    real = (a != -1) & (b != -1) & (c != -1) & (a != b) & (b != c) & (a != c)
    steps = np.arange(len(a))
    flipped = (steps - np.maximum.accumulate(np.where(a == -1, steps + 1, 0))) % 2 == 1
    return np.stack([np.where(flipped, b, a), np.where(flipped, a, b), c], axis=1)[real]


def _positions(sizes: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of several lists laid end to end."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
