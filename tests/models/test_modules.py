"""Models as torch modules in a user's own program."""

import copy

import pytest
import torch
from against_float64 import assert_near, with_sharp_attention
from torch import nn
from torch.utils.checkpoint import checkpoint

import pcmamba
from pcmamba import ops
from pcmamba.errors import PcmError
from pcmamba.models.architectures import model_settings
from pcmamba.models.fusable import untouched
from pcmamba.models.reconstruction import Reconstructor

SMALLER = {
    "manbo-small": {},
    "mlgtm-small": {},
    "pointmamba": {"width": 32, "depth": 2, "encoder_width": 8, "patches": 16},
    "point-mae": {"width": 36, "depth": 2, "encoder_width": 8, "patches": 16},
    "pointnet": {"width": 16, "pooled": 32},
    "dgcnn": {"widths": [16, 16], "pooled": 32},
}
every_network = pytest.mark.parametrize(
    "name", [*SMALLER, "manbo-small parts", "mlgtm-small parts", "manbo-small reconstruction"]
)


def build(name, clouds=4):
    """A network in training mode, and a function that gives the same pass at every call."""
    torch.manual_seed(0)
    model, _, task = name.partition(" ")
    points = torch.randn(clouds, 150, 3) / 3
    if task == "parts":
        network, more = model_settings(model).segmenter(4, 7), (torch.arange(clouds),)
    elif task == "reconstruction":
        network, more = Reconstructor(model_settings(model)), ([0.6],)
    else:
        network, more = pcmamba.create_model(model, 5, **SMALLER[model]), ()

    def run(network):
        torch.manual_seed(1)
        output = network(points, *more)
        return output[1][0].predicted if task == "reconstruction" else output

    return with_sharp_attention(network), run


def callable_modules(network):
    lists = nn.ModuleList
    return {name: each for name, each in network.named_modules() if not isinstance(each, lists)}


@every_network
def test_every_hooked_module_is_called_and_the_answer_stays(name):
    network, run = build(name)
    expected, called = run(network), set()
    for path, module in callable_modules(network).items():
        module.register_forward_hook(lambda *_, path=path: called.add(path))
    assert_near(run(network), expected, 2e-3)
    tokenised_by_parts = {"backbone"} if " " in name else set()
    assert set(callable_modules(network)) - called == tokenised_by_parts


@pytest.mark.parametrize("name", ["manbo-small", "mlgtm-small", "dgcnn"])
def test_one_hook_alone_is_called(name):
    network, run = build(name, clouds=1)
    network.eval()
    for path, module in callable_modules(network).items():
        if any(f".{number}." in path for number in "1234"):  # later layers repeat the first
            continue
        called = []
        with module.register_forward_pre_hook(lambda *_, called=called: called.append(1)):
            run(network)
        assert called, path


def test_a_removed_hook_and_a_copy_are_seen():
    layer = pcmamba.create_model("mlgtm-small", 4).backbone.stages[0].encoding.conv
    handle = layer.norm.register_full_backward_hook(lambda *_: None)
    duplicate = copy.deepcopy(layer)
    assert not untouched(layer)
    handle.remove()
    assert untouched(layer) and not untouched(duplicate)


@every_network
def test_converted_norms_are_called(name, monkeypatch):
    network, run = build(name)
    expected, called = run(network), set()
    network, forward = nn.SyncBatchNorm.convert_sync_batchnorm(network), nn.SyncBatchNorm.forward
    monkeypatch.setattr(nn.SyncBatchNorm, "forward", lambda m, x: called.add(m) or forward(m, x))
    assert_near(run(network), expected, 2e-3)
    assert called == {each for each in network.modules() if isinstance(each, nn.SyncBatchNorm)}


def test_a_parametrised_layer_and_a_cumulative_norm_take_effect():
    network, run = build("mlgtm-small")
    conv = network.backbone.stages[0].encoding.conv
    conv.norm.momentum = None
    run(network)
    assert conv.norm.num_batches_tracked == 1
    nn.utils.parametrizations.weight_norm(conv.linear)
    assert not untouched(conv.linear)


@every_network
def test_every_weight_gets_a_gradient_that_is_not_zero(name):
    network, run = build(name)
    learning = {path: p for path, p in network.named_parameters() if p.requires_grad}
    with torch.no_grad():  # PointNet's alignments start at zero, which hides the layers before
        for weight in learning.values():
            weight += 0.01 * torch.randn_like(weight)
    output = run(network.eval())  # in training, a norm cancels the bias before it
    (output * torch.randn_like(output)).sum().backward()
    assert [path for path, p in learning.items() if p.grad is None or not p.grad.any()] == []


@every_network
def test_a_copy_after_a_training_pass_gives_the_same_answer(name):
    network, run = build(name)
    run(network)
    assert torch.equal(run(copy.deepcopy(network)), run(network))


@pytest.mark.parametrize("name", [*SMALLER, "manbo-small parts"])
def test_one_cloud_in_training_mode_is_refused(name):
    network, run = build(name, clouds=1)
    with pytest.raises(PcmError, match="at least 2 clouds"):
        run(network)


@pytest.mark.parametrize("name", ["manbo-small", "mlgtm-small"])
def test_a_second_derivative_needs_the_reference_back_end(name):
    network = build(name)[0].eval()
    points = (torch.randn(2, 40, 3) / 3).requires_grad_()

    def saliency():
        return torch.autograd.grad(network(points).sum(), points, create_graph=True)[0]

    ours = saliency()
    with pytest.raises(PcmError, match='use_backend\\("reference"\\)'):
        ours.square().sum().backward()
    with ops.use_backend("reference"):
        expected = saliency()
        expected.square().sum().backward()
    assert_near(ours, expected, 1e-3)
    assert network.output.weight.grad.any()


@pytest.mark.parametrize("name", ["manbo-small", "mlgtm-small"])
def test_checkpointing_gives_the_same_gradients(name):
    network, run = build(name)
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    outputs = run(network), checkpoint(run, network, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), learning) for each in outputs))
