import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from trimesh import creation

from pcmamba.scans import pieces as module
from pcmamba.scans.measure import measure
from pcmamba.scans.pieces import find_pieces
from pcmamba.scans.scan import Scan

forms = pytest.mark.parametrize("points", [None, 20_000], ids=["mesh", "cloud"])


def stone(size=1.0, x=0.0):
    """A lumpy solid, about `size` long, that rests on z = 0."""
    mesh = creation.icosphere(3)
    mesh.vertices *= (
        (1 + 0.1 * np.sin(5 * mesh.vertices[:, [1]])) * size * np.array([0.5, 0.3, 0.2])
    )
    return mesh.apply_translation([x, 0, -mesh.bounds[0, 2]])


def block(sides, at=(0, 0, 0)):
    return creation.box(sides).apply_translation(at)


def dome(radius):
    """An open cap of a ball, as one wall of a sherd."""
    ball = creation.icosphere(4, radius)
    return ball.submesh([ball.triangles_center[:, 2] > 0.7 * radius], append=True)


def scanned(things, points=None, seed=0):
    """In a random pose and unit, far from the origin."""
    whole, rng = trimesh.util.concatenate(things), np.random.default_rng(seed)
    vertices, faces = np.array(whole.vertices), np.array(whole.faces)
    if points:
        vertices, faces = trimesh.sample.sample_surface(whole, points, seed=seed)[0], faces[:0]
        vertices = np.array(vertices) + rng.normal(0, 0.0005, vertices.shape)
    turned = Rotation.from_quat(rng.normal(size=4)).apply(vertices)
    return Scan((turned + 1000) * 10.0 ** (seed % 4), faces)


def lengths_in(scene, unit=1):
    return [measure(piece.scan).length / unit for piece in scene.pieces]


TRAY = [
    block([4, 1.5, 0.04], [0, 0, -0.02]),
    *(block([4, 0.04, 0.15], [0, y, 0.075]) for y in (-0.75, 0.75)),
    *(block([0.04, 1.5, 0.15], [x, 0, 0.075]) for x in (-2, 2)),
]
TURNTABLE = creation.cylinder(0.9, 0.1, sections=64).apply_translation([0, 0, -0.05])


@forms
@pytest.mark.parametrize(
    "others, removed",
    [
        ([block([0.8, 0.08, 0.02], [0, 0.5, 0])], ["scale bar"]),
        ([block([3, 2, 0.05], [0, 0, -0.025])], ["table"]),
        ([TURNTABLE], ["turntable"]),
        ([TURNTABLE, block([4, 4, 0.02], [0, 0, -0.11])], ["table", "turntable"]),
    ],
)
def test_what_is_no_piece_is_set_aside(points, others, removed):
    scene = find_pieces(scanned([stone(), *others], points))
    assert [name for name in scene.removed if name != "stray points"] == removed
    assert lengths_in(scene) == pytest.approx([1], abs=0.08)


@settings(max_examples=6)
@given(st.integers(0, 999), st.sampled_from([None, 30_000]))
def test_a_trays_pieces_come_largest_first_in_any_pose_and_unit(seed, points):
    scene = find_pieces(scanned([stone(0.5, -1.3), stone(), stone(0.75, 1.2), *TRAY], points, seed))
    assert "tray" in scene.removed
    assert lengths_in(scene, 10 ** (seed % 4)) == pytest.approx([1, 0.75, 0.5], abs=0.08)


def test_a_mesh_that_is_fused_to_its_table():
    x, y = np.mgrid[-1.5:1.5:120j, -1:1:80j].reshape(2, -1)
    mounds = np.maximum(0.4**2 - (x + 0.6) ** 2 - y**2, 0.25**2 - (x - 0.6) ** 2 - y**2)
    corner = np.arange(120 * 80).reshape(120, 80)[:-1, :-1].reshape(-1, 1)
    faces = (corner + np.array([0, 80, 1, 1, 80, 81])).reshape(-1, 3)
    scene = find_pieces(Scan(np.c_[x, y, np.sqrt(np.maximum(mounds, 0))], faces))
    assert scene.removed == ["table"] and lengths_in(scene) == pytest.approx([0.8, 0.5], abs=0.06)


def test_a_huge_cloud_is_sorted_by_cells_to_the_same_pieces(monkeypatch):
    scan = scanned([stone(), stone(0.7, 1.2)], 40_000)
    exact = find_pieces(scan)
    monkeypatch.setattr(module, "CLOSE_LOOK", (16_384, 16_384))
    for one, other in zip(exact.pieces, find_pieces(scan).pieces, strict=True):
        assert np.array_equal(one.scan.vertices, other.scan.vertices)


@pytest.mark.parametrize("kind", ["fog", "cameras", "origin", "absurd"])
def test_points_around_a_piece(kind):
    piece, rng = scanned([stone()], 10_000).vertices, np.random.default_rng(0)
    angle = np.linspace(0, 6, 200)
    extra = {
        "fog": 1000 + rng.uniform(-1, 1, (500, 3)),
        "cameras": 1000 + 2 * np.c_[np.cos(angle), np.sin(angle), 0 * angle],
        "origin": np.zeros((20_000, 3)),
        "absurd": np.full((1, 3), 1e300),
    }[kind]
    scene = find_pieces(Scan(np.r_[piece, extra]))
    assert scene.removed == ["points at the origin" if kind == "origin" else "stray points"]
    assert [len(each.scan.vertices) for each in scene.pieces] == pytest.approx([10_000], abs=50)
    assert lengths_in(scene) == pytest.approx([1], abs=0.08)


