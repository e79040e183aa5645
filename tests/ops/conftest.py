import os
import warnings

import pytest
import torch

from pcmamba import ops

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is first imported

TOO_SLOW_TO_INTERPRET = (
    "test_huge_steps_stay_finite_and_right",
    "test_bfloat16_accumulates_in_float32",
    "test_output_and_gradients[triton-shape3",
    "test_searches[triton-2500",
    "test_neighbour_attention[triton-sizes2",
    "test_norm_relu_is_batch_norm_then_relu_then_max[triton-shape2-False-False",
)


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Deterministic mode fills fresh buffers with NaN, so an unwritten element shows."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def patch_language_once_a_launch(monkeypatch):
    """The interpreter patches triton.language anew at every call, which is most of its time."""
    from triton.runtime import interpreter

    patch, run, patched = interpreter._patch_lang, interpreter.InterpretedFunction.run, {}

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    def run_afresh(*arguments, **settings):
        patched.clear()
        return run(*arguments, **settings)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.InterpretedFunction, "run", run_afresh)


def mend_loop_bounds(monkeypatch):
    """Triton 3.6's interpreter calls int() on an array of one number, which numpy 2.4 refuses."""
    from triton.runtime import interpreter

    def patch(tensor, scope, first=interpreter._patch_lang_tensor):
        first(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch)


@pytest.fixture
def triton_device(request, monkeypatch):
    """Runs the test on the Triton kernels: on the last GPU, or else in Triton's interpreter."""
    pytest.importorskip("triton")
    gpus = torch.cuda.device_count()
    if not gpus:
        if request.node.name.startswith(TOO_SLOW_TO_INTERPRET):
            pytest.skip("too slow in Triton's interpreter")
        patch_language_once_a_launch(monkeypatch)
        mend_loop_bounds(monkeypatch)
        warnings.simplefilter("ignore", RuntimeWarning)  # numpy's, even about masked lanes
    with ops.use_backend("triton"):
        yield f"cuda:{gpus - 1}" if gpus else "cpu"


@pytest.fixture(params=["reference", "numba", "triton"])
def device(request):
    """Runs the test on each back end, and gives the device that its tensors belong on."""
    if request.param == "triton":
        yield request.getfixturevalue("triton_device")
    else:
        with ops.use_backend(request.param):
            yield "cpu"
