"""STL and OFF through trimesh, with checks for what it would misread in silence.

It is given bytes and no path, so it cannot open any other file.
"""

import io
import re
from typing import Any, BinaryIO

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import as_colours, joined
from pcmamba.scans.formats.checks import check_size, damaged, ends_in_zeros, incomplete
from pcmamba.scans.formats.numerals import optional_rows, plain_numbers
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

STL_HEADER_BYTES, STL_FACET_BYTES = 84, 50
EMPTY_FACETS = 4  # a mesh may end in a degenerate triangle, but not in several at the origin


def read_off(source: Source) -> Scan:
    from trimesh.exchange.off import load_off
    from trimesh.geometry import triangulate_quads

    text = re.sub(rb"#.*", b"", plain_numbers(source.path.read_bytes()).replace(b"\r", b"\n"))
    header = re.match(rb"\s*([STCN]*)OFF\s*(\d+)[ \t]+(\d+).*", text)
    if not header:
        raise PcmError("not an OFF file: it does not start with 'OFF' and counts. Export it again.")
    extras, vertices, faces = header[1], int(header[2]), int(header[3])
    check_size(vertices, faces)
    rows = re.findall(rb"[^\s\0].*", text[header.end() :])
    last = rows[-1].split() if rows else []
    if len(rows) < vertices + faces or (faces and len(last) <= int(last[0])):
        raise incomplete(f"the {vertices:,} vertices and {faces:,} faces that its header declares")
    loaded = load_off(io.StringIO(text.decode("utf-8", "replace")))
    # A vertex's line holds its coordinates, then any normal, then any colour.
    normals = colours = None
    if b"N" in extras:
        normals = optional_rows(rows[:vertices], range(3, 6))
    if b"C" in extras:
        start = 6 if b"N" in extras else 3
        colours = as_colours(optional_rows(rows[:vertices], range(start, start + 3)))
    triangles = triangulate_quads(loaded["faces"])
    return Scan(loaded["vertices"], triangles, colours=colours, normals=normals)


def read_stl(source: Source) -> Scan:
    with source.path.open("rb") as file:
        header = file.read(STL_HEADER_BYTES)
        # A binary header may start with "solid" too, but its count is no text below 150 million.
        count_is_binary = any(byte < ord("\t") for byte in header[80:])
        if count_is_binary or b"solid" not in header.lower():
            loaded = _binary_stl(file, header, source.path.stat().st_size)
        else:
            loaded = _ascii_stl(header + file.read())
    parts = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return joined([Scan(part["vertices"], part["faces"]) for part in parts])


def _binary_stl(file: BinaryIO, header: bytes, file_size: int) -> dict[str, Any]:
    from trimesh.exchange.stl import load_stl_binary

    facets = int.from_bytes(header[80:], "little")
    check_size(3 * facets)
    size = STL_HEADER_BYTES + STL_FACET_BYTES * facets
    if file_size < size:
        raise incomplete(f"the {facets:,} triangles that its header declares")
    if file_size > size + 2:  # a line break is harmless
        raise damaged("it holds more data than its header declares")
    data = header + file.read(size - len(header))
    if data.endswith(bytes(EMPTY_FACETS * STL_FACET_BYTES)):
        raise ends_in_zeros()
    return load_stl_binary(io.BytesIO(data))


def _ascii_stl(data: bytes) -> dict[str, Any]:
    from trimesh.exchange.stl import load_stl_ascii

    text = plain_numbers(data).replace(b"\r", b"\n").decode("utf-8", "replace").lower()
    if text.rfind("endsolid") <= text.rfind("endfacet"):
        raise incomplete("the line 'endsolid'")
    return load_stl_ascii(io.StringIO(text))
