import numpy as np
import pytest
import trimesh
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from scan_files import QUARTER_UV, QUARTERS, SQUARE, words, write_image

from pcmamba.errors import PcmError
from pcmamba.scans.read import read_scan

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
TEXTURED = (
    "mtllib a, b.mtl\n"
    + "".join(f"v {words(vertex)}\n" for vertex in SQUARE)
    + "".join(f"vt {words(uv)}\n" for uv in QUARTER_UV[::-1])
    + "usemtl plain\nf 1 2 3\nusemtl clay\nf 1/4 3/2 4/1 2/3\n"
)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "a.obj").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_scan(tmp_path / "a.obj", **options)

    return read


def test_indices_count_back_from_their_own_line(read):
    triangle = "v 0 0 {0}\nv 1 0 {0}\nv 0 1 {0}\nvt 0 0\nusemtl a{0}\nf -3/1 -2/1 -1/1 # 俑\n"
    scan = read((triangle.format(0) + triangle.format(5)).encode("gbk"))
    assert scan.faces.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_colours_and_normals_are_kept(read):
    text = "v 0 0 0 1 0 0\nv 1 0 0 0 1 0\nv 0 1 0 0 0 0.2\nvn 0 0 1\nvn 0 1 0\nvn 1 0 0\n"
    scan = read(text + "f 1//1 2//2 3//3\n")
    assert scan.colours.tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 51]]
    assert scan.normals.tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    assert read(text + "f 1//3 2//2 3//1\n").normals is None


@pytest.mark.parametrize("name", ["my paint.png", r"C:\scans\my paint.png"])
def test_a_texture_gives_colours_when_asked(read, tmp_path, name):
    assert read(TEXTURED, textures=True).colours is None
    (tmp_path / "a, b.mtl").write_text(f"newmtl plain\nnewmtl clay\n\tmap_Kd {name}\n")
    write_image(tmp_path / "my paint.png")
    assert read(TEXTURED).colours is None
    assert read(TEXTURED, textures=True).colours.tolist() == QUARTERS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TRIANGLE + "f 1 2 4", "does not exist"),
        (TRIANGLE + "f -1 -2 -4", "does not exist"),
        (TRIANGLE + "f 0 1 2", "not valid"),
        (TRIANGLE + "f 1 2 3\nf 1 2", "three corners"),
        (TRIANGLE + "v 0 1", "lacks a coordinate"),
        (TRIANGLE + "vt 0 0.", "cut short"),
        (TRIANGLE + "f 1 2 3\n" + "\0" * 50, "all zeros"),
        ("hello", "no points"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(PcmError, match=rf"a\.obj: .*{cause}"):
        read(text)


def test_faces_that_are_cut_short_are_noticed(read):
    lines = trimesh.creation.icosphere(2).export(file_type="obj").strip().split("\n")
    assert len(read("\n".join(lines)).faces) == 320
    for text in "\n".join(lines[:-40]), "\n".join(lines[:-250]) + "\n":
        with pytest.raises(PcmError, match="cut short"):
            read(text)


def test_a_cloud_may_have_a_stray_face(read):
    assert len(read(100 * TRIANGLE + "f 1 2 3\n").vertices) == 300


@fuzz(100, edits=byte_edits)
def test_a_damaged_file_gives_a_sound_scan_or_a_clear_error(read, edits):
    with works_or_is_refused():
        scan = read(with_bytes_edited(TEXTURED.encode(), edits), textures=True)
        assert np.isfinite(scan.vertices[scan.faces]).all()
