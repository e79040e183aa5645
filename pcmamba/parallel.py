"""One ordered map over all usable cores.

`joblib.Parallel` would not do: it runs ahead of a slow consumer without bound, shares its workers
with the host program, and cannot say which item killed one.
"""

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from functools import partial
from itertools import batched
from typing import Any

from pcmamba.errors import PcmError

TRIAL_SECONDS = 0.25  # of work in this process, to learn what an item costs
WORKER_SECONDS = 2.5  # less work than this does not repay starting a worker
BATCH_SECONDS = 0.1  # quick items travel together
LARGEST_BATCH = 64
WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    "VECLIB_MAXIMUM_THREADS": "1",
    # glibc keeps freed pages up to these sizes, which spares faulting them in for every item.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


def ordered_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    total: int,
    if_killed: Callable[[T], R] | None = None,
) -> Generator[R]:
    """Yield `function(item)` for each of about `total` items, in order.

    Short jobs run in this process and long ones move to a worker per core, so the function, the
    items and the results must pickle. Only a few batches are in flight, however many items wait.
    An item that kills even a worker of its own gives `if_killed(item)`, or else a `PcmError`.
    """
    return ordered_map_of_batches(partial(_map_batch, function), items, total, if_killed)


def ordered_map_of_batches[T, R](
    function: Callable[[list[T]], list[R]],
    items: Iterable[T],
    total: int,
    if_killed: Callable[[T], R] | None = None,
    at_once: int = 1,
    least_seconds: float = 0.0,
) -> Generator[R]:
    """The same for a function of up to `at_once` items, which gives a result for each.

    Where an item is known to take `least_seconds`, a long job needs no trial in this process.
    """
    remaining, left, seconds = iter(items), total, least_seconds
    if left * seconds < 2 * WORKER_SECONDS or usable_cores() < 2:
        left, seconds = yield from _trial(function, remaining, total)
    if left <= 0:
        return
    workers = min(usable_cores(), left, int(left * seconds / WORKER_SECONDS))
    if workers == 1:
        for batch in _batches(remaining, at_once):
            yield from function(batch)
    else:
        calls = min(1 + int(BATCH_SECONDS / seconds / at_once), LARGEST_BATCH)
        in_calls = partial(_in_calls, function, at_once)
        yield from _surviving(in_calls, remaining, workers, calls * at_once, if_killed)


def _trial[T, R](
    function: Callable[[list[T]], list[R]], items: Iterator[T], total: int
) -> Generator[R, None, tuple[int, float]]:
    """Work until workers are seen to pay. Returns how many items are left, and what one takes."""
    spent = 0.0
    for timed, item in enumerate(items):
        start = time.perf_counter()
        results = function([item])
        if timed:  # the first call pays for imports and compilation
            spent += time.perf_counter() - start
        yield from results
        left = total - timed - 1
        if spent > TRIAL_SECONDS and min(left, spent / timed * left / WORKER_SECONDS) >= 2:
            return left, spent / timed
    return 0, 0.0


def _batches[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    return map(list, batched(items, size))


def usable_cores() -> int:
    """The cores that affinity, container quotas and LOKY_MAX_CPU_COUNT leave to this process."""
    from joblib import cpu_count

    return cpu_count()


def _surviving[T, R](
    function: Callable[[list[T]], list[R]],
    items: Iterator[T],
    workers: int,
    batch_size: int,
    if_killed: Callable[[T], R] | None,
) -> Iterator[R]:
    """After a worker's death, the items that were in flight get the memory to themselves."""
    batches = _batches(items, batch_size)
    while suspects := (yield from _pooled(function, batches, workers, 2 * workers)):
        singly = ([item] for item in suspects)
        while culprit := (yield from _pooled(function, singly, 1, 0)):
            if if_killed is None:
                raise PcmError(
                    "A worker process was killed, most likely for lack of memory. "
                    "Close other programs, or subsample the largest scans."
                )
            yield if_killed(*culprit)


def _pooled[T, R](
    function: Callable[[list[T]], list[R]], batches: Iterator[list[T]], workers: int, ahead: int
) -> Generator[R, None, list[T]]:
    """Yields results until a worker dies, and returns the items that were then unfinished."""
    # loky starts fresh interpreters, as a fork after OpenMP can hang, and unlike `spawn` it does
    # not run the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    # Where psutil is installed, loky replaces a worker that has grown, as by importing torch.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    pool = ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
    )
    taken: deque[list[T]] = deque()
    pending: deque[Future[list[R]]] = deque()

    def finish_all_but(count: int) -> Iterator[R]:
        while len(pending) > count:
            yield from pending[0].result()
            pending.popleft()
            taken.popleft()

    try:
        with _handling_interrupts(signal.SIG_IGN):
            pool.submit(int)  # starts the workers, which leave Ctrl-C to this process
        for batch in batches:
            taken.append(batch)
            with _deferring_interrupts():  # or a batch could be submitted and not be in `pending`
                pending.append(pool.submit(function, batch))
            yield from finish_all_but(ahead)
        yield from finish_all_but(0)
    except BrokenExecutor:
        pass
    finally:
        # After an error or Ctrl-C. loky fails if it is stopped with a batch not yet handed out.
        while not all(future.running() or future.done() for future in pending):
            time.sleep(0.01)
        pool.shutdown(kill_workers=bool(pending))
    return [item for batch in taken for item in batch]


def _map_batch[T, R](function: Callable[[T], R], batch: list[T]) -> list[R]:
    return [function(item) for item in batch]


def _in_calls[T, R](
    function: Callable[[list[T]], list[R]], at_once: int, batch: list[T]
) -> list[R]:
    return [result for some in _batches(batch, at_once) for result in function(some)]


@contextmanager
def _deferring_interrupts() -> Iterator[None]:
    caught: list[int] = []
    with _handling_interrupts(lambda number, _: caught.append(number)):
        yield
    if caught:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def _handling_interrupts(handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may set a handler
        return
    earlier = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """Leave no worker behind if the command is killed outright."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