def holed():
    mesh = stone().subdivide()
    return mesh.submesh([np.abs(mesh.triangles_center[:, 0]) > 0.012], append=True)


def walled():
    """A flat face with its broken sides, and no back."""
    angle = np.linspace(0, 2 * np.pi, 200)
    radius = 0.5 - 0.1 * np.exp(-20 * (angle - 2) ** 2)
    ring = np.c_[radius * np.cos(angle), radius * np.sin(angle), 0 * angle]
    layers = [ring * share for share in (0, 0.5)] + [ring + np.array([0, 0, z]) for z in (0, 0.2)]
    corner = np.arange(600).reshape(3, 200)[:, :-1].reshape(-1, 1)
    faces = (corner + np.array([0, 200, 1, 1, 200, 201])).reshape(-1, 3)
    return trimesh.Trimesh(np.vstack(layers), faces, process=False)


def soup():
    corners = stone().triangles.reshape(-1, 3)
    return trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3), process=False)


@forms
@pytest.mark.parametrize(
    "things",
    [
        [stone()],
        [block([1, 0.7, 0.05])],
        [block([1, 0.08, 0.02])],
        [dome(1), dome(0.9)],
        [holed()],
        [soup()],
        [walled()],
        [stone(), block([0.7, 0.5, 0.2], [0, 0, -0.1])],
        [
            stone().apply_translation([0, 0, 0.5]),
            block([0.02, 0.02, 0.6], [0, 0, 0.3]),
            block([0.5, 0.5, 0.1]),
        ],
    ],
    ids=[
        "stone",
        "flat",
        "bar alone",
        "two walls",
        "gap",
        "soup",
        "walled",
        "on a plinth",
        "on a rod",
    ],
)
def test_one_fragment_comes_back_untouched(points, things):
    scan = scanned(things, points)
    scene = find_pieces(scan)
    assert len(scene.pieces) == 1 and scene.pieces[0].scan is scan and not scene.removed


@pytest.mark.parametrize(
    "scan",
    [
        Scan(np.zeros((500, 3))),
        Scan(np.ones((500, 3))),
        Scan(np.arange(500.0)[:, None] * [1, 2, 3]),
        Scan(np.random.default_rng(0).normal(size=(500, 3)) * 1e300),
        Scan(np.random.default_rng(0).normal(size=(500, 3)), np.zeros((100, 3), int)),
        Scan(np.mgrid[:40, :25, :1].reshape(3, -1).T * 1.0),
    ],
)
def test_what_has_no_shape_is_passed_on(scan):
    assert [piece.scan is scan for piece in find_pieces(scan).pieces] == [True]


def ellipsoid():
    return creation.icosphere(4).apply_scale([0.5, 0.3, 0.2])


@forms
@pytest.mark.parametrize("seed", [0, 4, 8])
@pytest.mark.parametrize(
    "mesh, sides, thickness",
    [
        (block([1, 0.6, 0.05]), (1, 0.6, 0.05), 0.05),
        (block([1, 1, 0.2]), (1, 1, 0.2), 0.2),
        (block([1, 1, 1]), (1, 1, 1), None),
        (creation.cylinder(0.15, 1, sections=64), (1, 0.3, 0.3), None),
        (creation.annulus(0.17, 0.2, 1, sections=64), (1, 0.4, 0.4), 0.03),
        (ellipsoid(), (1, 0.6, 0.4), None),
    ],
    ids=["tile", "square", "cube", "rod", "pipe", "ellipsoid"],
)
def test_measurements_of_known_shapes(points, seed, mesh, sides, thickness):
    found = measure(scanned([mesh], points, seed))
    assert (found.length, found.width, found.depth) == pytest.approx(sides, rel=0.05)
    assert found.area == pytest.approx(mesh.area, rel=0.05)
    assert found.thickness == (thickness and pytest.approx(thickness, rel=0.1))


@forms
def test_only_two_walls_have_a_thickness(points):
    assert measure(scanned([dome(1)], points)).thickness is None
    assert measure(scanned([dome(1), dome(0.93)], points)).thickness == pytest.approx(0.07, rel=0.1)


def test_a_spike_is_not_measured_and_a_cones_tip_is():
    mesh = ellipsoid()
    spiked = Scan(
        np.r_[mesh.vertices, [(9, 0, 0)]], np.r_[mesh.faces, [(*mesh.faces[0, :2], 2562)]]
    )
    assert measure(spiked).length == pytest.approx(1, rel=0.05)
    assert measure(scanned([creation.cone(0.1, 1)])).length == pytest.approx(1, rel=0.05)


@given(st.integers(0, 999))
def test_the_thin_corners_of_a_sparse_cloud_are_no_fog(seed):
    cloud = np.random.default_rng(seed).normal(size=(600, 3))
    scan = Scan(cloud / np.abs(cloud).max(1, keepdims=True) * (1, 0.1, 0.8))
    assert find_pieces(scan).pieces[0].scan is scan
