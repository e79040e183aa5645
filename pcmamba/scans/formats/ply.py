"""PLY, ascii or binary in either byte order, with any polygons or triangle strips.

An ascii body is parsed into float64 numbers and then read as if it were binary.
"""

import struct
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats import textures
from pcmamba.scans.formats.arrays import GREY, from_columns
from pcmamba.scans.formats.checks import check_zero_tail, damaged, ends_in_zeros, incomplete
from pcmamba.scans.formats.numerals import parse_numbers, plain_numbers
from pcmamba.scans.formats.ply_header import Element, Header, read_header
from pcmamba.scans.formats.polygons import fans, positions, strips
from pcmamba.scans.formats.soundness import whole
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

EMPTY_FACES = 4  # a tail of zeros reads as faces without corners


@dataclass(frozen=True)
class Lists:
    sizes: np.ndarray  # (rows,)
    values: np.ndarray  # (rows, size) if all are one size, else end to end


Columns = dict[str, np.ndarray | Lists]


def read_ply(source: Source) -> Scan:
    with source.path.open("rb") as file:
        header = read_header(file)
        if header.encoding == "ascii":
            body = parse_numbers(plain_numbers(file.read())).view(np.uint8)
        else:
            body = np.fromfile(file, np.uint8)
    tables = _read_tables(body, header)
    if "vertex" not in tables:
        raise PcmError("holds no points. Export it again.")
    vertex = {name: c for name, c in tables["vertex"].items() if isinstance(c, np.ndarray)}
    scan = replace(from_columns(vertex), labels=vertex.get("label"))
    faces = [
        triangulate(*_corners(tables[name]))
        for name, triangulate in (("face", fans), ("tristrips", strips))
        if name in tables
    ]
    if not faces:
        check_zero_tail(source.path)
        return scan
    if source.textures and header.images and scan.colours is None:
        with textures.ignoring_faults():
            scan = replace(scan, colours=_texture_colours(source, header.images, tables))
    return replace(scan, faces=np.concatenate(faces, dtype=np.int64))


def _read_tables(body: np.ndarray, header: Header) -> dict[str, Columns]:
    tables: dict[str, Columns] = {}
    for element in header.elements:
        if element.count and element.properties:
            if element.name in tables:
                raise damaged(f"it has two elements called {element.name!r}")
            tables[element.name], used = _read_element(body, element)
            body = body[used:]
    if len(body) and (header.encoding == "ascii" or body.tobytes().strip(b"\0\r\n ")):
        raise damaged("it holds more data than its header declares")
    return tables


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
        values = at_any_byte[np.repeat(start, size) + width * positions(size)]
        columns[prop.name] = values if prop.length_dtype is None else Lists(size, values)
    return columns, used


def _walk(body: np.ndarray, element: Element, rows: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each property's values start and how many there are, both (rows, properties)."""
    cut_short = incomplete(f"the {element.count:,} {element.name} rows that its header declares")
    properties = element.properties
    least_row_bytes = sum(prop.least_bytes for prop in properties)
    if least_row_bytes * element.count > len(body):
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


def _corners(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The vertex indices, and how many belong to each face."""
    lists = columns.get("vertex_indices", columns.get("vertex_index"))
    if not isinstance(lists, Lists):
        raise damaged("its faces have no list called vertex_indices")
    if len(lists.sizes) >= EMPTY_FACES and not lists.sizes[-EMPTY_FACES:].any():
        raise ends_in_zeros()
    corners = whole(lists.values) if lists.values.dtype.kind == "f" else lists.values
    if corners is None:
        raise damaged("a face index is not a whole number")
    return corners, lists.sizes


def _texture_colours(source: Source, images: list[str], tables: dict[str, Any]) -> np.ndarray:
    """As MeshLab and Metashape write them: coordinates for each corner, an image for each face."""
    face = tables["face"]
    corners, sizes = _corners(face)
    uv = face["texcoord"].values.reshape(-1, 2)
    image_numbers = np.repeat(face.get("texnumber", np.zeros(len(sizes))), sizes.astype(np.int64))
    colours = np.full((len(tables["vertex"]["x"]), 3), GREY, np.uint8)
    for number, name in enumerate(images):
        chosen = image_numbers == number
        image = textures.linked_image(source, name)
        colours[corners.ravel()[chosen]] = textures.look_up(image, uv[chosen])
    return colours
