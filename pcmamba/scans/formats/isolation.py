"""Run native decoders in a second process, where a crash or a hang is one file's error.

The process is started at the first need and serves all later files. It ends when its input is
closed, and so with the program that started it. This contains accidents; it is no sandbox.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import first_line

# What a decoder may use: a fixed part, and a part for each byte that it is given.
SECONDS, SECONDS_PER_BYTE = 30.0, 5e-6
MEMORY, MEMORY_PER_BYTE = 4 * 2**30, 500

_lock = threading.Lock()
_workers: dict[int, subprocess.Popen[bytes]] = {}  # by owner: a fork must not share its parent's


class DecoderError(Exception):
    """`read_scan` words this as it does any library's error."""


def isolated[R](function: Callable[..., R], *arguments: Any, size: int) -> R:
    """`function(*arguments)`, for an input of `size` bytes. All three must pickle."""
    seconds = SECONDS + SECONDS_PER_BYTE * size
    request = (function, arguments, seconds, MEMORY + MEMORY_PER_BYTE * size)
    with _lock:
        requests, replies = _pipes()
        start = time.monotonic()
        try:
            pickle.dump(request, requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            result, error = pickle.load(replies)
        except EOFError, OSError, pickle.UnpicklingError:
            _stop()
            if time.monotonic() - start >= seconds:
                raise DecoderError(f"its decoder was stopped after {seconds:.0f} s") from None
            raise DecoderError("its decoder crashed") from None
        except BaseException:  # after Ctrl-C, the next reply would be this file's
            _stop()
            raise
    if error:
        raise error
    return result


def _pipes() -> tuple[IO[bytes], IO[bytes]]:
    worker = _workers.get(os.getpid())
    if worker is None or worker.poll() is not None:
        _stop()
        search_path = os.pathsep.join(map(str, sys.path))
        worker = _workers[os.getpid()] = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
        )
    return cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        with suppress(OSError), worker:  # closes the pipes, and waits
            worker.kill()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        pickle.dump(_answer(*pickle.load(requests)), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _answer(
    function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float, memory: int
) -> tuple[Any, Exception | None]:
    _limit_memory(memory)
    # This timer needs no interpreter lock, so it also ends a library that never returns.
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return function(*arguments), None
    except PcmError as error:
        return None, error
    except ImportError as error:
        return None, PcmError(f"its library does not load ({first_line(error)}). Reinstall that.")
    except MemoryError:
        return None, DecoderError("its decoder ran out of memory")
    except BaseException as error:  # a panic in Rust is no `Exception`
        return None, DecoderError(first_line(error))
    finally:
        faulthandler.cancel_dump_traceback_later()


def _limit_memory(memory: int) -> None:
    if sys.platform == "linux":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if hard == resource.RLIM_INFINITY or memory < hard:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, hard))
