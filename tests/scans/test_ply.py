import struct

import numpy as np
import pytest
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from hypothesis import strategies as st
from scan_files import QUARTER_UV, QUARTERS, SQUARE, words, write_image

from pcmamba.errors import PcmError
from pcmamba.scans.read import read_scan
from pcmamba.scans.write import write_ply

CORNERS = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, 2, 0.25]]
ENCODINGS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}


def ply(encoding="ascii", lists=((0, 1, 2, 3), (3, 2, 4)), element="face", vertices=CORNERS):
    """The faces come first, and have a property after their list."""
    header = (
        f"ply\nformat {encoding} 1.0\ncomment 俑\nelement {element} {len(lists)}\n"
        "property list uchar int vertex_indices\nproperty short flags\n"
        f"element vertex {len(vertices)}\nproperty uchar label\n"
        "property double x\nproperty float y\nproperty float z\nend_header\n"
    )
    rows = [(f"B{len(row)}ih", (len(row), *row, 7)) for row in lists]
    rows += [("Bdff", (n, *vertex)) for n, vertex in enumerate(vertices)]
    if order := ENCODINGS[encoding]:
        return header.encode() + b"".join(struct.pack(order + code, *row) for code, row in rows)
    return (header + "".join(" ".join(map(str, row)) + "\n" for _, row in rows)).encode()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("ply") / "俑 01,a.PLY"

    def read(data):
        path.write_bytes(data)
        return read_scan(path)

    return read


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("element", "lists", "triangles"),
    [
        ("face", [(0, 1, 2), (3, 2, 4)], [[0, 1, 2], [3, 2, 4]]),
        ("face", [(0, 1, 2, 3)], [[0, 1, 2], [0, 2, 3]]),
        ("face", [(0, 1, 2, 3), (), (3, 2, 4)], [[0, 1, 2], [0, 2, 3], [3, 2, 4]]),
        ("face", [(3, 2, 4), (0, 1, 2, 3)], [[3, 2, 4], [0, 1, 2], [0, 2, 3]]),
        ("tristrips", [(0, 1, 3, 2, -1, 3, 2, 4)], [[0, 1, 3], [3, 1, 2], [3, 2, 4]]),
        ("edge", [(0, 1)], []),
    ],
)
def test_every_form(read, encoding, element, lists, triangles):
    scan = read(ply(encoding, lists, element))
    assert scan.vertices.tolist() == CORNERS
    assert scan.faces.tolist() == triangles
    assert scan.labels.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_cut_anywhere_is_refused(read, encoding):
    data = ply(encoding)
    # Text cut inside its very last number is still well formed.
    for size in range(len(data) - (4 if encoding == "ascii" else 0)):
        with pytest.raises(PcmError, match=r"俑 01,a\.PLY: "):
            read(data[:size])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ply().replace(b"vertex 5", b"vertex 1000000000"), "limit is 250,000,000"),
        (ply().replace(b"vertex 5", b"vertex 200000000"), "incomplete"),
        (ply().replace(b"vertex 5", b"vertex 4"), "more data"),
        (ply().replace(b"double x", b"double u"), "no x, y and z"),
        (ply().replace(b"double", b"real"), "property real x"),
        (ply().replace(b"0.25", b"0.2x"), "not a number"),
        (ply().replace(b"\n", b"\r"), "bare carriage return"),
        (ply(lists=[(0, 1, 5)]), "uses vertex 5"),
        (ply(lists=[(0, 1, -1)]), "uses vertex -1"),
        (ply(lists=[(0, 1, 2.5)]), "whole number"),
        (ply(vertices=np.full((5, 3), np.nan).tolist()), "none of its 5 points is finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(read, data, cause):
    with pytest.raises(PcmError, match=cause):
        read(data)


def test_vertices_that_are_not_finite_go_with_their_faces(read):
    scan = read(ply(vertices=[CORNERS[0], [np.inf, 0, 0], *CORNERS[2:]]))
    assert (scan.dropped, scan.labels.tolist()) == (1, [0, 2, 3, 4])
    assert scan.faces.tolist() == [[0, 1, 2], [2, 1, 3]]


def test_a_column_that_is_not_used_cannot_spoil_a_file(read):
    names = ["x", "y", "z", "nx", "ny", "nz", "red", "green", "blue", "label", "quality"]
    header = "".join(f"property float {name}\n" for name in names)
    rows = "1 2 3 -1.#IND 1.#INF nan 1 0 nan nan 1.#QNAN\n4 5 6 0 0 1 0 0.2 0 0.5 7\n"
    scan = read(f"ply\nformat ascii 1.0\nelement vertex 2\n{header}end_header\n{rows}".encode())
    assert scan.vertices.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert scan.normals.tolist() == [[0, 0, 0], [0, 0, 1]]
    assert scan.colours.tolist() == [[255, 0, 0], [0, 51, 0]]
    assert scan.labels is None


def test_a_texture_gives_colours_when_asked(tmp_path):
    write_image(tmp_path / "my paint.png")
    (tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\ncomment TextureFile my paint.png\nelement vertex 4\n"
        "property float x\nproperty float y\nproperty float z\nelement face 1\n"
        "property list uchar int vertex_indices\nproperty list uchar float texcoord\n"
        f"end_header\n{words(SQUARE)}\n4 3 2 1 0 8 {words(QUARTER_UV[::-1])}\n"
    )
    assert read_scan(tmp_path / "a.ply").colours is None
    assert read_scan(tmp_path / "a.ply", textures=True).colours.tolist() == QUARTERS


def test_writing_keeps_map_coordinates_faces_and_labels(tmp_path):
    vertices = np.array(CORNERS) / 7 + [500_000, 5_800_000, 400]
    faces, labels = np.array([[0, 1, 4]]), np.array([0, -1, 2, 300, 4])
    write_ply(tmp_path / "a.ply", vertices, faces, np.full((5, 3), 200), labels)
    scan = read_scan(tmp_path / "a.ply")
    assert np.array_equal(scan.vertices, vertices)
    assert np.array_equal(scan.faces, faces)
    assert np.array_equal(scan.labels, labels)
    assert (scan.colours == 200).all()


@fuzz(200, encoding=st.sampled_from(list(ENCODINGS)), strips=st.booleans(), edits=byte_edits)
def test_a_mutated_file_gives_a_sound_scan_or_a_clear_error(read, encoding, strips, edits):
    data = ply(encoding, element="tristrips" if strips else "face")
    with works_or_is_refused():
        scan = read(with_bytes_edited(data, edits))
        assert np.isfinite(scan.vertices[scan.faces]).all()
