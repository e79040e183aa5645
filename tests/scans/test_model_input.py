import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pcmamba.errors import PcmError
from pcmamba.scans.handling import FRAGMENT_HANDLING, InputHandling
from pcmamba.scans.model_input import draw_views, model_input, to_model_input
from pcmamba.scans.scan import Scan

PLAIN = InputHandling(points=256)


def bent(points):
    """The unit sphere as a lopsided, curved piece with three distinct axes."""
    x, y, z = points.T
    return np.c_[x, 0.5 * y * (1 + 0.5 * x) + 0.4 * x * x, 0.25 * z * (1 + 0.4 * y)]


SPHERE = trimesh.creation.icosphere(3)
MESH = Scan(bent(SPHERE.vertices), np.array(SPHERE.faces))
SURFACE = trimesh.sample.sample_surface(trimesh.Trimesh(MESH.vertices, MESH.faces), 20_000, seed=0)[
    0
]
STRAYS = np.array([[0, 0, 0.6], [1.4, 0.4, 0], [-3, 2, 1], [50, 0, 0], [0, -1e200, 0]])


def with_triangles(corners, faces):
    return Scan(np.r_[MESH.vertices, corners], np.r_[MESH.faces, faces])


def soup(scan):
    return Scan(scan.vertices[scan.faces.ravel()], np.arange(scan.faces.size).reshape(-1, 3))


N = len(MESH.vertices)
LOOSE = with_triangles([[0, 0, 0.6], [0.8, 0, 0.7], [0, 0.8, 0.6]], [[N, N + 1, N + 2]])
POSE = Rotation.from_rotvec([1, 2, 3]).as_matrix()
FORMS = {
    "posed, in millimetres": Scan(1000 * MESH.vertices @ POSE, MESH.faces),
    "on a map": Scan(0.1 * SURFACE + [500_000, 5_800_000, 400]),
    "bare vertices": Scan(MESH.vertices),
    "uneven density": Scan(np.r_[SURFACE[:1500], SURFACE[SURFACE[:, 0] > 0.5]]),
    "duplicates": Scan(np.repeat(MESH.vertices, 20, axis=0)),
    "stray points": Scan(np.r_[STRAYS, SURFACE]),
    "stray points in a sparse cloud": Scan(np.r_[STRAYS[1:], MESH.vertices]),
    "a loose triangle": LOOSE,
    "a loose triangle in an STL": soup(LOOSE),
    "a huge far triangle": with_triangles(1e6 * np.eye(3), [[N, N + 1, N + 2]]),
    "a spike": with_triangles([[0, 0, 1.4]], [[*MESH.faces[0, :2], N]]),
    "faces without area": Scan(MESH.vertices, np.zeros((500, 3), int)),
}


def distances(a, b):
    return np.r_[KDTree(a).query(b)[0], KDTree(b).query(a)[0]]


def spacings(points):
    return KDTree(points).query(points, 2)[0][:, 1]


@pytest.mark.parametrize("form", FORMS)
def test_one_fragment_gives_one_input(form):
    expected = to_model_input(MESH, FRAGMENT_HANDLING)
    found = to_model_input(FORMS[form], FRAGMENT_HANDLING)
    spacing = spacings(expected).mean()
    turns = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    apart = min((distances(found * turn, expected) for turn in turns), key=np.mean)
    assert apart.mean() < 0.75 * spacing
    assert apart.max() < 2 * spacing
    assert spacings(found).min() > 0.7 * spacing


def test_162_vertices_are_filled_along_their_mesh():
    coarse = trimesh.creation.icosphere(2)
    vertices = bent(coarse.vertices)
    mesh = model_input(Scan(vertices, np.array(coarse.faces)), FRAGMENT_HANDLING)
    cloud = model_input(Scan(vertices), FRAGMENT_HANDLING)
    filled = mesh.frame.apply(
        cloud.points @ cloud.frame.rotation.T * cloud.frame.scale + cloud.frame.centre
    )
    assert distances(filled, mesh.points).mean() < 0.75 * spacings(mesh.points).mean()
    # The thin rim is filled solid, which draws the centre towards it.
    assert np.linalg.norm(filled.mean(0)) < 0.07


