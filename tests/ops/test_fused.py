"""The CPU's fused operations against their definitions in float64, at sizes that fill no vector."""

import copy

import pytest
import torch
from against_float64 import assert_matches_float64, assert_near
from torch import nn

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
