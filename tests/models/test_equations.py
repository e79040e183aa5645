"""Each rearranged layer against its paper's equations, written out edge by edge in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from against_float64 import assert_near
from torch.testing import assert_close

from pcmamba import ops
from pcmamba.models.layers import interpolate, neighbourhood
from pcmamba.models.lmga import Lmga
from pcmamba.models.mamba import MambaBlock
from pcmamba.models.mlgtm_stage import LocalEncoding, TwoWayMamba, VectorAttention
from pcmamba.models.patches import PatchEncoder


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def linear_norm_relu(dense, x):
    y = dense.linear(x)
    return dense.norm(y.flatten(0, -2)).relu().view(y.shape)


def test_patch_encoder_joins_the_max_and_each_point():
    encoder, offsets = PatchEncoder(3, 8, 12).double(), randn(2, 5, 7, 3)
    each = encoder.middle(linear_norm_relu(encoder.first, offsets))
    joined = torch.cat((each.amax(2, keepdim=True).expand_as(each), each), 3)
    assert_close(encoder(offsets), encoder.last(linear_norm_relu(encoder.second, joined)))
    expected = encoder(offsets).amax(2)
    assert_near(encoder.float().tokens(offsets.float()), expected, 1e-5)  # with its layers folded


def test_lmga_is_equations_4_and_5():
    lmga, features, offsets = Lmga(12, 3).double(), randn(2, 5, 7, 12), randn(2, 5, 7, 3)
    tokens, outputs, weights = features.amax(2), [], []
    for head, (f_i, f_j) in enumerate(zip(tokens.chunk(3, 2), features.chunk(3, 3))):
        edges = torch.cat((-offsets, f_i[:, :, None] - f_j), 3)
        query = F.linear(f_i, lmga.query_weight[head], lmga.query_bias[head])
        keys = F.linear(edges, lmga.key_weight[head], lmga.key_bias[head])
        values = F.linear(edges, lmga.value_weight[head], lmga.value_bias[head])
        weights.append(((query[:, :, None] * keys).sum(3) / 4**0.5).softmax(2))
        outputs.append((weights[-1][..., None] * values).sum(2))
    refined, attention = lmga(tokens, features, offsets)
    assert_close(refined, lmga.norm(tokens + torch.cat(outputs, 2)))
    assert_close(attention, torch.stack(weights).mean(0).float())


def test_lmga_with_the_last_layer_folded_in():
    lmga, last = Lmga(12, 3).double(), torch.nn.Linear(5, 12).double()
    hidden, offsets = randn(2, 5, 7, 5), randn(2, 5, 7, 3)
    tokens = last(hidden).amax(2)
    assert_close(lmga.folded(tokens, hidden, last, offsets), lmga(tokens, last(hidden), offsets))


def mamba_block_by_hand(weights, x):
    """Algorithm 2 and figure 3 of Gu and Dao, one channel and step at a time, in numpy alone."""

    def silu(value):
        return value / (1 + np.exp(-value))

    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    normal = normal * weights["norm.weight"] + weights["norm.bias"]
    signal, gate = np.split(normal @ weights["in_proj.weight"].T, 2, 1)
    (length, channels), state = signal.shape, weights["ssm.A_log"].shape[1]
    u, y = np.empty_like(signal), np.empty_like(signal)
    for c in range(channels):
        convolved = np.convolve(signal[:, c], weights["ssm.conv_weight"][c, ::-1])[:length]
        u[:, c] = silu(convolved + weights["ssm.conv_bias"][c])
    low_rank, B, C = np.split(u @ weights["ssm.x_proj.weight"].T, [-2 * state, -state], 1)
    step = np.log1p(np.exp(low_rank @ weights["ssm.dt_proj.weight"].T + weights["ssm.dt_bias"]))
    for c in range(channels):
        A, h = -np.exp(weights["ssm.A_log"][c]), np.zeros(state)
        for t in range(length):
            h = np.exp(step[t, c] * A) * h + step[t, c] * B[t] * u[t, c]
            y[t, c] = C[t] @ h + weights["ssm.D"][c] * u[t, c]
    return (y * silu(gate)) @ weights["out_proj.weight"].T


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_mamba_block_and_its_gradients_against_an_independent_reference(backend):
    block, x, probe = MambaBlock(20, 2, 5), torch.randn(1, 40, 20), randn(40, 20).numpy()
    with torch.no_grad():
        for weight in block.parameters():
            weight += 0.2 * torch.randn_like(weight)
    weights = {name: weight.double().numpy() for name, weight in block.state_dict().items()}

    def by_hand(**changes):
        return mamba_block_by_hand(weights | changes, x[0].double().numpy())

    with ops.use_backend(backend):
        y = block(x)[0]
    assert_near(y, torch.from_numpy(by_hand()), 1e-5)
    y.backward(torch.from_numpy(probe).float())
    for name, weight in block.named_parameters():  # central differences in a random direction
        direction = randn(*weight.shape).numpy()
        ahead, behind = (by_hand(**{name: weights[name] + h * direction}) for h in (1e-6, -1e-6))
        expected = ((ahead - behind) * probe).sum() / 2e-6
        assert (weight.grad.numpy() * direction).sum() == pytest.approx(expected, rel=1e-3), name


def graph(points=9, k=4):
    cloud = randn(2, points, 3)
    return cloud, *neighbourhood(cloud, cloud, k)


def test_local_encoding_is_a_graph_convolution_then_a_max():
    layer, x, (_, neighbours, offsets) = (
        LocalEncoding(5, 8, True, True).double(),
        randn(2, 9, 5),
        graph(),
    )
    f_j = ops.gather(x, neighbours)
    f_i = x[:, :, None].expand_as(f_j)
    local = linear_norm_relu(layer.graph, torch.cat((f_i, f_j - f_i), 3))
    expected = linear_norm_relu(layer.conv, torch.cat((local, -offsets), 3)).amax(2)
    assert_close(layer(x, x, neighbours, offsets), expected)


def test_vector_attention_as_written():
    layer, x, (_, neighbours, offsets) = VectorAttention(20).double(), randn(2, 9, 20), graph()
    encoding = layer.encoding(linear_norm_relu(layer.place, offsets))
    relation = ops.gather(layer.key(x), neighbours) - layer.query(x)[:, :, None] + encoding
    weights = layer.logits(linear_norm_relu(layer.relate, relation)).softmax(2)
    expected = (weights * (ops.gather(x, neighbours) + encoding)).sum(2)
    assert_close(layer(x, neighbours, offsets), expected)


def test_two_way_mamba_runs_along_the_curve_and_back():
    layer, x, cloud = TwoWayMamba(6, 4).double(), randn(2, 9, 6), graph()[0]
    order = ops.hilbert_order(cloud)
    normal = layer.norm(ops.gather(x, order))
    signal, gates = layer.signal(normal), F.silu(layer.gates(normal)).chunk(2, 2)
    forward = layer.norms[0](layer.ssms[0](signal))
    backward = layer.norms[1](layer.ssms[1](signal.flip(1))).flip(1)
    expected = layer.mlp(torch.cat((forward, gates[0], backward, gates[1]), 2))
    assert_close(ops.gather(layer(x, cloud), order), expected)


def test_interpolation_weights_the_three_nearest_by_inverse_squared_distance():
    sources = torch.tensor([[[1.0, 0, 0], [0, 2, 0], [0, 0, 2], [9, 9, 9]]])
    features = torch.tensor([[[6.0], [12], [0], [100]]])
    carried = interpolate(features, sources, torch.zeros(1, 1, 3))
    assert carried.item() == pytest.approx((6 + 12 / 4) / 1.5)
