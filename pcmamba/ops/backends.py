"""Which implementation of the operations runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import torch

from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.progress import log

# Each back end, with the module whose import shows that it can run and how to get it.
REQUIREMENTS = {
    "reference": ("torch", ""),
    "numba": ("pcmamba.ops.cpu", "Reinstall numba."),
    "triton": ("pcmamba.ops.gpu", "It needs torch's CUDA build, an NVIDIA GPU and a C compiler."),
    "mamba-ssm": (
        "selective_scan_cuda",  # recent releases leave this extension out, unless they are told
        "Install it with: MAMBA_KEEP_CUDA_BUILD=TRUE pip install --no-build-isolation "
        '".[mamba-ssm]"',
    ),
    "torch-cluster": (
        "torch_cluster",
        'Install it with: pip install --no-build-isolation ".[torch-cluster]"',
    ),
}


class _Choice(threading.local):
    name: str | None = None


_chosen = _Choice()
_found: dict[str, str] = {}  # the default on CUDA, once it has been tried


@contextmanager
def use_backend(name: str | None) -> Iterator[None]:
    """Run the operations inside the block, in this thread, on one back end; None changes nothing.

    An operation that a peer library (mamba-ssm, torch-cluster) lacks keeps its default.
    """
    if name is not None:
        if name not in REQUIREMENTS:
            raise unknown("back end", name, REQUIREMENTS)
        if fault := _fault(name):
            raise PcmError(f"--backend {name} cannot run ({fault}). {REQUIREMENTS[name][1]}")
    previous = _chosen.name
    _chosen.name = name or previous
    try:
        yield
    finally:
        _chosen.name = previous


def backend_for(device: torch.device, offered: tuple[str, ...]) -> str:
    """The back end for an operation that has the `offered` ones besides its definition."""
    chosen = _chosen.name
    if chosen == "numba" and device.type not in ("cpu", "meta"):
        raise UsageError(f"--backend numba runs on the CPU, not on {device}. Add --device cpu.")
    if chosen in offered:
        return chosen
    if chosen in ("reference", "numba", "triton"):
        return "reference"
    default = default_backend(device)
    return default if default in offered else "reference"


def cpu_uses_numba() -> bool:
    """For operations that no other back end has."""
    return _chosen.name not in ("reference", "triton")


def default_backend(device: torch.device) -> str:
    if device.type != "cuda":  # `meta` tensors take a GPU's path, and no kernel runs
        return {"cpu": "numba", "meta": "triton"}.get(device.type, "reference")
    if torch.compiler.is_compiling():
        # The trial below would break the graph, and the compiler itself needs Triton.
        return _found.get("cuda", "triton")
    if "cuda" not in _found:
        fault = _fault("triton")
        if fault:
            log.warning(
                f"Triton cannot run here ({fault}), so the slower plain-torch operations do."
            )
        _found["cuda"] = "reference" if fault else "triton"
    return _found["cuda"]


def _fault(name: str) -> str | None:
    try:
        import_module(REQUIREMENTS[name][0])
    except Exception as error:  # a broken extension can raise anything
        return str(error).partition("\n")[0] or type(error).__name__
    return None
