import gzip
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from scan_files import BOX, CLOUD, PAINT, area

from pcmamba.errors import PcmError
from pcmamba.scans.folders import files_below
from pcmamba.scans.formats import source
from pcmamba.scans.read import as_scan, is_scan, read_scan
from pcmamba.scans.write import write_ply

TEXT_KINDS = ["ply", "obj", "off", "stl"]


def box_text(kind):
    if kind == "ply":
        return BOX.export(file_type="ply", encoding="ascii").decode()
    return BOX.export(file_type="stl_ascii" if kind == "stl" else kind)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])
    return path


@pytest.mark.parametrize("kind", ["obj", "stl", "stl_ascii", "off", "glb"])
def test_meshes_are_read_whole_or_not_at_all(tmp_path, kind):
    path = tmp_path / f"box.{kind[:3]}"
    BOX.export(path, file_type=kind)
    scan = read_scan(path)
    assert (len(scan.faces), area(scan)) == (12, pytest.approx(22))
    assert scan.vertices.min(0).tolist() == [3.5, 4, 4.5]
    if kind != "obj":  # which declares no size
        with pytest.raises(PcmError, match="incomplete"):
            read_scan(cut_short(path))


@pytest.mark.parametrize("kind", TEXT_KINDS)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(r"(?<!ascii 1)\.", ",", text),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("end_header\n", "end_header\n\ufeff").replace(" 4.", "\t 4."),
    ],
    ids=["decimal commas", "Notepad", "tabs, and a mark before the data"],
)
def test_text_as_other_computers_write_it(tmp_path, kind, change):
    path = tmp_path / f"box.{kind}"
    path.write_bytes(change(box_text(kind)).encode())
    assert area(read_scan(path)) == pytest.approx(22)


@pytest.mark.parametrize("kind", TEXT_KINDS)
@pytest.mark.parametrize("nan", ["1.#QNAN0", "-1.#IND00", "1.#INF", "-nan(ind)"])
def test_a_bad_vertex_from_windows_is_dropped_and_counted(tmp_path, kind, nan):
    path = tmp_path / f"box.{kind}"
    path.write_text(re.sub(r"3\.50*", nan, box_text(kind), count=1))
    assert read_scan(path).dropped == 1


@pytest.mark.parametrize("kind", TEXT_KINDS)
def test_utf_16_is_named(tmp_path, kind):
    (tmp_path / f"box.{kind}").write_text(box_text(kind), encoding="utf-16")
    with pytest.raises(PcmError, match="UTF-16"):
        read_scan(tmp_path / f"box.{kind}")


@pytest.mark.parametrize("kind", ["stl", "ply", "glb", "obj", "off"])
def test_a_mesh_whose_end_is_zeros_is_refused(tmp_path, kind):
    path = tmp_path / f"ball.{kind}"
    trimesh.creation.icosphere(2).export(path)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 4 // 5].ljust(len(data), b"\0"))
    with pytest.raises(PcmError, match="incomplete"):
        read_scan(path)


def test_a_cloud_may_be_padded_with_zeros_but_not_half_copied(tmp_path):
    points = np.random.default_rng(0).uniform(1, 2, (2000, 3))
    write_ply(path := tmp_path / "a.ply", np.r_[points, np.zeros((2000, 3))])
    assert len(read_scan(path).vertices) == 4000
    data = path.read_bytes()
    path.write_bytes(data[: 2**15].ljust(len(data), b"\0"))
    with pytest.raises(PcmError, match="cut short"):
        read_scan(path)


@pytest.mark.parametrize("stored_as", [np.float32, np.float64])
def test_map_coordinates_that_went_through_float32_are_refused(tmp_path, stored_as):
    on_map = CLOUD + np.array([500_000, 5_800_000, 400])
    write_ply(tmp_path / "a.ply", on_map.astype(np.float32).astype(stored_as))
    with pytest.raises(PcmError, match=r"precision is lost.* steps of 0\.5"):
        read_scan(tmp_path / "a.ply")
    for sound in on_map, (CLOUD + 1000).astype(np.float32), (CLOUD * 1e6).astype(np.float32):
        assert np.array_equal(as_scan(sound).vertices, sound)


def test_npy_is_read_whole_or_not_at_all(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[CLOUD, CLOUD])
    assert np.array_equal(read_scan(tmp_path / "a.npy").vertices, CLOUD)
    with pytest.raises(PcmError, match="incomplete"):
        read_scan(cut_short(tmp_path / "a.npy"))


def test_gzipped_scans(tmp_path, monkeypatch):
    path = tmp_path / "box.PLY.gz"
    path.write_bytes(gzip.compress(BOX.export(file_type="ply")))
    scan = read_scan(path)
    assert (scan.name, area(scan)) == (str(path), pytest.approx(22))
    assert list(filter(is_scan, files_below(tmp_path))) == [path]
    with pytest.raises(PcmError, match="incomplete or not GZIP"):
        read_scan(cut_short(path))
    monkeypatch.setattr(source, "SMALL_BYTES", 1000)
    path.write_bytes(gzip.compress(bytes(10**6)))
    with pytest.raises(PcmError, match="unpacks to over"):
        read_scan(path)


