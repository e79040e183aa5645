"""Which implementation of the operations runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import torch

from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.progress import log

# Each back end, with the module whose import shows that it can run and how to get it.
REQUIREMENTS = {
    "reference": ("torch", ""),
    "numba": ("pcmamba.ops.cpu", "Reinstall numba."),
    "triton": ("pcmamba.ops.gpu", "It needs torch's CUDA build, an NVIDIA GPU and a C compiler."),
    "mamba-ssm": ("mamba_ssm", 'Install it with: pip install --no-build-isolation ".[mamba-ssm]"'),
    "torch-cluster": (
        "torch_cluster",
        'Install it with: pip install --no-build-isolation ".[torch-cluster]"',
    ),
}
_chosen: str | None = None


@contextmanager
def use_backend(name: str | None) -> Iterator[None]:
    """Run the operations inside the block on one back end; None changes nothing.

    An operation that a peer library (mamba-ssm, torch-cluster) lacks keeps its default.
    """
    global _chosen
    if name is not None:
        if name not in REQUIREMENTS:
            raise unknown("back end", name, REQUIREMENTS)
        if fault := _fault(name):
            raise PcmError(f"--backend {name} cannot run ({fault}). {REQUIREMENTS[name][1]}")
    previous, _chosen = _chosen, name or _chosen
    try:
        yield
    finally:
        _chosen = previous


def backend_for(device: torch.device, offered: tuple[str, ...]) -> str:
    """The back end for an operation that has the `offered` ones besides its definition."""
    if _chosen == "numba" and device.type != "cpu":
        raise UsageError(f"--backend numba runs on the CPU, not on {device}. Add --device cpu.")
    if _chosen in offered:
        return _chosen
    if _chosen in ("reference", "numba", "triton"):
        return "reference"
    default = default_backend(device)
    return default if default in offered else "reference"


def default_backend(device: torch.device) -> str:
    if device.type == "cuda":
        return _cuda_backend()
    return "numba" if device.type == "cpu" else "reference"


# `torch.compiler.assume_constant_result`, without its import of the compiler: traced, the
# import and the notice below would break the graph.
default_backend._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _cuda_backend() -> str:
    if fault := _fault("triton"):
        log.warning(f"Triton cannot run here ({fault}), so the slower plain-torch operations do.")
        return "reference"
    return "triton"


def _fault(name: str) -> str | None:
    try:
        import_module(REQUIREMENTS[name][0])
    except Exception as error:  # a broken extension can raise anything
        return str(error).partition("\n")[0] or type(error).__name__
    return None
