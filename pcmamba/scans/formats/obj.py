"""Wavefront OBJ: all objects as one mesh, whose vertices are not split at texture seams."""

import re

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats import textures
from pcmamba.scans.formats.arrays import GREY, as_colours
from pcmamba.scans.formats.checks import check_size, cut_short, damaged, ends_in_zeros
from pcmamba.scans.formats.numerals import optional_rows, parse_numbers, parse_rows, plain_numbers
from pcmamba.scans.formats.polygons import fans
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

# The share of vertices that no face uses, above which the file has lost faces.
UNUSED_AFTER_BROKEN_LINE = 0.01
UNUSED_AT_MOST = 0.5
STRAY_FACES = 32  # with fewer, the vertices stand as a cloud


def read_obj(source: Source) -> Scan:
    data = source.path.read_bytes()
    if data.endswith(bytes(16)):
        raise ends_in_zeros()
    text = _tidy(plain_numbers(data))
    vertex_lines, face_lines = _statements(text, b"v"), _statements(text, b"f")
    check_size(len(vertex_lines), len(face_lines))
    try:
        vertices = parse_rows(vertex_lines, range(3))
    except ValueError:
        raise damaged("a vertex lacks a coordinate, or has text in place of one") from None
    corners, sizes = _corners(text, face_lines, b"v")
    faces = fans(corners, sizes)
    if len(faces) and not 0 <= faces.min() <= faces.max() < len(vertices):
        raise damaged("a face uses a vertex that does not exist")
    _check_whole(text, len(vertices), faces)
    colours = as_colours(optional_rows(vertex_lines, range(3, 6)))
    if source.textures and colours is None:
        with textures.ignoring_faults():
            colours = _texture_colours(source, data, text, corners, sizes, len(vertices))
    return Scan(vertices, faces, colours=colours, normals=_normals(text, face_lines))


def _tidy(text: bytes) -> bytes:
    """Each statement follows a newline, with no indent, tab, comment or continuation."""
    text = b"\n" + text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").rstrip(b"\0\x1a")
    text = re.sub(rb"#.*", b"", text).replace(b"\\\n", b" ").replace(b"\t", b" ")
    return re.sub(rb"\n +", b"\n", text)


def _statements(text: bytes, keyword: bytes) -> list[bytes]:
    return re.findall(rb"\n" + keyword + rb" +(\S.*)", text)


def _corners(text: bytes, face_lines: list[bytes], kind: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Each corner's index from 0 into the `v` or the `vt` lines, and each face's size."""
    # A corner is v/vt/vn. An infinity after each face marks its end.
    joined = b" inf ".join([*face_lines, b""])
    if kind == b"v":
        joined = re.sub(rb"/\S*", b"", joined)
    else:
        joined = re.sub(rb"-?\d+(?:/(-?\d+)?)?\S*", rb"\1", joined)
    numbers = parse_numbers(joined)
    is_end = np.isinf(numbers)
    sizes = np.diff(np.flatnonzero(is_end), prepend=-1) - 1
    indices = numbers[~is_end].astype(np.int64)
    valid = len(sizes) == len(face_lines) and (indices == numbers[~is_end]).all() and indices.all()
    if not valid or (kind == b"v" and (sizes < 3).any()):
        raise damaged("a face has fewer than three corners, or an index that is not valid")
    if (indices > 0).all():
        return indices - 1, sizes
    # A negative index counts back from its own line.
    is_face = np.array(re.findall(rb"\n(f|" + kind + rb") +\S", text)) == b"f"
    listed_before = np.repeat(np.cumsum(~is_face)[is_face], sizes)
    return np.where(indices < 0, listed_before + indices, indices - 1), sizes


def _check_whole(text: bytes, vertices: int, faces: np.ndarray) -> None:
    """OBJ declares no size. But faces come last, so a cut leaves vertices that none uses."""
    broken_line = not text.endswith(b"\n")
    if not len(faces):
        if broken_line and (b"\nvt " in text or b"\nmtllib " in text):
            raise cut_short("it ends in mid-line and has a texture but no faces")
        return
    used = np.zeros(vertices, bool)
    used[faces] = True
    unused = vertices - np.count_nonzero(used)
    sign = f"no face uses {unused:,} of its {vertices:,} vertices"
    if broken_line and unused > UNUSED_AFTER_BROKEN_LINE * vertices:
        raise cut_short(f"it ends in mid-line and {sign}")
    if unused > UNUSED_AT_MOST * vertices and len(faces) >= STRAY_FACES:
        raise PcmError(
            f"incomplete: it seems cut short, as {sign}. Copy it again or, if it was cropped, "
            "export it without the unreferenced vertices."
        )


def _normals(text: bytes, face_lines: list[bytes]) -> np.ndarray | None:
    """Only normals that are numbered as the vertices are. Others belong to corners."""
    for line in face_lines[:: 1 + len(face_lines) // 100]:
        for corner in line.split():
            indices = corner.split(b"/")
            if indices[2:] != indices[:1]:
                return None
    return optional_rows(_statements(text, b"vn"), range(3))


def _texture_colours(
    source: Source, data: bytes, text: bytes, corners: np.ndarray, sizes: np.ndarray, count: int
) -> np.ndarray | None:
    images = _image_names(source, data)
    uv = parse_rows(_statements(text, b"vt"), range(2))
    uv_corners, uv_sizes = _corners(text, _statements(text, b"f"), b"vt")
    textured = uv_sizes == sizes
    corners = corners[np.repeat(textured, sizes)]
    uv_corners = uv_corners[np.repeat(textured, uv_sizes)]
    # Each `usemtl` holds for the faces up to the next.
    sections = text.split(b"\nusemtl ")
    materials = [section.partition(b"\n")[0].strip() for section in sections]
    face_counts = [len(_statements(section, b"f")) for section in sections]
    section_of_face = np.repeat(np.arange(len(sections)), face_counts)
    section_of_corner = np.repeat(section_of_face[textured], sizes[textured])
    colours = np.full((count, 3), GREY, np.uint8)
    for name in dict.fromkeys(images.values()):
        uses_image = np.array([images.get(material) == name for material in materials])
        chosen = uses_image[section_of_corner]
        image = textures.linked_image(source, name)
        colours[corners[chosen]] = textures.look_up(image, uv[uv_corners[chosen]])
    return colours if images else None


def _image_names(source: Source, data: bytes) -> dict[bytes, str]:
    """The colour image of each material that has one."""
    images = {}
    for library in re.findall(rb"(?m)^mtllib +(.*\S)", data):
        text = _tidy(source.linked(library.decode()).read_bytes())
        for material in text.split(b"\nnewmtl ")[1:]:
            # The name is tidied as it was in the OBJ file.
            name = plain_numbers(material.partition(b"\n")[0].strip())
            for image in _statements(material, b"map_Kd"):
                images[name] = image.strip().decode()
    return images
