import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng

from pcmamba.datasets.breaking.foreign import foreign_object
from pcmamba.datasets.breaking.geometry import X, join, lathe, random_rotation, rotation
from pcmamba.datasets.breaking.kit import load_kit
from pcmamba.datasets.breaking.pieces import break_figure
from pcmamba.datasets.breaking.posing import bone_transforms, skinned
from pcmamba.datasets.breaking.remeshing import fused
from pcmamba.datasets.breaking.synthetic import synthetic_figure
from pcmamba.models.point_labels import ARM, BODY, HEAD, LEG, OTHER
from pcmamba.scans.model_input import MIN_POINTS


@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_a_figure_has_its_parts_in_order_and_breaks(seed):
    rng = default_rng(seed)
    figure = synthetic_figure(rng)
    assert set(figure.labels) - {OTHER} == {ARM, BODY, HEAD, LEG}
    leg, body, head = (figure.vertices[figure.labels == c, 1].mean() for c in (LEG, BODY, HEAD))
    assert leg < body < head
    assert 0.8 < np.ptp(figure.vertices[:, 1]) < 3
    for piece in break_figure(figure, rng, 8):
        assert len(piece.scan.vertices) >= 2 * MIN_POINTS
        assert np.isfinite(piece.scan.vertices).all()


def test_some_figures_stand_on_a_plinth_that_is_not_of_the_figure():
    figures = [synthetic_figure(default_rng(seed)) for seed in range(12)]
    supported = [figure for figure in figures if OTHER in figure.labels]
    assert 0 < len(supported) < len(figures)
    for figure in supported:
        heights = figure.vertices[:, 1]
        assert figure.labels[heights.argmin()] == OTHER
        assert heights[figure.labels == LEG].min() > heights.min() + 0.01


@pytest.mark.parametrize("make", [synthetic_figure, foreign_object])
def test_the_seed_decides_everything(make):
    first, again, other = (make(default_rng(seed)).vertices for seed in (3, 3, 4))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_bending_a_knee_turns_that_foot_and_nothing_above():
    kit = load_kit()
    still = np.tile(np.eye(3), (len(kit.joints), 1, 1))
    turns = still.copy()
    turns[kit.joint["calf_l"]] = bend = rotation(X, 90)
    posed = skinned(kit.vertices, kit.skin, bone_transforms(kit, kit.joints, turns, still))
    x, y, _ = kit.vertices.T
    foot, knee = (x > 0) & (y < 0.03), kit.at("calf_l")
    assert posed[foot] == pytest.approx((kit.vertices[foot] - knee) @ bend.T + knee, abs=2e-3)
    assert np.allclose(posed[y > 0.7], kit.vertices[y > 0.7], atol=1e-5)


def test_overlapping_cubes_fuse_into_one_skin():
    cube = lathe([1, 1], [-1, 1], 4)
    both = join([cube, cube.placed(at=X)]).placed(turn=random_rotation(default_rng(0)))
    skin = trimesh.Trimesh(*fused(both, 0.05), process=False)
    assert skin.is_watertight
    assert skin.volume == pytest.approx(3 * 2 * 2, rel=0.03)
    assert skin.area == pytest.approx(32, rel=0.05)


def test_foreign_objects_run_from_rods_and_plates_to_blocks():
    rng = default_rng(0)
    clouds = [foreign_object(rng).vertices for _ in range(200)]
    assert min(map(len, clouds)) >= 200
    length, width, depth = np.array([np.linalg.svd(c, compute_uv=False) for c in clouds]).T
    assert (width < 0.3 * length).sum() > 5
    assert (depth < 0.2 * width).sum() > 5
    assert (depth > 0.6 * length).sum() > 5


def test_the_head_has_no_mouth_cavity_or_eye_sockets():
    x, y, z = load_kit().folded.T
    assert not ((x < 0.035) & (y > 1.47) & (y < 1.58) & (z > 0.03) & (z < 0.115)).any()
