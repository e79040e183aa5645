import pytest
import tiny
import torch
import torch.nn.functional as F
from against_float64 import assert_near
from scipy.spatial.transform import Rotation

import pcmamba
from pcmamba import ops
from pcmamba.models.local_shape import local_shape

SIDES = torch.tensor([1.0, 0.6, 0.4])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def relief_model(**changes):
    return pcmamba.create_model("mlgtm-small", 4, architecture="mlgtm-relief", **changes)


def shape_of(cloud, places=128):
    return local_shape(cloud, ops.gather(cloud, ops.farthest_points(cloud, places)))


def test_normals_point_out_of_an_ellipsoid():
    shape = shape_of(F.normalize(torch.randn(1, 3000, 3), dim=2) * SIDES)
    true = F.normalize(shape.places / SIDES**2, dim=2)
    assert (shape.normals * true).sum(2).min() > 0.97


def test_no_turn_changes_the_relief_features():
    cloud = torch.tensor(tiny.piece("box", 3, 800))[None].float()
    turn = torch.tensor(Rotation.from_rotvec([0.3, -1.1, 2.0]).as_matrix()).float()
    relief = relief_model().backbone.relief.eval()
    for before, after in zip(relief(shape_of(cloud)), relief(shape_of(cloud @ turn))):
        assert (before - after).abs().mean() < 1e-3 * before.abs().mean()


@pytest.mark.parametrize(
    "changes", [{}, {"points": [32, 8], "widths": [16, 32], "part_widths": [16], "places": 48}]
)
def test_every_weight_learns_and_batch_mates_change_nothing(changes):
    network, clouds = relief_model(**changes), torch.randn(3, 600, 3) / 3
    logits, places = network(clouds, with_places=True)
    assert places.logits.shape == (*places.rows.shape, 6)
    (logits.square().sum() + places.logits.square().sum()).backward()
    assert [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None] == []
    clouds[2] *= 50
    assert_near(network.eval()(clouds[:1]), network(clouds)[:1], 1e-5)


def test_a_cloud_of_a_few_repeated_points_gives_finite_scores():
    clouds = torch.randn(2, 5, 3).repeat(1, 8, 1)
    assert relief_model().eval()(clouds).isfinite().all()
