from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from pcmamba.datasets.breaking.cuts import random_cell
from pcmamba.datasets.breaking.figure import CloudFigure, MeshFigure
from pcmamba.datasets.breaking.geometry import Mesh, join, lathe
from pcmamba.datasets.breaking.mounts import mounted
from pcmamba.datasets.breaking.parts import MeshPart
from pcmamba.datasets.breaking.pieces import KINDS, SIZES, break_figure, largest_part
from pcmamba.datasets.breaking.surfaces import shell, sherd, solid
from pcmamba.errors import PcmError
from pcmamba.models.point_labels import ARM, BODY, BREAK, HEAD, LEG, OTHER
from pcmamba.scans.sampling import lengths
from pcmamba.scans.scan import Scan

SPHERE = trimesh.creation.icosphere(3)
BALL = Mesh(np.array(SPHERE.vertices), np.array(SPHERE.faces))
DOME = Mesh(BALL.vertices, BALL.faces[SPHERE.triangles_center[:, 1] > 0])
# Two arms and a crumb of one, a body, a head and a plinth; each class has its own radius.
LABELS, RADII = [0, 0, 0, 1, 2, 9], [1, 1, 0.1, 8, 64, 64]
BALLS = join([BALL.placed(radius, [200 * i, 0, 0]) for i, radius in enumerate(RADII)])
FIGURE = Scan(*BALLS, "balls.ply", np.repeat(LABELS, len(BALL.vertices)))


def part_of(mesh, rng, samples=14_000):
    return MeshPart(mesh, np.full(len(mesh.faces), HEAD, np.uint8), rng, samples)


def reach(piece):
    """Of its worked face, in radii of its class's ball."""
    worked = piece.scan.vertices[piece.scan.labels == piece.label]
    return lengths(worked - worked.mean(0)).max() / 8**piece.label


def of_parts(pieces):
    return [piece for piece in pieces if piece.label is not None and piece.size != "figure"]


def test_pieces_are_balanced_over_the_classes_present_and_varied():
    pieces = break_figure(FIGURE, default_rng(0), 200)
    assert len(pieces) == 200
    counts = Counter(piece.label for piece in of_parts(pieces))
    assert counts.keys() == {ARM, BODY, HEAD}
    assert max(counts.values()) - min(counts.values()) <= 1
    assert len({(p.size, p.kind) for p in of_parts(pieces)}) == len(SIZES) * len(KINDS)
    assert all(0.3 < reach(piece) < 2 for piece in of_parts(pieces))
    assert 0.04 < np.mean([len(piece.scan.vertices) < 3000 for piece in pieces]) < 0.25


def test_a_plinth_gives_pieces_without_a_class():
    plinth = Scan(*BALL, "plinth.ply", np.full(len(BALL.vertices), 7))
    for piece in break_figure(plinth, default_rng(0), 6):
        assert piece.label is None
        assert set(piece.scan.labels) <= {OTHER, BREAK}


def test_a_piece_is_named_by_its_largest_part_whatever_it_stands_on():
    assert largest_part(np.repeat([HEAD, BODY, OTHER, BREAK], [30, 10, 60, 500])) == HEAD
    assert largest_part(np.repeat([LEG, OTHER], [10, 90])) is None


def test_cracks_cross_the_borders_between_parts_and_each_point_keeps_its_label():
    column = lathe(np.ones(40), np.linspace(0, 12, 40))
    labels = np.where(column.vertices[:, 1] > 6, HEAD, BODY)
    figure = MeshFigure(Scan(*column, labels=labels))
    [head] = figure.stretches[HEAD]
    assert set(figure.part(head, 0, default_rng(0)).labels) == {HEAD}
    grown = figure.part(head, 0.3, default_rng(0))
    assert 0.05 < np.mean(grown.labels == BODY) < 0.45
    heights = grown.points[:, 1] * figure.scale + column.vertices[:, 1].mean()
    assert np.mean((heights > 6) == (grown.labels == HEAD)) > 0.95


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1000, 0), (1, 5e6)])
def test_unit_and_place_do_not_matter(unit, offset):
    moved = replace(FIGURE, vertices=FIGURE.vertices * unit + offset)
    for piece in of_parts(break_figure(moved, default_rng(0), 9)):
        assert 0.3 < reach(piece) / unit < 2


def test_the_seed_decides_everything():
    first, again, other = (break_figure(FIGURE, default_rng(seed), 12) for seed in (1, 1, 2))
    assert all(np.array_equal(a.scan.vertices, b.scan.vertices) for a, b in zip(first, again))
    assert not np.array_equal(first[0].scan.vertices, other[0].scan.vertices)