def test_cleaning_spares_a_thin_extremity():
    rod = np.c_[np.linspace(1, 1.6, 40), np.full(40, 0.4), np.zeros(40)]
    scan = Scan(np.r_[SURFACE, rod])
    assert scan.vertices[model_input(scan, FRAGMENT_HANDLING).sources, 0].max() > 1.55


def test_filling_keeps_the_walls_of_a_shell_apart():
    scan = Scan(np.r_[SPHERE.vertices, 0.75 * SPHERE.vertices @ POSE])
    result = model_input(scan, InputHandling(points=2048, clean=True))
    radii = np.linalg.norm(result.points * result.frame.scale + result.frame.centre, axis=1)
    assert np.mean(abs(radii - 0.875) < 0.08) < 0.02


def test_meshes_are_sampled_by_area():
    corners = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    scan = Scan(np.r_[corners, 2 * corners + [0, 0, 5]], np.array([[0, 1, 2], [3, 4, 5]]))
    assert np.mean(model_input(scan, InputHandling()).sources >= 3) == pytest.approx(0.8, abs=0.03)


def test_views_repeat_differ_and_start_evenly():
    views = np.stack([view.points for view in draw_views(MESH, FRAGMENT_HANDLING, range(3))])
    assert (views.shape, views.dtype) == ((3, 2048, 3), np.float32)
    assert np.array_equal(views[2], to_model_input(MESH, FRAGMENT_HANDLING, view=2))
    assert not np.allclose(views[0], views[1], atol=0.1)
    for points in views:
        assert np.linalg.norm(points, axis=1).max() == pytest.approx(1)
        assert points[:, 0].std() > points[:, 1].std() > points[:, 2].std()
        assert KDTree(points[:64]).query(points)[0].max() <= spacings(points[:64]).min() + 1e-6


@given(st.integers(32, 256), st.integers(0, 2), st.sampled_from(["principal", "upright"]))
def test_a_small_cloud_keeps_its_very_points(count, view, frame):
    scan = Scan(SURFACE[np.arange(count) % 200])  # some are duplicates
    result = model_input(scan, InputHandling(points=256, frame=frame), view)
    assert sorted(result.sources[:count]) == list(range(count))
    assert result.points == pytest.approx(result.frame.apply(scan.vertices)[result.sources])
    assert np.linalg.det(result.frame.rotation) == pytest.approx(1)


@pytest.mark.parametrize("up", "xyz")
def test_up_turns_to_y_without_a_mirror(up):
    result = model_input(Scan(SURFACE[:256]), InputHandling(points=256, frame="unscaled", up=up))
    heights = SURFACE[result.sources, "xyz".index(up)]
    assert result.points[:, 1] == pytest.approx(heights - heights.mean(), abs=1e-6)
    assert np.linalg.det(result.frame.rotation) == pytest.approx(1)


@pytest.mark.parametrize("handling", [PLAIN, FRAGMENT_HANDLING])
class TestAwkwardClouds:
    @pytest.mark.parametrize(
        "points", [SURFACE[:0], SURFACE[:1], SURFACE[:31], np.repeat(SURFACE[:1], 2000, axis=0)]
    )
    def test_too_few_points(self, handling, points):
        with pytest.raises(PcmError, match=r"a\.ply: degenerate.* at least 32"):
            to_model_input(Scan(points, name="a.ply"), handling)

    def test_a_line(self, handling):
        with pytest.raises(PcmError, match="one line"):
            to_model_input(Scan(np.arange(500.0)[:, None] * [1, 2, 3]), handling)

    @pytest.mark.parametrize("points", [SURFACE[:63], np.repeat(SURFACE[:100], 20, axis=0)])
    def test_few_points(self, handling, points):
        found = to_model_input(Scan(points), handling)
        assert len(found) == handling.points
        assert np.linalg.norm(found, axis=1).max() == pytest.approx(1)

    def test_a_flat_grid_is_sampled_alike_at_any_scale(self, handling):
        grid = np.mgrid[:60, :40, :1].reshape(3, -1).T
        small, large = (model_input(Scan(grid * scale), handling) for scale in (0.001, 1000.0))
        assert np.array_equal(small.sources, large.sources)
        assert abs(small.points) == pytest.approx(abs(large.points), abs=1e-5)
