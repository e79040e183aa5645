"""The CPU's fused operations against their definitions in float64, at sizes that fill no vector."""

import copy
from types import SimpleNamespace

import pytest
import torch
from against_float64 import assert_matches_float64, assert_near, with_sharp_attention
from torch import nn

import pcmamba
from pcmamba import ops

lowered = pytest.mark.parametrize("lowered", [False, True])


@pytest.fixture(autouse=True)
def own_products(monkeypatch):
    """Also on processors where torch's would be chosen."""
    monkeypatch.setattr("pcmamba.ops.products.has_faster_products", lambda: True)


def rounded(*shape, scale=1.0):
    """Numbers that bfloat16 holds exactly."""
    return (torch.randn(shape) * scale).bfloat16().float()


def in_precision(function, lowered):
    def call(**inputs):
        is_exact = next(iter(inputs.values())).dtype == torch.float64
        with torch.autocast("cpu", torch.bfloat16, enabled=lowered and not is_exact):
            return function(**inputs)

    return call


@lowered
@pytest.mark.parametrize("sizes", [(1, 1, 1), (37, 19, 21), (2300, 3, 16), (131, 70, 200)])
def test_linear(sizes, lowered):
    rows, inputs, outputs = sizes
    weight = rounded(outputs, inputs + 2)[:, 1:-1]
    given = {"x": rounded(rows, 1, inputs), "weight": weight, "bias": rounded(outputs)}
    assert_matches_float64(
        in_precision(ops.linear, lowered), given, "cpu", 5e-3 if lowered else 2e-5
    )


def random_norms(training, *widths):
    norms = [nn.BatchNorm1d(width).train(training) for width in widths]
    for norm in norms:
        for values in (norm.weight, norm.bias, norm.running_mean):
            nn.init.normal_(values)
    return {torch.float32: norms, torch.float64: [copy.deepcopy(norm).double() for norm in norms]}


def assert_same_norms(norms):
    for ours, exact in zip(*norms.values()):
        assert_near(ours.weight.grad, exact.weight.grad, 1e-4)
        assert_near(ours.bias.grad, exact.bias.grad, 1e-4)
        assert_near(ours.running_mean, exact.running_mean, 1e-5)
        assert_near(ours.running_var, exact.running_var, 1e-5)


# batch, points, queries, neighbours, narrow channels, wide channels
EDGES = pytest.mark.parametrize(
    "sizes", [(2, 9, 5, 3, 5, 21), (3, 40, 33, 13, 16, 48), (2, 70, 3, 61, 35, 70)]
)


@EDGES
@pytest.mark.parametrize("training", [True, False])
def test_edge_conv(sizes, training):
    batch, n, queries, k, narrow, wide = sizes
    neighbours = torch.randint(n, (batch, queries, k))
    offsets, norms = torch.randn(batch, queries, k, 3), random_norms(training, narrow, wide)

    def call(own, other, weight):
        placed = offsets.to(own.dtype)
        return ops.edge_conv(own, other, neighbours, placed, weight, norms[own.dtype])

    own, other = torch.randn(batch, queries, narrow) + 3, torch.randn(batch, n, narrow)
    given = {"own": own, "other": other, "weight": torch.randn(wide, narrow + 3)}
    assert_matches_float64(call, given, "cpu", 1e-4)
    assert_same_norms(norms)


@EDGES
@pytest.mark.parametrize("training", [True, False])
def test_vector_attention(sizes, training):
    batch, n, queries, k, narrow, wide = sizes
    neighbours = torch.randint(n, (batch, queries, k))
    offsets, norms = torch.randn(batch, queries, k, 3) + 0.3, random_norms(training, narrow, narrow)

    def call(values, own, other, **weights):
        graph = neighbours, offsets.to(own.dtype)
        weights = tuple(weights.values())
        return ops.vector_attention(values, own, other, *graph, weights, norms[own.dtype])

    shapes = {
        "values": (batch, n, wide),
        "own": (batch, queries, narrow),
        "other": (batch, n, narrow),
        "to_logits": (wide, narrow),
        "to_encoding": (wide, narrow),
        "to_place": (narrow, 3),
        "mix": (narrow, narrow),
    }
    assert_matches_float64(call, {name: torch.randn(s) for name, s in shapes.items()}, "cpu", 1e-4)
    assert_same_norms(norms)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1, 1), (2, 37, 21, 5, 3), (1, 70, 200, 16, 13)])
def test_ssm(sizes, reverse):
    batch, length, channels, state, rank = sizes
    shapes = {
        "x": (batch, length, channels if length == 1 else 2 * channels),
        "conv_weight": (channels, 4),
        "conv_bias": (channels,),
        "x_proj": (rank + 2 * state, channels),
        "dt_proj": (channels, rank),
        "A_log": (channels, state),
        "D": (channels,),
        "dt_bias": (channels,),
    }

    def call(x, **weights):
        return ops.ssm(x, ops.SsmWeights(**weights), reverse)

    given = {name: torch.randn(shape) / 2 for name, shape in shapes.items()}
    assert_matches_float64(call, given, "cpu", 1e-4)


POINTS = pytest.mark.parametrize("shape", [(1, 1, 2), (2, 9, 21), (3, 201, 48)])


