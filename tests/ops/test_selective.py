import pytest
import torch
import torch.nn.functional as F
from against_float64 import assert_matches_float64

from pcmamba import ops


def scan_as_written(x, dt, A, B, C, D=None, gate=None, dt_bias=None):
    step = F.softplus(dt if dt_bias is None else dt + dt_bias)[..., None]
    state, outputs = 0, []
    for t in range(x.shape[1]):
        state = torch.exp(step[:, t] * A) * state + step[:, t] * B[:, t, None] * x[:, t, :, None]
        outputs.append((state * C[:, t, None]).sum(2))
    y = torch.stack(outputs, 1) + (0 if D is None else D * x)
    return y if gate is None else y * F.silu(gate)


def scan_inputs(batch, length, channels, state):
    sequences = {name: torch.randn(batch, length, channels) for name in ("x", "dt", "gate")}
    return sequences | {
        "A": -torch.rand(channels, state).mul(3).exp(),
        "B": torch.randn(batch, length, state),
        "C": torch.randn(batch, length, state),
        "D": torch.randn(channels),
        "dt_bias": torch.randn(channels) - 3,
    }


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 1, 16, 16), (2, 37, 21, 5), (1, 65, 150, 16)])
def test_output_and_gradients(device, shape):
    assert_matches_float64(ops.selective_scan, scan_inputs(*shape), device, exact=scan_as_written)


def test_without_skip_gate_or_bias(device):
    inputs = {n: v for n, v in scan_inputs(2, 9, 20, 4).items() if n in ("x", "dt", "A", "B", "C")}
    assert_matches_float64(ops.selective_scan, inputs, device, exact=scan_as_written)


def test_huge_steps_stay_finite_and_right(device):
    inputs = scan_inputs(1, 2048, 4, 2)
    inputs |= {"dt": torch.full((1, 2048, 4), 10.0), "dt_bias": torch.zeros(4)}
    inputs["A"] = torch.full((4, 2), -16.0)
    assert_matches_float64(ops.selective_scan, inputs, device, exact=scan_as_written)


def test_views_of_one_projection(device):
    inputs = scan_inputs(2, 5, 24, 3)
    inputs["x"], inputs["gate"] = torch.randn(2, 5, 48).chunk(2, 2)
    inputs["dt"] = torch.randn(2, 24, 5).mT
    assert_matches_float64(ops.selective_scan, inputs, device, exact=scan_as_written)


def test_bfloat16_accumulates_in_float32(device):
    inputs = scan_inputs(2, 70, 24, 4)
    inputs |= {name: inputs[name].bfloat16() for name in ("x", "dt", "gate", "B", "C")}
    assert_matches_float64(ops.selective_scan, inputs, device, 1e-2, scan_as_written)


def test_nan_is_not_hidden(device):
    inputs = {name: value.to(device) for name, value in scan_inputs(1, 3, 4, 2).items()}
    inputs["dt"][0, 1, 2] = torch.nan
    assert ops.selective_scan(**inputs).isnan().nonzero().tolist() == [[0, 1, 2], [0, 2, 2]]


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"B has shape \(2, 4, 3\); expected \(2, 5, 3\)"):
        ops.selective_scan(**scan_inputs(2, 5, 8, 3) | {"B": torch.randn(2, 4, 3)})


def conv_as_written(x, weight, bias):
    width = weight.shape[1]
    windows = F.pad(x, (0, 0, width - 1, 0)).unfold(1, width, 1)
    return F.silu((windows * weight).sum(3) + bias)


@pytest.mark.parametrize("shape", [(1, 1, 1, 4), (2, 3, 16, 4), (3, 41, 150, 4), (2, 9, 7, 3)])
def test_causal_conv(device, shape):
    *sequence, width = shape
    inputs = {
        "x": torch.randn(sequence),
        "weight": torch.randn(sequence[2], width),
        "bias": torch.randn(sequence[2]),
    }
    assert_matches_float64(ops.causal_conv, inputs, device, exact=conv_as_written)
