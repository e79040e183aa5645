"""Keeps idle OpenMP threads from spinning on cores that others need.

Between two parallel loops a thread spins, to start the next one quickly. With more work than
cores, it spins on the very core that its team mate waits for, and training slows many times over.
The environment's settings are read once, when torch is imported, so they are of no use to us. A
user who has set one keeps it.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch

CROWDED = 0.1  # our threads wait this many seconds a second for a core
CALM_SECONDS = 1.0  # without that, before they spin again
_THREADS = Path("/proc/self/task")


@contextmanager
def gnu_threads_yielding() -> Iterator[None]:
    """On Linux: threads spin while the machine has room, and sleep while it has none."""
    openmp = _gnu_openmp() if _is_ours_to_set("GOMP_SPINCOUNT") else None
    if openmp is None:
        yield
        return
    interval = max(0.1, torch.get_num_threads() / 200)
    with _in_a_thread(lambda ended: _watch(openmp, interval, ended)):
        yield


@contextmanager
def llvm_threads_yielding() -> Iterator[None]:
    """On macOS and Windows, whose OpenMP has a call for it: the caller's threads always sleep."""
    openmp = _llvm_openmp() if _is_ours_to_set("KMP_BLOCKTIME") else None
    if openmp is None:
        yield
        return
    before = openmp.kmp_get_blocktime()
    openmp.kmp_set_blocktime(0)
    try:
        yield
    finally:
        openmp.kmp_set_blocktime(before)


def _is_ours_to_set(variable: str) -> bool:
    is_set = "OMP_WAIT_POLICY" in os.environ or variable in os.environ
    return torch.get_num_threads() > 1 and not is_set


def _watch(openmp: ctypes.CDLL, interval: float, ended: threading.Event) -> None:
    with ExitStack() as sleeping:
        is_sleeping, crowded_at = False, -CALM_SECONDS
        then, waited_then = time.monotonic(), _seconds_waited()
        while not ended.wait(interval):
            now, waited = time.monotonic(), _seconds_waited()
            if not waited or waited - waited_then > CROWDED * (now - then):
                crowded_at = now
            then, waited_then = now, waited
            if now - crowded_at >= CALM_SECONDS:
                sleeping.close()
                is_sleeping = False
            elif not is_sleeping:
                sleeping.enter_context(_in_a_thread(lambda end: _keep_spare_team(openmp, end)))
                is_sleeping = True


def _keep_spare_team(openmp: ctypes.CDLL, ended: threading.Event) -> None:
    """GNU OpenMP hardly spins while it has more threads than there are cores, even idle ones."""
    no_work = openmp.omp_get_thread_num
    openmp.GOMP_parallel(no_work, None, (os.cpu_count() or 1) + 1, 0)
    ended.wait()  # the team ends with this thread


def _seconds_waited() -> float:
    """For a core, by our other threads. 0 where the kernel does not say: that counts as crowded."""
    nanoseconds = 0
    for thread in _THREADS.iterdir() if _THREADS.is_dir() else ():
        if thread.name == str(threading.get_native_id()):
            continue  # one more thread than there are cores always waits
        with suppress(OSError):  # the thread has just ended
            nanoseconds += int((thread / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9


@contextmanager
def _in_a_thread(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """`work` is given an event, which is set when the block ends."""
    ended = threading.Event()
    thread = threading.Thread(target=work, args=(ended,), name="pcmamba-openmp", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _gnu_openmp() -> ctypes.CDLL | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    return None


def _llvm_openmp() -> ctypes.CDLL | None:
    """The copy that torch ships, and has loaded."""
    for name in "libomp.dylib", "libiomp5.dylib", "libiomp5md.dll":
        if (library := Path(torch.__file__).parent / "lib" / name).is_file():
            return ctypes.CDLL(str(library))
    return None
