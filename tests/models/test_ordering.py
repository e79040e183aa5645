import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcmamba import ops
from pcmamba.models import ordering


@pytest.mark.parametrize("score", [ordering.entropy_priority, ordering.gini_priority])
def test_priority_runs_from_uniform_to_one_hot(score):
    attention = torch.stack((torch.full((32,), 1 / 32), torch.eye(32)[5]))
    assert score(attention).tolist() == pytest.approx([0, 1], abs=1e-5)


def test_priority_on_a_worked_example():
    attention = torch.tensor([0.5, 0, 0.5, 0])
    assert ordering.entropy_priority(attention).item() == pytest.approx(0.5)
    assert ordering.gini_priority(attention).item() == pytest.approx(2 / 3)


@pytest.mark.parametrize(("patches", "sizes"), [(128, [25, 76, 27]), (64, [12, 38, 14])])
def test_group_sizes(patches, sizes):
    assert ordering.priority_groups(torch.rand(1, patches))[0].bincount().tolist() == sizes


@given(st.integers(2, 90))
def test_paos_is_groups_then_hilbert_order(patches):
    generator = torch.Generator().manual_seed(patches)
    centres, priority = (
        torch.rand(1, patches, 3, generator=generator),
        torch.rand(1, patches, generator=generator),
    )
    ranked, low, mid = priority[0].argsort().tolist(), patches // 5, 3 * patches // 5
    groups = [ranked[:low], ranked[low : low + mid], ranked[low + mid :]]
    forward, backward = ordering.two_orders("paos", centres, priority, False)[0].tolist()
    curve, transposed = (ops.hilbert_order(centres, swap)[0].tolist() for swap in (False, True))
    assert forward == [patch for group in groups for patch in curve if patch in group]
    assert backward == [patch for group in groups[::-1] for patch in transposed if patch in group]


def test_smoothing_is_equation_7():
    centres, priority = (
        torch.tensor([[[0.0, 0, 0], [1, 0, 0], [0, 2, 0]]]),
        torch.tensor([[1, 0.2, 0.6]]),
    )
    near, far = math.exp(-1 / 2.5), math.exp(-4 / 2.5)
    expected = 0.75 + 0.25 * (0.2 * near + 0.6 * far) / (near + far)
    assert ordering.smooth_priority(priority, centres, 0.25)[0, 0].item() == pytest.approx(expected)


def test_spectral_order_walks_along_a_line():
    places = torch.randperm(40, generator=torch.Generator().manual_seed(0))
    centres = (places[:, None] * torch.tensor([0.03, 0.01, 0]))[None]
    forward, backward = ordering.two_orders("spectral", centres, None, False)[0]
    assert torch.corrcoef(torch.stack((places[forward], torch.arange(40))))[0, 1].abs() > 0.99
    assert torch.equal(backward, forward.flip(0))
