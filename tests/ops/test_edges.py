import copy

import pytest
import torch
from against_float64 import assert_matches_float64, assert_near
from torch import nn

from pcmamba import ops

# batch, points, queries, neighbours, channels
GRAPHS = pytest.mark.parametrize("sizes", [(1, 1, 1, 1, 1), (2, 9, 5, 3, 21), (2, 40, 33, 24, 48)])


def graph(sizes, *names):
    batch, n, queries, k, channels = sizes
    shapes = {"own": (queries,), "other": (n,), "values": (n,)}
    inputs = {name: torch.randn(batch, *shapes.get(name, (queries, k)), channels) for name in names}
    return inputs | {"neighbours": torch.randint(n, (batch, queries, k))}


@GRAPHS
def test_edge_sum(device, sizes):
    assert_matches_float64(ops.edge_sum, graph(sizes, "own", "other"), device)


@GRAPHS
def test_neighbour_max(device, sizes):
    assert_matches_float64(ops.neighbour_max, graph(sizes, "values"), device)


@GRAPHS
def test_neighbour_attention(device, sizes):
    inputs = graph(sizes, "logits", "encoding", "values")
    inputs["logits"][0, 0] *= 200
    assert_matches_float64(ops.neighbour_attention, inputs, device)


def test_an_index_past_the_cloud_is_refused():
    with pytest.raises(IndexError):
        ops.neighbour_max(torch.randn(1, 4, 16), torch.tensor([[[4]]]))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize("shape", [(3, 1, 1), (7, 5, 21), (2, 150, 8, 48)])
def test_norm_relu_is_batch_norm_then_relu_then_max(device, shape, pool, training):
    exact = nn.BatchNorm1d(shape[-1]).train(training)
    for values in (exact.weight, exact.bias, exact.running_mean):
        nn.init.normal_(values)
    exact.running_mean += 30
    ours = copy.deepcopy(exact).to(device)
    exact.double()

    def as_written(x):
        y = exact(x.flatten(0, -2)).relu().view(shape)
        return y.amax(-2) if pool else y

    inputs = {"x": torch.randn(shape) + 30}
    assert_matches_float64(lambda x: ops.norm_relu(x, ours, pool), inputs, device, 1e-4, as_written)
    assert_near(ours.weight.grad, exact.weight.grad, 1e-4)
    assert_near(ours.bias.grad, exact.bias.grad, 1e-4)
    assert_near(ours.running_mean, exact.running_mean, 1e-5)
    assert_near(ours.running_var, exact.running_var, 1e-5)
