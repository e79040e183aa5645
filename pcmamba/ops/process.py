"""Settings of the whole process that training wants. Each is put back for the host program."""

import atexit
import ctypes
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

import torch

from pcmamba.ops.spinning import gnu_threads_yielding, llvm_threads_yielding

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's parameters
_MADV_HUGEPAGE = 14
_MEGABYTE = 1 << 20


class _Shared:
    """A context that the first thread to come enters, and the last to go leaves."""

    def __init__(self, context: Callable[[], AbstractContextManager]) -> None:
        self.context, self.entered = context, ExitStack()
        self.lock, self.users = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.entered.enter_context(self.context())
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.entered.close()


@cache
def _glibc() -> ctypes.CDLL | None:
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        return ctypes.CDLL(None)
    return None


@_Shared
@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Have glibc keep freed tensors' pages; faulting them in anew takes a quarter of a step."""
    glibc = _glibc()
    variables = "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_"
    tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if glibc is None or tuned or any(name in os.environ for name in variables):
        yield
        return
    glibc.mallopt(_MMAP_MAX, 0)
    glibc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # The settings cannot be read. glibc reaches these by itself once large blocks are freed.
        glibc.mallopt(_MMAP_MAX, 65536)
        glibc.mallopt(_MMAP_THRESHOLD, 32 * _MEGABYTE)
        glibc.mallopt(_TRIM_THRESHOLD, 64 * _MEGABYTE)
        glibc.malloc_trim(0)


@cache
def reuse_freed_memory() -> None:
    """The same for good, in a process that is ours."""
    until_exit = ExitStack()
    until_exit.enter_context(reusing_freed_memory())
    atexit.register(until_exit.close)


_gnu_threads_yielding = _Shared(gnu_threads_yielding)


def _ask_for_huge_pages() -> None:
    """For the heap's next half gigabyte. Many systems give them only on request; they save 5 %."""
    if (glibc := _glibc()) is None:
        return
    size, page = 512 * _MEGABYTE, 2 * _MEGABYTE
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", glibc))
    if block := allocate(size):
        first_page = ctypes.c_void_p(block + -block % page)
        glibc.madvise(first_page, ctypes.c_size_t(size - page), _MADV_HUGEPAGE)
        glibc.free(ctypes.c_void_p(block))


@contextmanager
def training_process() -> Iterator[None]:
    """Around a training run, or anything else that makes many steps."""
    with reusing_freed_memory(), _gnu_threads_yielding(), llvm_threads_yielding():
        _ask_for_huge_pages()
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """For work too small to share: it spares compiling the kernels' threaded versions."""
    with _narrowing:
        # A new thread starts with the count that was set last, which may be another block's 1.
        threads = _counts[0] if _counts else torch.get_num_threads()
        _counts.append(threads)
        torch.get_num_threads()  # this thread's first call would undo the next line
        torch.set_num_threads(1)
    outer, _depth.count = _depth.count, _depth.count + 1
    try:
        yield
    finally:
        _depth.count = outer
        with _narrowing:
            _counts.pop()
            if not outer:
                torch.set_num_threads(threads)


class _Depth(threading.local):
    count = 0


_narrowing, _depth = threading.Lock(), _Depth()
_counts: list[int] = []  # for each open `one_thread` block, the count before the first of them