def test_each_limb_of_an_unwelded_mesh_is_a_part_and_crumbs_are_not():
    corners = FIGURE.faces.ravel()
    faces = np.arange(len(corners)).reshape(-1, 3)
    figure = MeshFigure(Scan(FIGURE.vertices[corners], faces, labels=FIGURE.labels[corners]))
    areas = [figure.areas[arm].sum() * figure.scale**2 for arm in figure.stretches[ARM]]
    assert areas == pytest.approx([4 * np.pi] * 2, rel=0.02)


def test_a_point_cloud_gives_patches_of_single_limbs():
    cloud = Scan(FIGURE.vertices, labels=FIGURE.labels)
    assert {piece.kind for piece in break_figure(cloud, default_rng(0), 12)} == {"patch"}
    arms = CloudFigure(cloud, default_rng(0)).stretches[ARM]
    assert max(np.ptp(cloud.vertices[arm, 0]) for arm in arms) == pytest.approx(2)


def test_a_figure_without_labels_is_refused():
    with pytest.raises(PcmError, match=r"balls\.ply has no label.*0 arm, 1 body"):
        break_figure(replace(FIGURE, labels=None), default_rng(0), 4)


@pytest.mark.parametrize("flipped", [0, 0.5, 1])
def test_the_inner_wall_is_inside_whatever_the_winding(flipped):
    rng = default_rng(0)
    flip = rng.random((len(BALL.faces), 1)) < flipped
    part = part_of(Mesh(BALL.vertices, np.where(flip, BALL.faces[:, ::-1], BALL.faces)), rng)
    radii = lengths(shell(part, random_cell(part.points, 1, False, rng), 4000, 0.2, rng).points)
    assert radii.max() < 1.05
    assert np.mean(np.abs(radii - 0.8) < 0.08) > 0.35


def test_a_sherds_inner_wall_forgets_the_outer_relief():
    rng, fine = default_rng(0), trimesh.creation.icosphere(5)
    ribs = 1 + 0.04 * np.sin(25 * fine.vertices[:, :1])
    part = part_of(Mesh(np.array(fine.vertices) * ribs, np.array(fine.faces)), rng, 32_000)
    piece = sherd(part, random_cell(part.points, 0, False, rng), 6000, 0.3, rng)
    outer, inner = (lengths(piece[piece.labels == label].points) for label in (HEAD, BREAK))
    assert inner.mean() == pytest.approx(0.67, abs=0.06)
    assert inner.std() < 0.8 * outer.std()
    assert len(inner) / len(outer) == pytest.approx(0.67**2 / (part.area / 4 / np.pi), rel=0.25)


@pytest.mark.parametrize("seed", range(4))
def test_a_solid_half_ball_has_a_third_of_its_surface_on_the_break(seed):
    rng = default_rng(seed)
    part = part_of(BALL, rng)
    piece = solid(part, random_cell(part.points, 1, True, rng), 6000, rng)
    assert lengths(piece.points).max() < 1.1
    assert np.mean(piece.labels == BREAK) == pytest.approx(1 / 3, abs=0.1)


def test_an_opening_is_closed_by_a_lid():
    part = part_of(DOME, default_rng(0))
    assert len(part.lids) / len(part.points) == pytest.approx(0.5, abs=0.03)
    assert part.interior.fullness(np.array([[0, 0.5, 0], [0, -0.5, 0]])) == pytest.approx([1, 0])


@pytest.mark.parametrize("seed", range(3))
def test_a_mount_stands_under_the_break(seed):
    rng = default_rng(seed)
    part = part_of(DOME, rng)
    piece = mounted(
        solid(part, random_cell(part.points, 0, False, rng), 3000, rng), part, 3000, rng
    )
    assert np.mean(piece[piece.labels == OTHER].points[:, 1] < 0.1) > 0.7


@given(st.integers(0, 2**32), st.integers(0, 3), st.booleans())
def test_a_cell_holds_about_its_share(seed, halvings, rough):
    rng = default_rng(seed)
    points = part_of(BALL.placed([1, 3, 1]), rng, 4000).points
    share = np.mean(random_cell(points, halvings, rough, rng).beyond(points) < 0)
    assert 0.3 < share * 2**halvings < 2.4


def test_a_sparse_cloud_is_not_cut_into_crumbs():
    cloud = Scan(BALL.vertices[:100], labels=np.ones(100, int))
    assert {piece.size for piece in break_figure(cloud, default_rng(0), 20)} == {"whole"}
