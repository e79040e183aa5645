"""Compiles a kernel on first use, caches it on disk and launches it on torch's threads."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import numba
import torch
from numba.core import event
from torch import Tensor

from pcmamba.progress import log

# OpenMP is torch's pool too. A second pool would compete with its spinning threads.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_REWRITES = "comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"
_PRANGE_ONLY: Any = {"prange": True} | dict.fromkeys(_REWRITES, False)
_THREADED_FROM = 1 << 14  # elements; below it, waking a thread costs more than it saves
_IMPORTING_PROCESS = os.getpid()
_launching = threading.Lock()  # numba's fallback pool is not re-entrant

_INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
inlined: Callable[[Callable], Callable] = numba.njit(**_INLINE_OPTIONS)


class Kernel:
    """Decorates a function with one `prange` loop, whose turns must write to separate places.

    It is called with tensors or arrays, and sees arrays whose last axis is contiguous.
    """

    def __init__(self, function: Callable) -> None:
        self.function: Any = function
        self.compiled: dict[tuple, Callable] = {}

    def __call__(self, *arguments: Any) -> None:
        values = [_as_array(value) if isinstance(value, Tensor) else value for value in arguments]
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        threaded = (
            threads > 1
            and os.getpid() == _IMPORTING_PROCESS  # OpenMP does not survive a fork
            and sum(getattr(value, "size", 0) for value in values) >= _THREADED_FROM
        )
        key = (threaded, *(getattr(value, "dtype", None) for value in values))
        if key not in self.compiled:
            self.compiled[key] = self._compile(values, threaded)
        if threaded:
            with _launching:
                numba.set_num_threads(threads)
                self.compiled[key](*values)
        else:
            self.compiled[key](*values)

    def _compile(self, values: list[Any], threaded: bool) -> Callable:
        copy = FunctionType(self.function.__code__, self.function.__globals__)
        # numba names its cache files after the function, whatever the options.
        copy.__qualname__ = f"{self.function.__name__}_{'threaded' if threaded else 'serial'}"
        dispatcher = numba.njit(parallel=_PRANGE_ONLY if threaded else False, **_OPTIONS)(copy)
        with suppress(RuntimeError):  # no folder is writable: compile in every process
            dispatcher.enable_caching()
        kinds = [numba.typeof(value) for value in values]
        any_strides = [k.copy(layout="A") if isinstance(k, numba.types.Array) else k for k in kinds]
        with event.install_listener("numba:compile", _Announcer()):
            return dispatcher.compile(tuple(any_strides))


def _as_array(tensor: Tensor) -> Any:
    tensor = tensor.detach()
    if tensor.stride(-1) != 1 and tensor.shape[-1] > 1:
        tensor = tensor.contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        _announce()

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    log.info("Compiling kernels for this processor. Later runs reuse them.")