@POINTS
def test_rms_norm(shape):
    given = {"x": torch.randn(shape), "weight": torch.randn(shape[-1])}
    assert_matches_float64(lambda x, weight: ops.rms_norm(x, weight, 0.1), given, "cpu")


@POINTS
def test_layer_norm(shape):
    given = {"x": torch.randn(shape) + 5} | {n: torch.randn(shape[-1]) for n in ("weight", "bias")}
    assert_matches_float64(lambda **inputs: ops.layer_norm(**inputs, eps=0.1), given, "cpu")


@POINTS
def test_beside_gates(shape):
    def call(first, second, weights, gates):
        norms = [SimpleNamespace(weight=weight, eps=0.1) for weight in weights]
        return ops.beside_gates([first, second], norms, gates)

    given = {name: torch.randn(shape) for name in ("first", "second")}
    given |= {"weights": torch.randn(2, shape[2]), "gates": torch.randn(*shape[:2], 2 * shape[2])}
    assert_matches_float64(call, given, "cpu")


def test_gelu():
    x = torch.cat((torch.linspace(-6, 6, 997), torch.tensor([0.0, -40.0])))
    assert_matches_float64(ops.gelu, {"x": x.view(27, 37)}, "cpu", 1e-6)


@POINTS
def test_gather_and_weighted_sum(shape):
    neighbours, weights = torch.randint(shape[1], (shape[0], 7, 3)), torch.rand(shape[0], 7, 3)
    for call in (
        lambda values: ops.gather(values, neighbours),
        lambda values: ops.weighted_sum(values, neighbours, weights.to(values.dtype)),
    ):
        assert_matches_float64(call, {"values": torch.randn(shape)}, "cpu")


def test_neighbour_offsets():
    queries, points = torch.randn(2, 5, 3), torch.randn(2, 9, 3)
    neighbours = torch.randint(9, (2, 5, 4))
    expected = ops.gather(points, neighbours) - queries[:, :, None]
    assert torch.equal(ops.neighbour_offsets(queries, points, neighbours), expected)
    with pytest.raises(IndexError):
        ops.neighbour_offsets(queries, points, neighbours - 9)


# patches, points, channels, outputs or heads
PATCHES = pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (101, 7, 30, 4), (5, 53, 64, 19)])


@PATCHES
def test_linear_max(sizes):
    given = {"x": torch.randn(sizes[:3]), "weight": torch.randn(sizes[3], sizes[2])}
    assert_matches_float64(ops.linear_max, given, "cpu")


@PATCHES
def test_patch_attention(sizes):
    patches, k, channels, heads = sizes
    offsets = torch.randn(patches, k, 3)
    given = {"x": torch.randn(sizes[:3]), "probes": torch.randn(heads, patches, channels + 3) / 3}
    assert_matches_float64(
        lambda x, probes: ops.patch_attention(x, offsets.to(x.dtype), probes)[0], given, "cpu"
    )
    exact = ops.patch_attention(given["x"].double(), offsets.double(), given["probes"].double())
    assert_near(ops.patch_attention(given["x"], offsets, given["probes"])[1], exact[1], 1e-5)


@POINTS
def test_in_orders(shape):
    orders = torch.rand(shape[0], 2, shape[1]).argsort()
    given = {name: torch.randn(shape) for name in ("features", "position")}
    given |= {name: torch.randn(2, 1, shape[2]) for name in ("gain", "shift")}
    assert_matches_float64(lambda **inputs: ops.in_orders(orders=orders, **inputs), given, "cpu")


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 50, 7, 21)])
def test_linear_with_a_bias_for_each_group(shape):
    given = {"x": torch.randn(shape), "weight": torch.randn(19, shape[-1])}
    given["biases"] = torch.randn(*shape[:-2], 19)
    assert_matches_float64(ops.grouped_linear, given, "cpu")


def test_dropout_follows_torchs_seed_and_keeps_the_mean():
    x = torch.ones(301, 333, requires_grad=True)
    torch.manual_seed(3)
    first, second = ops.dropout(x, 0.2), ops.dropout(x, 0.2)
    torch.manual_seed(3)
    assert torch.equal(ops.dropout(x, 0.2), first) and not torch.equal(first, second)
    assert first.unique().tolist() == [0, 1.25] and abs(first.mean() - 1) < 0.01
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.parametrize(
    ("name", "changes"), [("manbo-small", {"order": "hilbert"}), ("mlgtm-small", {})]
)
def test_bfloat16_gradients_are_as_near_float32_as_those_of_the_definitions(name, changes):
    network = with_sharp_attention(pcmamba.create_model(name, 5, dropout=0, **changes))
    clouds = torch.randn(4, 200, 3) / 3
    learning = [weight for weight in network.backbone.parameters() if weight.requires_grad]
    direction = torch.randn(4, network.backbone.pooled_width)

    def gradient(backend, lowered):
        with ops.use_backend(backend), torch.autocast("cpu", torch.bfloat16, enabled=lowered):
            features = network.backbone(clouds)
        each = torch.autograd.grad((features * direction).sum(), learning)
        return torch.cat([gradient.flatten() for gradient in each])

    exact = gradient("reference", False)
    ours, plain = ((gradient(backend, True) - exact).norm() for backend in ("numba", "reference"))
    assert ours < 1.2 * plain < exact.norm()
