import sys

import numba
import pytest
import torch
from every_operation import NAMES, arguments_for, output_and_gradients, run
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from pcmamba import ops
from pcmamba.errors import PcmError, UsageError
from pcmamba.models.layers import neighbourhood
from pcmamba.models.mamba import MambaBlock
from pcmamba.ops import backends
from pcmamba.ops.devices import choose_device
from pcmamba.ops.muon import muon_update

every_operation = pytest.mark.parametrize("name", NAMES)
CUDA = torch.device("cuda")


@pytest.fixture
def broken_libraries(tmp_path, monkeypatch):
    """A triton and a scan of mamba-ssm that raise on import."""
    for library in "triton", "selective_scan_cuda":
        (tmp_path / f"{library}.py").write_text("raise OSError('undefined symbol')", "utf-8")
    for module in list(sys.modules):
        if module.startswith(("triton", "selective_scan_cuda", "pcmamba.ops.gpu")):
            monkeypatch.delitem(sys.modules, module)
    monkeypatch.syspath_prepend(tmp_path)
    backends._found.clear()
    yield
    backends._found.clear()


@pytest.mark.parametrize("backend", ["triton", "mamba-ssm"])
def test_a_broken_library_matters_only_when_asked_for(broken_libraries, backend):
    with ops.use_backend("reference"):
        expected = run("selective_scan")
    torch.testing.assert_close(run("selective_scan"), expected, rtol=1e-4, atol=1e-4)
    message = rf"--backend {backend} cannot run \(undefined symbol\)"
    with pytest.raises(PcmError, match=message), ops.use_backend(backend):
        pass


def test_without_triton_a_gpu_runs_the_definitions_with_one_notice(broken_libraries, monkeypatch):
    notices = []
    monkeypatch.setattr(backends.log, "warning", notices.append)
    assert [backends.backend_for(CUDA, ("triton",)) for _ in range(2)] == ["reference"] * 2
    assert len(notices) == 1 and "undefined symbol" in notices[0]


@pytest.mark.parametrize(
    ("capability", "fault"), [(None, "no NVIDIA GPU"), ((7, 5), "T4 is below compute capability 8")]
)
def test_triton_needs_a_recent_card(monkeypatch, capability, fault):
    gpu = pytest.importorskip("pcmamba.ops.gpu")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "T4")
    with pytest.raises(RuntimeError, match=fault):
        gpu._require_a_working_card()


@pytest.mark.parametrize("name", ["cuda", "cuda:9"])
def test_a_missing_device_is_refused(name):
    if torch.cuda.device_count() > (torch.device(name).index or 0):
        pytest.skip(f"this machine has {name}")
    with pytest.raises(UsageError, match=f"--device {name}: not on this machine, which has cpu"):
        choose_device(name)


class Calls(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), settings=None):
        if function.namespace == "pcmamba":
            self.seen.append((function, arguments))
        return function(*arguments, **(settings or {}))


@every_operation
def test_registration(name, monkeypatch):
    monkeypatch.setattr("pcmamba.ops.operation.is_traced", lambda tensor: True)
    with Calls() as calls:
        calls.seen = []
        run(name)
    assert calls.seen[0][0].name() == f"pcmamba::{name}"
    torch.library.opcheck(*calls.seen[0], test_utils=["test_autograd_registration"])
    for function, arguments in calls.seen:
        plain = [given.detach() if torch.is_tensor(given) else given for given in arguments]
        torch.library.opcheck(function, plain, test_utils=["test_schema", "test_faketensor"])


@every_operation
def test_torch_compile_traces_it_whole(name):
    compiled = torch.compile(getattr(ops, name), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(output_and_gradients(compiled, arguments_for(name)), run(name))


def test_choosing_the_gpu_back_end_does_not_break_the_graph(monkeypatch):
    monkeypatch.setattr(backends, "_found", {})

    def negated_by_triton(x):
        return -x if backends.backend_for(CUDA, ("triton",)) == "triton" else x

    compiled = torch.compile(negated_by_triton, backend="aot_eager", fullgraph=True)
    assert compiled(torch.ones(1)) == -1


@pytest.fixture
def threads():
    if numba.config.NUMBA_NUM_THREADS < 2:
        pytest.skip("numba has one thread here")
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@every_operation
def test_results_do_not_depend_on_the_thread_count(threads, name):
    results = []
    for count in 1, 2:
        threads(count)
        results.append(run(name, batch=4, n=2048, channels=24))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:This (process|DataLoader)")
@pytest.mark.parametrize("method", torch.multiprocessing.get_all_start_methods()[:2])
def test_kernels_run_in_a_data_loader_worker(threads, method):
    threads(2)
    clouds = torch.randn(1, 4, 2048, 3)
    expected = ops.hilbert_keys(clouds[0])  # starts the threads that a fork loses
    settings = {"num_workers": 1, "multiprocessing_context": method, "timeout": 300}
    (keys,) = DataLoader(clouds, batch_size=None, collate_fn=ops.hilbert_keys, **settings)
    assert torch.equal(keys, expected)


def test_fused_layers_and_muon_do_not_depend_on_the_thread_count(threads, monkeypatch):
    monkeypatch.setattr("pcmamba.ops.products.has_faster_products", lambda: True)
    monkeypatch.setattr("pcmamba.ops.muon.has_faster_products", lambda: True)
    points, x = torch.randn(6, 400, 3), torch.randn(6, 400, 32, requires_grad=True)
    matrices = [torch.randn(shape) / 4 for shape in ((32, 35), (32, 16), (16, 3), (16, 16))]
    conv, wide, place, mix = (matrix.requires_grad_() for matrix in matrices)
    block, probes = MambaBlock(32, 1, 4), torch.randn(2, 2400, 35)
    leaves, results = [x, *matrices, *block.parameters()], []
    for count in 1, 2:
        threads(count)
        graph = neighbourhood(points, points, 9)
        y = ops.edge_conv(x, x, *graph, conv, [torch.nn.BatchNorm1d(32)] * 2)
        narrow, norms = ops.linear(y, wide.T.contiguous()), [torch.nn.BatchNorm1d(16)] * 2
        y = block(ops.vector_attention(y, narrow, narrow, *graph, (wide, wide, place, mix), norms))
        patches = ops.gather(y, graph[0]).flatten(0, 1)
        means = ops.patch_attention(patches, graph[1].flatten(0, 1), probes)[0]
        outputs = ops.linear_max(patches, conv[:, :32]), means
        gradients = torch.autograd.grad(outputs, leaves, [each.detach() for each in outputs])
        weights = [matrix.detach().clone() for matrix in matrices[:2]]
        weights[0].grad, weights[1].grad = (each.contiguous() for each in gradients[1:3])
        muon_update(weights, [torch.zeros_like(each) for each in weights], 0.1, 0.1, torch.float32)
        results.append([*outputs, *gradients, *weights])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_mamba_ssm_without_its_scan_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "mamba_ssm.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "selective_scan_cuda", None)
    with pytest.raises(PcmError, match="MAMBA_KEEP_CUDA_BUILD=TRUE"), ops.use_backend("mamba-ssm"):
        pass
