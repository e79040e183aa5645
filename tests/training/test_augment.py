import pytest
import torch

from pcmamba.datasets.augment import Augmentation, augment, rsmix
from pcmamba.errors import UsageError
from pcmamba.training.settings import resolve_settings


def clouds(*sides):
    torch.manual_seed(0)
    cloud = torch.randn(500, 3)
    return ((cloud - cloud.mean(0)) * torch.tensor(sides)).expand(200, -1, -1)


def test_spin_keeps_heights_and_distances():
    points = clouds(1, 2, 3)
    turned = augment(points, Augmentation(spin=True))
    torch.testing.assert_close(turned[..., 1], points[..., 1])
    torch.testing.assert_close(turned.norm(dim=2), points.norm(dim=2))
    assert turned[:, 0, 0].std() > 0.1


def test_a_share_of_the_clouds_turns_by_right_angles_about_the_up_axis():
    torch.manual_seed(0)
    maps = augment(torch.eye(3).expand(4000, -1, -1), Augmentation(turn=0.4))
    torch.testing.assert_close(maps, maps.round())
    assert (maps[:, 1, 1] == 1).all() and (maps.det() > 0.99).all()
    shares = maps.round().int().unique(dim=0, return_counts=True)[1].sort().values / len(maps)
    torch.testing.assert_close(shares, torch.tensor([0.1, 0.1, 0.1, 0.7]), atol=0.02, rtol=0)


def test_a_graft_is_the_previous_clouds_ball_in_place_of_its_own():
    torch.manual_seed(0)
    points = torch.randn(300, 40, 3)
    mixed, fractions = rsmix(points, share=0.5)
    assert 0.4 < (fractions > 0).float().mean() < 0.6 and fractions.max() == 0.5
    for own, donor, result, fraction in zip(points, points.roll(1, 0), mixed, fractions):
        count = round(40 * fraction.item())
        near, far = ((cloud - cloud[0]).norm(dim=1).argsort() for cloud in (donor, own))
        expected = torch.cat((donor[near[:count]] - donor[0] + own[0], own[far[count:]]))
        assert (result[:, None] - expected).norm(dim=2).amin(0).max() < 1e-5


def test_scale_and_shift_fill_their_ranges():
    moved = augment(
        torch.eye(3).mul(2).sub(1).expand(500, -1, -1), Augmentation(scale=(0.5, 2), shift=0.2)
    )
    scale, shift = (moved[:, 0, 0] - moved[:, 1, 0]) / 2, (moved[:, 0, 0] + moved[:, 1, 0]) / 2
    assert 0.5 <= scale.min() < 0.55 and 1.95 < scale.max() <= 2
    assert 0.19 < shift.abs().max() <= 0.2001


def test_principal_frames_never_mirror_and_only_close_axes_wander():
    points = clouds(5, 1, 1)
    maps = torch.linalg.lstsq(points, augment(points, Augmentation(), principal=True)).solution
    maps = maps / maps[:, 0].norm(dim=1)[:, None, None]
    torch.testing.assert_close(maps.det(), torch.ones(200), atol=1e-3, rtol=0)
    assert maps[:, 0, 0].abs().min() > 0.99 and maps[:, 0, 0].sign().unique().tolist() == [-1, 1]
    assert maps[:, 1, 1].abs().min() < 0.3


def test_a_scale_from_large_to_small_is_refused():
    with pytest.raises(UsageError, match=r"augment.scale.*smaller factor first: \[1,2\]"):
        resolve_settings("pointnet", "modelnet40", ["augment.scale=[2,1]"])
