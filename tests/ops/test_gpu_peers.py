"""Other libraries as oracles. Each test skips without its library."""

import pytest
import torch
from against_float64 import assert_near
from every_operation import arguments_for, run

from pcmamba import ops
from pcmamba.errors import UsageError
from pcmamba.ops import peers


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_scan_matches_mamba_ssm():
    pytest.importorskip("selective_scan_cuda")
    ours = run("selective_scan", "cuda", n=256, channels=96)
    with ops.use_backend("mamba-ssm"):
        theirs = run("selective_scan", "cuda", n=256, channels=96)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_near(actual, expected.cpu(), 1e-3)


def test_mamba_ssm_refuses_cpu_tensors():
    with pytest.raises(UsageError, match="mamba-ssm runs on a GPU, not on cpu"):
        peers.selective_scan(*arguments_for("selective_scan"))


@pytest.mark.parametrize(
    ("batch", "n", "count", "k"), [(1, 1, 1, 1), (3, 100, 7, 100), (2, 777, 333, 24)]
)
def test_searches_match_torch_cluster(batch, n, count, k):
    pytest.importorskip("torch_cluster")
    points = torch.randn(batch, n, 3)
    results = []
    for backend in None, "torch-cluster":
        with ops.use_backend(backend):
            chosen = ops.farthest_points(points, count)
            results.append((chosen, ops.nearest_neighbours(ops.gather(points, chosen), points, k)))
    torch.testing.assert_close(*results, rtol=0, atol=0)
