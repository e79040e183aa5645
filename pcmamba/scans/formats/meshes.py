"""OBJ, STL and OFF through trimesh, with checks for what it would misread in silence.

It is given bytes and no path, so it cannot open any other file.
"""

import io
import re
from pathlib import Path

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import joined, scan_of
from pcmamba.scans.formats.checks import check_size, damaged, incomplete
from pcmamba.scans.scan import Scan

STL_HEADER_BYTES, STL_FACET_BYTES = 84, 50


def read_obj(path: Path) -> Scan:
    from trimesh.exchange.obj import load_obj

    # Vertices and faces alone: groups and texture seams would split the mesh.
    text = _uncommented(path).replace("\\\n", " ").replace("\t", " ")
    text = re.sub(r"/\S*", "", "\n".join(re.findall(r"(?m)^ *([vf] .*)", text)))
    if re.search(r"(?m)^f(?!(?: +-?0*[1-9]\d*){3,} *$)", text):
        raise damaged("a face has fewer than three corners, or an index that is not valid")
    if re.search(r"(?m)^f.* -", text):
        text = _with_absolute_indices(text)
    try:
        loaded = load_obj(io.StringIO(text), maintain_order=True, skip_materials=True)
    except IndexError:
        raise damaged("a face uses a vertex that does not exist") from None
    parts = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return joined([(part["vertices"], _triangles(part.get("faces", []))) for part in parts])


def read_off(path: Path) -> Scan:
    from trimesh.exchange.off import load_off

    text = _uncommented(path)
    header = re.match(r"\s*[STCN]*OFF\s*(\d+)[ \t]+(\d+).*", text)
    if not header:
        raise PcmError("not an OFF file: it does not start with 'OFF' and counts. Export it again.")
    vertices, faces = int(header[1]), int(header[2])
    check_size(vertices, faces)
    rows = re.findall(r"\S.*", text[header.end() :])
    last = rows[-1].split() if rows else []
    if len(rows) < vertices + faces or (faces and len(last) <= int(last[0])):
        raise incomplete(f"the {vertices:,} vertices and {faces:,} faces that its header declares")
    loaded = load_off(io.StringIO(text))
    return scan_of(loaded["vertices"], _triangles(loaded["faces"]))


def read_stl(path: Path) -> Scan:
    from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

    with path.open("rb") as file:
        header = file.read(STL_HEADER_BYTES)
        # A binary header may start with "solid" too, but its count is no text below 150 million.
        if (header[80:] and min(header[80:]) < ord("\t")) or b"solid" not in header.lower():
            facets = int.from_bytes(header[80:], "little")
            check_size(3 * facets)
            size = STL_HEADER_BYTES + STL_FACET_BYTES * facets
            if path.stat().st_size < size:
                raise incomplete(f"the {facets:,} triangles that its header declares")
            if path.stat().st_size > size + 2:  # a line break is harmless
                raise damaged("it holds more data than its header declares")
            loaded = load_stl_binary(io.BytesIO(header + file.read(size - len(header))))
        else:
            text = (header + file.read()).decode("utf-8", "replace").lower()
            if text.rfind("endsolid") <= text.rfind("endfacet"):
                raise incomplete("the line 'endsolid'")
            loaded = load_stl_ascii(io.StringIO(text))
    parts = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return joined([(part["vertices"], part["faces"]) for part in parts])


def _uncommented(path: Path) -> str:
    return re.sub(r"#.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))


def _with_absolute_indices(text: str) -> str:
    """A negative index counts back from its own line; trimesh counts from the end of the file."""
    lines, vertices = [], 0
    for line in text.split("\n"):
        if line[0] == "v":
            vertices += 1
        else:
            corners = [i if i > 0 else vertices + 1 + i for i in map(int, line.split()[1:])]
            if min(corners) < 1:
                raise damaged("a face uses a vertex that does not exist")
            line = " ".join(["f", *map(str, corners)])
        lines.append(line)
    return "\n".join(lines)


def _triangles(polygons: np.ndarray) -> np.ndarray:
    from trimesh.geometry import triangulate_quads

    return triangulate_quads(polygons)
