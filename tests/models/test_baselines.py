import copy

import pytest
import torch
import torch.nn.functional as F

from pcmamba import ops
from pcmamba.errors import UsageError
from pcmamba.models import dgcnn
from pcmamba.models.architectures import create_model
from pcmamba.models.point_mae import TransformerBlock
from pcmamba.training.settings import resolve_settings

NARROW = {
    "dela": {"points": [32, 8], "widths": [8, 16], "neighbours": 6, "depth": 2, "pooled": 32},
    "pointnet": {"width": 8, "pooled": 32},
    "dgcnn": {"widths": [8, 16], "pooled": 32, "hidden": [32, 16], "neighbours": 6},
    "point-mae": {"patches": 8, "patch_size": 8, "encoder_width": 8, "width": 24, "depth": 2},
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "classes", "parameters"),
    [("pointnet", 40, 3_480_049), ("dgcnn", 40, 1_809_576), ("point-mae", 15, 22_093_327)],
)
def test_parameter_counts_are_the_published_ones(name, classes, parameters):
    with torch.device("meta"):
        assert sum(p.numel() for p in create_model(name, classes).parameters()) == parameters


def with_penalty(network, loss):
    penalty = network.backbone.penalty
    return loss if penalty is None else loss + penalty


@pytest.mark.parametrize("name", NARROW)
def test_learns_to_tell_plates_from_rods(name):
    network = create_model(name, 2, **NARROW[name])
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    labels, shapes = torch.arange(16) % 2, torch.tensor([[1, 1, 0.1], [1, 0.1, 0.1]])

    def clouds():
        return (2 * torch.rand(16, 48, 3) - 1) * shapes[labels, None]

    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm1d):
            norm.momentum = 0.5  # so few steps would leave the running statistics behind
    for _ in range(40):
        optimizer.zero_grad()
        with_penalty(network, F.cross_entropy(network(clouds()), labels)).backward()
        optimizer.step()
    assert all(p.grad is not None for p in network.parameters())
    fresh = clouds()
    logits = network.eval()(fresh)
    assert logits.argmax(1).tolist() == labels.tolist()
    torch.testing.assert_close(network(fresh[3:4]), logits[3:4], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NARROW)
def test_trains_in_bfloat16_on_fewer_points_than_neighbours(name):
    network = create_model(name, 2, **NARROW[name])
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(torch.randn(3, 5, 3))
    with_penalty(network, logits.float().square().sum()).backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())


@pytest.mark.parametrize("name", NARROW)
def test_recipes_cover_classes_few_shot_and_the_task_of_their_paper(name):
    for preset in "modelnet40", "pb-t50-rs", "few-shot", "terracotta":
        assert resolve_settings(name, preset).model.architecture == name
    taken, refused = "shapenetpart", "shapenet"
    if name == "point-mae":
        taken, refused = refused, taken
    if name == "dela":  # we have its classifier alone
        taken = "obj-bg"
    assert resolve_settings(name, taken).model.architecture == name
    with pytest.raises(UsageError, match=r"These models can: .*manbo"):
        resolve_settings(name, refused)


@pytest.mark.parametrize("inputs", [3, 5])
@pytest.mark.parametrize("training", [True, False])
def test_edge_conv_equals_its_equation(inputs, training, monkeypatch):
    monkeypatch.setattr(dgcnn, "DISTANCES_AT_ONCE", 300)
    conv = dgcnn.EdgeConv(inputs, 7, 4).train(training)
    conv.norm.weight.data = torch.linspace(-1, 1.5, 7)
    conv.norm.bias.data.normal_()
    conv.norm.running_mean.normal_()
    plain, x = copy.deepcopy(conv), torch.randn(2, 19, inputs, requires_grad=True)
    others = ops.gather(x, torch.cdist(x, x).topk(4, largest=False).indices)
    own = x[:, :, None].expand_as(others)
    edges = plain.norm(plain.linear(torch.cat((others - own, own), 3)).flatten(0, 2))
    expected = F.leaky_relu(edges, 0.2).view(2, 19, 4, 7).amax(2)

    def results(y, layer):
        gradients = torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])
        return y, *gradients, layer.norm.running_mean, layer.norm.running_var

    torch.testing.assert_close(
        results(conv(x), conv), results(expected, plain), atol=2e-4, rtol=1e-4
    )


def test_pointnet_penalises_alignments_that_are_not_orthogonal():
    backbone, points = create_model("pointnet", 2, width=8).backbone, torch.randn(4, 32, 3)
    backbone(points)
    assert backbone.penalty == 0
    backbone.align_features.matrix.bias.data *= 2
    backbone(points)
    assert backbone.penalty.item() == pytest.approx(0.001 * 8 * (4 - 1) ** 2)
    assert backbone.penalty.requires_grad


def test_transformer_block_equals_the_layer_in_torch():
    block = TransformerBlock(12, 3, 0.0)
    layer = torch.nn.TransformerEncoderLayer(
        12, 3, 48, 0.0, "gelu", batch_first=True, norm_first=True
    )
    layer.self_attn.in_proj_weight, layer.self_attn.out_proj = block.qkv.weight, block.out_proj
    layer.linear1, _, layer.linear2 = block.mlp[1]
    x = torch.randn(2, 9, 12)
    torch.testing.assert_close(block(x), layer(x))


def test_delas_offset_loss_can_be_learnt_and_fades_over_the_training():
    network = create_model("dela", 2, **NARROW["dela"] | {"widths": [32, 32]})
    optimizer, errors = torch.optim.Adam(network.parameters(), 1e-2), []
    for _ in range(40):
        network(torch.rand(8, 48, 3))
        optimizer.zero_grad()
        network.backbone.penalty.backward()
        optimizer.step()
        errors.append(network.backbone.penalty.item())
    assert errors[-1] < 0.75 * errors[0]
    assert [network.backbone.penalty_weight(at) for at in (0, 1)] == [1, 0.003]
