"""What the Triton kernels promise beyond the tests that every back end passes."""

import pytest
import torch
from against_float64 import assert_matches_float64, assert_near
from every_operation import NAMES, arguments_for, output_and_gradients, run

from pcmamba import ops
from pcmamba.errors import UsageError

every_operation = pytest.mark.parametrize("name", NAMES)
on_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SCAN_INPUTS = "x", "dt", "A", "B", "C", "D", "gate", "dt_bias"


@every_operation
def test_two_runs_are_bit_identical(triton_device, name):
    sizes = {} if triton_device == "cpu" else {"batch": 32, "n": 256, "channels": 768}
    first, second = (run(name, triton_device, **sizes) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@every_operation
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float16, 3e-3)])
def test_half_precision_slices(triton_device, name, dtype, tolerance):
    actual = run(name, triton_device, dtype)
    widened = [
        given.detach().float().requires_grad_() if getattr(given, "dtype", None) == dtype else given
        for given in arguments_for(name, "cpu", dtype)
    ]
    with ops.use_backend("reference"):
        expected = output_and_gradients(getattr(ops, name), widened)
    for ours, exact in zip(actual, expected, strict=True):
        assert_near(ours, exact, tolerance if exact.is_floating_point() else 0)


@pytest.mark.parametrize(("programs", "n", "channels"), [(2, 66, 3), (3, 66, 3), (1, 3, 40)])
def test_the_scan_across_chunks_segments_and_tiles(
    triton_device, monkeypatch, programs, n, channels
):
    monkeypatch.setattr("pcmamba.ops.gpu.selective.PROGRAMS", programs)
    given = arguments_for("selective_scan", batch=1, n=n, channels=channels)
    inputs = {name: value.detach() for name, value in zip(SCAN_INPUTS, given)}
    inputs["dt_bias"] -= 5  # small steps, so that the first is still felt at the last
    assert_matches_float64(ops.selective_scan, inputs, triton_device)


def test_searches_round_like_the_definitions_past_what_registers_hold(triton_device):
    points = torch.nn.functional.normalize(torch.randn(1, 9000, 3), dim=2).repeat(1, 2, 1)

    def search(points):
        chosen = ops.farthest_points(points, 12)
        return chosen, ops.nearest_neighbours(ops.gather(points, chosen[:, :4]), points, 9)

    actual = search(points.to(triton_device))
    with ops.use_backend("reference"):
        torch.testing.assert_close(actual, search(points), rtol=0, atol=0, check_device=False)


def test_a_neighbour_outside_the_cloud_reads_as_nan(triton_device):
    values = torch.ones(1, 4, 2, device=triton_device)
    best = ops.neighbour_max(
        values, torch.tensor([[[0, 4], [1, 2], [-1, 3]]], device=triton_device)
    )
    assert best[0, :, 0].isnan().tolist() == [True, False, True]


def test_cpu_tensors_need_the_interpreter(triton_device, monkeypatch):
    monkeypatch.setattr("pcmamba.ops.gpu.tiles.INTERPRETED", False)
    with pytest.raises(UsageError, match="runs on a GPU, not on cpu"):
        run("causal_conv")


def test_a_scan_is_sampled_on_the_cpu_while_triton_is_chosen(triton_device, monkeypatch):
    """As for a part model, in the block that runs the network. Without a card, a simulation."""
    monkeypatch.setattr("pcmamba.ops.gpu.tiles.INTERPRETED", False)
    for name in "farthest_points", "nearest_neighbours":
        with ops.use_backend("reference"):
            expected = run(name)
        torch.testing.assert_close(run(name), expected)


@on_a_card
@every_operation
def test_the_papers_sizes_match_the_definitions(triton_device, name):
    sizes = {"batch": 32, "n": 256, "channels": 768}
    actual = run(name, triton_device, **sizes)
    with ops.use_backend("reference"):
        expected = run(name, triton_device, **sizes)
    for ours, exact in zip(actual, expected, strict=True):
        assert_near(ours, exact.cpu(), 2e-3 if exact.is_floating_point() else 0)


@on_a_card
@every_operation
def test_a_cuda_graph_replays_it(name):
    """Capture fails if the host ever waits for the device."""
    torch.use_deterministic_algorithms(False)
    with ops.use_backend("triton"):
        expected, arguments = run(name, "cuda"), arguments_for(name, "cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            actual = output_and_gradients(getattr(ops, name), arguments)
    graph.replay()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