PTX = (
    "2\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n{} 0 0 1\n"
    "0 0 0 0.5 0 0 0\n1 2 3 0.9 10 20 30\n"
)


def test_ptx_scans_stand_in_their_poses_without_the_missed_points(tmp_path):
    (path := tmp_path / "a.ptx").write_text(PTX.format(10) + PTX.format(20))
    scan = read_scan(path)
    assert scan.vertices.tolist() == [[8, 1, 3], [18, 1, 3]]
    assert scan.colours.tolist() == [[10, 20, 30]] * 2
    path.write_text(PTX.format(10).rsplit("\n", 2)[0])
    with pytest.raises(PcmError, match="incomplete"):
        read_scan(path)


@fuzz(50, edits=byte_edits)
def test_a_damaged_ptx_gives_finite_points_or_a_clear_error(tmp_path, edits):
    (tmp_path / "a.ptx").write_bytes(with_bytes_edited(PTX.format(10).encode(), edits))
    with works_or_is_refused():
        assert np.isfinite(read_scan(tmp_path / "a.ptx").vertices).all()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.blend", "BLENDER", "Blender files are not read. Export it as PLY"),
        ("a.off", "OFF\n1000000000 0 0\n", "limit"),
        ("a.stl", " " * 80 + "\x7f" * 4, "limit"),
        ("a.pcd", "POINTS 1000000000\n", "limit|needs pypcd4"),
        ("a.ply", "", "empty"),
        ("a.glb", "<html>", "not GLB"),
        ("a.docx", "hello", "not a known kind"),
    ],
)
def test_faults_are_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(PcmError, match=f"{name}: .*({cause})"):
        read_scan(tmp_path / name)


def test_off_may_hold_points_alone(tmp_path):
    (tmp_path / "a.off").write_text("OFF\n2 0 0\n1 2 3\n4 5 6\n", encoding="utf-8")
    assert read_scan(tmp_path / "a.off").vertices.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", CLOUD.astype(object))
    with pytest.raises(PcmError, match="Python objects"):
        read_scan(tmp_path / "a.npy")


def test_masked_points_are_dropped_and_counted():
    mask = np.zeros(CLOUD.shape, bool)
    mask[:5, 1] = True
    for values in CLOUD, (100 * CLOUD).astype(int):
        scan = as_scan(np.ma.masked_array(values, mask))
        assert np.array_equal(scan.vertices, values[5:])
        assert scan.dropped == 5


def test_objects_keep_their_own_colours_and_normals():
    like_open3d = SimpleNamespace(points=CLOUD, colors=PAINT / 255, normals=CLOUD)
    assert as_scan(like_open3d).normals == pytest.approx(CLOUD)
    for cloud in like_open3d, trimesh.PointCloud(CLOUD, PAINT):
        assert np.array_equal(as_scan(cloud).colours, PAINT)
    assert as_scan(BOX).colours is None
    assert as_scan(trimesh.PointCloud(CLOUD)).colours is None


def test_objects_become_scans():
    tensor = torch.tensor(CLOUD, requires_grad=True)
    clouds = CLOUD, CLOUD.tolist(), tensor, trimesh.PointCloud(CLOUD), SimpleNamespace(points=CLOUD)
    for cloud in clouds:
        assert np.array_equal(as_scan(cloud).vertices, CLOUD)
    like_open3d = SimpleNamespace(vertices=BOX.vertices, triangles=BOX.faces)
    for mesh in BOX, trimesh.Scene(BOX), like_open3d, as_scan(BOX):
        assert area(as_scan(mesh)) == pytest.approx(22)


@pytest.mark.parametrize("given", [CLOUD.T, CLOUD[:, :2], [[1, 2, 3], [4]], None, ["a.ply"]])
def test_other_objects_are_refused(given):
    with pytest.raises(PcmError, match=r"shape \(points, 3\)"):
        as_scan(given)


def test_finding_scans(tmp_path):
    wanted = ["b.xyz", "头部/a.obj", "头部/俑 01,a.PLY"]
    clutter = ["._b.xyz", ".git/a.ply", "__MACOSX/a.ply", "a.jpg", "c.ply/notes.md"]
    for name in [*wanted, *clutter, "prepared/set.json", "prepared/points.npy"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(filter(is_scan, files_below(tmp_path))) == [tmp_path / name for name in wanted]


def test_reading_a_ply_imports_no_heavy_library(tmp_path):
    write_ply(tmp_path / "a.ply", CLOUD)
    script = (
        "import sys; from pcmamba.scans.read import read_scan; read_scan(sys.argv[1]);"
        "assert not {'torch', 'scipy', 'trimesh'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.ply"], check=True)
