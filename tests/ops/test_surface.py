import pytest
import torch
import torch.nn.functional as F
from against_float64 import assert_near

from pcmamba import ops
from pcmamba.ops.surface import fit_planes, pair_features

SIDES = torch.tensor([1.0, 0.6, 0.2])


def on(device, *tensors):
    return [tensor.to(device) for tensor in tensors]


@pytest.mark.parametrize("k", [4, 14])
def test_planes_and_pair_features(device, k):
    offsets, hint = torch.randn(2, 21, k, 3) * SIDES, F.normalize(torch.randn(2, 21, 3), dim=2)
    places, neighbours = torch.randn(2, 21, 3), torch.randint(21, (2, 9, k))
    with ops.use_backend("reference"):
        planes = fit_planes(offsets, hint)
        pairs = pair_features(places, planes, neighbours)
    assert_near(fit_planes(*on(device, offsets, hint)), planes, 2e-3)
    assert_near(pair_features(*on(device, places, planes, neighbours)), pairs, 1e-5)


@pytest.mark.parametrize(("n", "channels"), [(9, 1), (9, 21), (9, 48), (1, 16)])
def test_pair_max_in_value_and_gradients(device, n, channels):
    values = torch.randn(2, n, channels, requires_grad=True)
    weight = torch.randn(3, channels, requires_grad=True)
    given = values, torch.randn(2, 5, 4, 3), weight, torch.randint(n, (2, 5, 4))

    def results(device):
        y = ops.pair_max(*on(device, *given))
        return y, *torch.autograd.grad(y.square().sum(), (values, weight))

    with ops.use_backend("reference"):
        defined = results("cpu")
    for ours, exact in zip(results(device), defined):
        assert_near(ours, exact, 1e-5)
