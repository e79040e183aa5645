import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from pcmamba.report.render import PALETTE, colours_of, render

RED, BLUE = (200, 0, 0), (0, 0, 200)


def test_a_sparse_ball_is_a_lit_solid_on_white():
    picture = render(tiny.shape("ball", points=1024), size=128)
    assert (picture.shape, picture.dtype) == ((128, 128, 3), np.uint8)
    assert (picture[[0, -1]] == 255).all() and (picture[:, [0, -1]] == 255).all()
    assert (picture[36:92, 36:92, 2] < 200).mean() > 0.99
    assert picture[36:50, 36:50].mean() > 1.2 * picture[78:92, 78:92].mean()


@pytest.mark.parametrize("axis, view", [(2, (0, 0)), (0, (90, 0)), (1, (0, 90))])
def test_the_near_side_hides_the_far_side(axis, view):
    ball = tiny.shape("ball", points=2000)
    middle = render(ball, np.where(ball[:, [axis]] > 0, RED, BLUE), 64, view)[24:40, 24:40]
    assert (middle[..., 0] > middle[..., 2]).all()


def test_y_is_up():
    rod = tiny.shape("rod")
    picture = render(rod, np.where(rod[:, [1]] > 0, RED, BLUE), 64)
    assert (picture[12, 32].argmax(), picture[52, 32].argmax()) == (0, 2)


@given(st.floats(1e-3, 1e3), st.floats(-1e6, 1e6))
def test_unit_and_offset_do_not_matter(unit, offset):
    box = tiny.shape("box", points=300)
    assert np.abs(render(box * unit + offset, size=48) - 1.0 * render(box, size=48)).mean() < 0.5


def test_one_point_is_a_dot():
    assert 0 < (render(np.ones((5, 3)), size=32) < 255).any(2).sum() < 10


def test_the_palette_is_distinct_and_comes_round():
    assert len(np.unique(PALETTE, axis=0)) == len(PALETTE)
    assert np.array_equal(colours_of([1, 1 + len(PALETTE)]), PALETTE[[1, 1]])
