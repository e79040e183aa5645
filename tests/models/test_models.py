import pytest
import torch
from against_float64 import assert_near, with_sharp_attention

import pcmamba
from pcmamba import ops
from pcmamba.models.architectures import model_settings
from pcmamba.models.reconstruction import Reconstructor

SMALL = ["manbo-small", "mlgtm-small"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "classes", "count"),
    [("pointmamba", 15, 12_291_343), ("manbo", 15, 12_369_295), ("mlgtm", 40, 12_487_380)],
)
def test_classifier_sizes(name, classes, count):
    assert parameters(pcmamba.create_model(name, classes=classes)) == count


@pytest.mark.parametrize(("heads", "count"), [(3, 151_680), (4, 114_816), (8, 59_520)])
def test_lmga_sizes(heads, count):
    assert (
        parameters(pcmamba.create_model("manbo", 15, heads=heads, depth=1).backbone.lmga) == count
    )


def test_segmenter_and_reconstructor_sizes():
    assert parameters(model_settings("pointmamba").segmenter(16, 50)) == 17_361_586
    assert parameters(model_settings("mlgtm").segmenter(16, 50)) == 12_925_790
    assert parameters(Reconstructor(model_settings("pointmamba"))) == 16_068_704


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("manbo-small", {}),
        ("manbo-small", {"lmga": False, "order": "bidirectional", "order_scale": False}),
        ("manbo-small", {"priority": "gini", "priority_smoothing": 0.5, "order": "random"}),
        ("mlgtm-small", {}),
        ("mlgtm-small", {"encoding": "features", "branches": "mamba", "multi_scale": False}),
        ("mlgtm-small", {"encoding": "coordinates", "branches": "attention"}),
    ],
)
def test_every_weight_learns_and_batch_mates_change_nothing(name, changes):
    network, clouds = pcmamba.create_model(name, 5, **changes), torch.randn(3, 200, 3) / 3
    network(clouds).square().sum().backward()
    assert [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None] == []
    clouds[2] *= 50
    assert_near(network.eval()(clouds[:1]), network(clouds)[:1], 1e-5)


@pytest.mark.parametrize("name", SMALL)
def test_kernels_give_the_gradients_of_the_definitions(name):
    network, clouds = pcmamba.create_model(name, 5).eval(), torch.randn(2, 300, 3) / 3
    learning = [p for p in with_sharp_attention(network).parameters() if p.requires_grad]
    gradients = []
    for backend in ("numba", "reference"):
        with ops.use_backend(backend):
            each = torch.autograd.grad(network(clouds).square().sum(), learning)
        gradients.append(torch.cat([gradient.flatten() for gradient in each]))
    assert_near(*gradients, 1e-3)


@pytest.mark.parametrize("name", SMALL)
def test_bfloat16_stays_near_float32(name):
    network, clouds = pcmamba.create_model(name, 5).eval(), torch.randn(2, 64, 3) / 3
    with torch.autocast("cpu", torch.bfloat16):
        lowered = network(clouds)
    lowered.sum().backward()
    assert_near(lowered, network(clouds), 0.1)
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.requires_grad)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("points", [1, 31, 63])
def test_clouds_smaller_than_the_model_expects(name, points):
    clouds = torch.randn(2, points, 3)
    assert pcmamba.create_model(name, 4).eval()(clouds).isfinite().all()
    segmenter = model_settings(name).segmenter(3, 7).eval()
    assert segmenter(clouds, torch.tensor([0, 2])).shape == (2, points, 7)
