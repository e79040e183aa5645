"""Compiles a kernel on first use, caches it on disk and launches it on torch's threads."""

import os
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from numba.core import event
from numpy import ndarray
from torch import Tensor

from pcmamba.progress import log

# OpenMP is torch's pool too. A second pool would compete with its spinning threads.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_REWRITES = "comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"
_PRANGE_ONLY: Any = {"prange": True} | dict.fromkeys(_REWRITES, False)
_THREADED_FROM = 1 << 16  # elements; below it, waking a thread costs more than it saves
_SHARED_FILES = "blocks", "functions", "lanes", "moments", "tiles"
_NO_TENSORS = ndarray, int, float  # quicker to test for than a tensor
_IMPORTING_PROCESS = os.getpid()
_launching = threading.Lock()  # numba's fallback pool is not re-entrant

_INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
inlined: Callable[[Callable], Callable] = numba.njit(**_INLINE_OPTIONS)


class Kernel:
    """Decorates a function whose `prange` loop, if any, has turns that write to separate places.

    It is called with tensors or arrays, and sees arrays whose last axis is contiguous.
    """

    def __init__(self, function: Callable) -> None:
        self.function: Any = function
        self.divisible = "prange" in function.__code__.co_names
        self.compiled: dict[tuple, Callable] = {}

    def __call__(self, *arguments: Any, size: int = 0) -> Any:
        """`size` counts the elements that it works on without being given their arrays."""
        values, kinds = [], []
        for value in arguments:
            if not isinstance(value, _NO_TENSORS) and isinstance(value, Tensor):
                value = as_array(value)
            if isinstance(value, ndarray):
                kinds.append(value.dtype)
                size += value.size
            values.append(value)
        threads = _threads() if self.divisible and size >= _THREADED_FROM else 1
        key = (threads > 1, *kinds)
        compiled = self.compiled.get(key)
        if compiled is None:
            compiled = self.compiled[key] = self._compile(values, threads > 1)
        if threads == 1:
            return compiled(*values)
        with _launching:
            before = numba.get_num_threads()  # the host program may use numba too
            if before == threads:
                return compiled(*values)
            numba.set_num_threads(threads)
            try:
                return compiled(*values)
            finally:
                numba.set_num_threads(before)

    def _compile(self, values: list[Any], threaded: bool) -> Callable:
        copy = FunctionType(self.function.__code__, self.function.__globals__)
        # numba names its cache files after the function, whatever the options.
        mode = "threaded" if threaded else "serial"
        copy.__qualname__ = f"{self.function.__name__}_{mode}_{_shared_digest()}"
        dispatcher = numba.njit(parallel=_PRANGE_ONLY if threaded else False, **_OPTIONS)(copy)
        with suppress(RuntimeError):  # no folder is writable: compile in every process
            dispatcher.enable_caching()
        kinds = [numba.typeof(value) for value in values]
        any_strides = [k.copy(layout="A") if isinstance(k, numba.types.Array) else k for k in kinds]
        with event.install_listener("numba:compile", _Announcer()):
            return dispatcher.compile(tuple(any_strides))


def _threads() -> int:
    threads = torch.get_num_threads()
    if threads == 1 or os.getpid() != _IMPORTING_PROCESS:  # OpenMP does not survive a fork
        return 1
    return min(threads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def as_array(tensor: Tensor) -> ndarray:
    """The same memory, unless the last axis has gaps. bfloat16 appears as uint16."""
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    array = (tensor.detach() if torch.is_grad_enabled() else tensor).numpy()
    if array.strides[-1] != array.itemsize and array.shape[-1] > 1:
        return array.copy()
    return array


@cache
def _shared_digest() -> str:
    """numba's cache watches a kernel's own file alone, not those that it inlines code from."""
    sources = (Path(__file__).with_name(f"{name}.py").read_bytes() for name in _SHARED_FILES)
    return f"{zlib.crc32(b''.join(sources)):08x}"


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        _announce()

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    log.info(
        "Compiling kernels for this processor, which can take a minute. Later runs reuse them."
    )
