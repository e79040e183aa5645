import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh

from pcmamba.errors import PcmError
from pcmamba.scans.read import as_scan, find_scans, read_scan
from pcmamba.scans.write import write_ply

BOX = trimesh.creation.box([1, 2, 3]).apply_translation([4, 5, 6])
CLOUD = np.random.default_rng(0).uniform(size=(200, 3)).round(2)


def area(scan):
    return trimesh.Trimesh(scan.vertices, scan.faces, process=False).area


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


def write_las(path):
    laspy = pytest.importorskip("laspy")
    cloud = laspy.create(point_format=0)
    cloud.x, cloud.y, cloud.z = CLOUD.T
    cloud.write(path)


def write_e57(path):
    with pytest.importorskip("pye57").E57(str(path), mode="w") as file:
        file.write_scan_raw({f"cartesian{axis}": c.copy() for axis, c in zip("XYZ", CLOUD.T)})


def write_draco(path):
    draco = pytest.importorskip("DracoPy")
    path.write_bytes(draco.encode(CLOUD, quantization_bits=24, preserve_order=True))


WRITERS = {
    "las": write_las,
    "laz": write_las,
    "e57": write_e57,
    "drc": write_draco,
    "pcd": lambda path: pytest.importorskip("pypcd4").PointCloud.from_xyz_points(CLOUD).save(path),
    "npy": lambda path: np.save(path, np.c_[CLOUD, CLOUD]),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_clouds_are_read_whole_or_not_at_all(tmp_path, kind):
    path = tmp_path / f"cloud.{kind}"
    WRITERS[kind](path)
    assert read_scan(path).vertices == pytest.approx(CLOUD, abs=1e-6)
    with pytest.raises(PcmError, match="incomplete"):
        read_scan(cut_short(path))


def test_obj_indices_count_back_from_their_own_line(tmp_path):
    triangle = "v 0 0 {0}\nv 1 0 {0}\nv 0 1 {0}\nvt 0 0\nusemtl a{0}\nf -3/1 -2/1 -1/1 # 俑\n"
    path = tmp_path / "a.obj"
    path.write_text(triangle.format(0) + triangle.format(5), encoding="gbk")
    assert sorted(read_scan(path).faces.tolist()) == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4", "does not exist"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2", "not valid"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2", "three corners"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1", "damaged"),
        ("a.obj", "hello", "no points"),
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


def test_a_missing_library_gives_the_install_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "laspy", None)
    (tmp_path / "a.las").write_bytes(b"LASF")
    with pytest.raises(PcmError, match=r'pip install "\.\[formats\]"'):
        read_scan(tmp_path / "a.las")


def test_gltf_reads_data_from_its_own_folder_alone(tmp_path):
    files = trimesh.exchange.gltf.export_gltf(trimesh.Scene(BOX), merge_buffers=True)
    header = json.loads(files.pop("model.gltf"))
    (data,) = files.values()
    path = tmp_path / "scans" / "box.gltf"
    path.parent.mkdir()
    for folder in tmp_path, path.parent:
        (folder / "my box.bin").write_bytes(data)

    def read_with(uri):
        header["buffers"][0]["uri"] = uri
        path.write_text(json.dumps(header), encoding="utf-8")
        return read_scan(path)

    assert area(read_with("my%20box.bin")) == pytest.approx(22)
    outside = tmp_path / "my box.bin"
    for uri in "../my box.bin", "%2E%2E/my box.bin", str(outside), outside.as_uri():
        with pytest.raises(PcmError, match="outside its folder"):
            read_with(uri)
    with pytest.raises(PcmError, match="is missing"):
        read_with("other.bin")


def test_objects_become_scans():
    tensor = torch.tensor(CLOUD, requires_grad=True)
    clouds = CLOUD, CLOUD.tolist(), tensor, trimesh.PointCloud(CLOUD), SimpleNamespace(points=CLOUD)
    for cloud in clouds:
        assert np.array_equal(as_scan(cloud).vertices, CLOUD)
    like_open3d = SimpleNamespace(vertices=BOX.vertices, triangles=BOX.faces)
    for mesh in BOX, trimesh.Scene(BOX), like_open3d, as_scan(BOX):
        assert area(as_scan(mesh)) == pytest.approx(22)


@pytest.mark.parametrize("source", [CLOUD.T, CLOUD[:, :2], [[1, 2, 3], [4]], None, ["a.ply"]])
def test_other_objects_are_refused(source):
    with pytest.raises(PcmError, match=r"shape \(points, 3\)"):
        as_scan(source)


def test_finding_scans(tmp_path):
    wanted = ["b.xyz", "头部/a.obj", "头部/俑 01,a.PLY"]
    clutter = ["._b.xyz", ".git/a.ply", "__MACOSX/a.ply", "a.jpg", "c.ply/notes.md"]
    for name in [*wanted, *clutter, "prepared/set.json", "prepared/points.npy"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_scans(tmp_path) == [tmp_path / name for name in wanted]


def test_reading_a_ply_imports_no_heavy_library(tmp_path):
    write_ply(tmp_path / "a.ply", CLOUD)
    script = (
        "import sys; from pcmamba.scans.read import read_scan; read_scan(sys.argv[1]);"
        "assert not {'torch', 'scipy', 'trimesh'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.ply"], check=True)
