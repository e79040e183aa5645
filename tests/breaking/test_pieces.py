from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from pcmamba.datasets.breaking.cuts import random_cell
from pcmamba.datasets.breaking.geometry import Mesh, join
from pcmamba.datasets.breaking.parts import MeshPart, cloud_parts, mesh_parts, welded
from pcmamba.datasets.breaking.pieces import KINDS, SIZES, break_figure
from pcmamba.datasets.breaking.surfaces import shell, solid
from pcmamba.errors import PcmError
from pcmamba.scans.sampling import lengths
from pcmamba.scans.scan import Scan

SPHERE = trimesh.creation.icosphere(3)
BALL = Mesh(np.array(SPHERE.vertices), np.array(SPHERE.faces))
# Two arms and a crumb of one, a body, a head and a plinth; each class has its own radius.
LABELS, RADII = [0, 0, 0, 1, 2, 9], [1, 1, 0.1, 4, 16, 64]
BALLS = join([BALL.placed(radius, [200 * i, 0, 0]) for i, radius in enumerate(RADII)])
FIGURE = Scan(*BALLS, "balls.ply", np.repeat(LABELS, len(BALL.vertices)))


def reach(piece):
    return lengths(piece.scan.vertices).max()


def test_pieces_are_balanced_over_the_classes_present_and_varied():
    pieces = break_figure(FIGURE, default_rng(0), 150)
    assert Counter(piece.label for piece in pieces) == {0: 50, 1: 50, 2: 50}
    assert len({(piece.size, piece.kind) for piece in pieces}) == len(SIZES) * len(KINDS)
    for piece in pieces:
        assert 0.4 < reach(piece) / 4**piece.label < 2  # the ball's diameter
    assert np.median([len(piece.scan.vertices) for piece in pieces]) > 3000
    assert 0.1 < np.mean([len(piece.scan.vertices) < 1500 for piece in pieces]) < 0.3


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1000, 0), (1, 5e6)])
def test_unit_and_place_do_not_matter(unit, offset):
    moved = replace(FIGURE, vertices=FIGURE.vertices * unit + offset)
    for piece in break_figure(moved, default_rng(0), 9):
        assert 0.4 < reach(piece) / unit / 4**piece.label < 1.6


def test_the_seed_decides_everything():
    first, again, other = (break_figure(FIGURE, default_rng(seed), 12) for seed in (1, 1, 2))
    assert all(np.array_equal(a.scan.vertices, b.scan.vertices) for a, b in zip(first, again))
    assert not np.array_equal(first[0].scan.vertices, other[0].scan.vertices)


def test_each_limb_of_an_unwelded_mesh_is_a_part_and_crumbs_are_not():
    corners = FIGURE.faces.ravel()
    soup = Mesh(FIGURE.vertices[corners] / 2000, np.arange(len(corners)).reshape(-1, 3))
    arms = mesh_parts(welded(soup), FIGURE.labels[corners], 0, default_rng(0))
    assert [arm.area * 2000**2 for arm in arms] == pytest.approx([4 * np.pi] * 2, rel=0.02)


def test_a_point_cloud_gives_patches_of_single_limbs():
    cloud = Scan(FIGURE.vertices, labels=FIGURE.labels)
    assert {piece.kind for piece in break_figure(cloud, default_rng(0), 12)} == {"patch"}
    arms = cloud_parts(FIGURE.vertices[: 2 * len(BALL.vertices)], 0, default_rng(0))
    assert [np.ptp(arm.points[:, 0]) for arm in arms] == pytest.approx([2, 2])


@pytest.mark.parametrize("labels", [None, np.full(len(FIGURE.vertices), 7)])
def test_a_figure_without_usable_labels_is_refused(labels):
    with pytest.raises(PcmError, match=r"balls\.ply has no label.*0 arm, 1 body"):
        break_figure(replace(FIGURE, labels=labels), default_rng(0), 4)


@pytest.mark.parametrize("flipped", [0, 0.5, 1])
def test_the_inner_wall_is_inside_whatever_the_winding(flipped):
    rng = default_rng(0)
    flip = rng.random((len(BALL.faces), 1)) < flipped
    part = MeshPart(Mesh(BALL.vertices, np.where(flip, BALL.faces[:, ::-1], BALL.faces)), rng)
    radii = lengths(shell(part, random_cell(part.points, 1, False, rng), 4000, 0.2, rng))
    assert radii.max() < 1.05
    assert np.mean(np.abs(radii - 0.8) < 0.08) > 0.35


@pytest.mark.parametrize("seed", range(4))
def test_a_solid_half_ball_has_a_third_of_its_surface_on_the_break(seed):
    rng = default_rng(seed)
    part = MeshPart(BALL, rng)
    radii = lengths(solid(part, random_cell(part.points, 1, True, rng), 6000, rng))
    assert radii.max() < 1.1
    assert np.mean(radii < 0.98) == pytest.approx(1 / 3, abs=0.1)


def test_an_opening_is_closed_by_a_lid():
    dome = Mesh(BALL.vertices, BALL.faces[SPHERE.triangles_center[:, 1] > 0])
    part = MeshPart(dome, default_rng(0))
    assert len(part.lids) / len(part.points) == pytest.approx(0.5, abs=0.03)
    assert part.fullness(np.array([[0, 0.5, 0], [0, -0.5, 0]])) == pytest.approx([1, 0])


@given(st.integers(0, 2**32), st.integers(0, 3), st.booleans())
def test_a_cell_holds_about_its_share(seed, halvings, rough):
    rng = default_rng(seed)
    points = MeshPart(BALL.placed([1, 3, 1]), rng, 4000).points
    share = np.mean(random_cell(points, halvings, rough, rng).beyond(points) < 0)
    assert 0.3 < share * 2**halvings < 2.4


def test_a_sparse_cloud_is_not_cut_into_crumbs():
    cloud = Scan(BALL.vertices[:100], labels=np.ones(100, int))
    assert {piece.size for piece in break_figure(cloud, default_rng(0), 20)} == {"whole"}
