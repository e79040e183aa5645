import pytest
import torch

from pcmamba import ops


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Deterministic mode fills fresh buffers with NaN, so an unwritten element shows."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=["reference", "numba"])
def device(request):
    """Runs the test on each back end, and gives the device that its tensors belong on."""
    with ops.use_backend(request.param):
        yield "cpu"
