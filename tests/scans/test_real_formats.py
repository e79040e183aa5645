import csv

import numpy as np
import pytest

from pcmamba.errors import PcmError
from pcmamba.scans.read import read_scan


def test_no_public_file_is_misread(real_data):
    folder = real_data / "formats"
    with (folder / "manifest.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        name = row["file"]
        scan = read_scan(folder / name)
        box = np.array([[float(row[f"{end}_{axis}"]) for axis in "xyz"] for end in ("min", "max")])
        found = [scan.vertices.min(0), scan.vertices.max(0)]
        assert np.abs(found - box).max() < 1e-6 * np.ptp(box, axis=0).max(), name
        assert (len(scan.vertices), len(scan.faces)) == (int(row["points"]), int(row["triangles"]))
    assert len(rows) == 67


TWINS = {
    "clean_leg_mesh.ply": [
        *("leg.3mf", "leg.wrl", "leg.vtk", "leg.usdz"),
        *("commas.obj", "commas.ply", "windows-nan-normal.ply"),
    ],
    "clean_head_cloud.ply": ["head.ptx", "points3D.txt", "mark-before-data.ply", "pose-xyzw.e57"],
    "plain.pcd": ["trailing-space.pcd", "tabs.pcd", "no-count.pcd", "nan-label.ply"],
    "plain.gltf": [
        *("primitive-without-position.gltf", "mesh-and-camera.gltf", "byte-order-mark.gltf"),
    ],
}
REFUSED = {
    "constant-first-column.txt": "not clear which columns",
    "commas-twice.csv": "separate columns or mark decimals",
    "degrees.las": "longitude and latitude",
    "float32-map.ply": "precision is lost",
    "head-zero-tail.stl": "cut short",
    "arm-cut-short.obj": "cut short",
}


@pytest.fixture
def awkward(real_data):
    return lambda name: read_scan(real_data / "faults" / "files" / name)


@pytest.mark.parametrize(("twin", "name"), [(t, n) for t, names in TWINS.items() for n in names])
def test_an_awkward_file_equals_its_clean_twin(awkward, twin, name):
    if name.endswith((".wrl", ".vtk")):
        pytest.importorskip("vtkmodules")  # the `test` extra goes without it
    scan, clean = awkward(name), awkward(twin)
    np.testing.assert_allclose(scan.vertices, clean.vertices, atol=1e-5)
    assert np.array_equal(scan.faces, clean.faces)


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_would_mislead_is_refused(awkward, name):
    with pytest.raises(PcmError, match=REFUSED[name]):
        awkward(name)


def test_museum_files_and_the_rest(awkward):
    assert len(awkward("museum-meshopt.glb").faces) == 99_988
    assert np.ptp(awkward("museum.fbx").vertices, axis=0) == pytest.approx([0.81, 1.8, 0.58], 0.01)
    assert awkward("windows-nan-vertex.obj").dropped == 1
    assert awkward("time-first.csv").vertices[0].tolist() == [-29.263, 96.517, 26.501]
