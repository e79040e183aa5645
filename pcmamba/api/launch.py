"""`devices=N`: the same call in a process for each device.

The processes run this module, so the caller's own script is never imported again.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pcmamba import distributed
from pcmamba.errors import PcmError, UsageError
from pcmamba.ops.devices import choose_device
from pcmamba.progress import log
from pcmamba.registry import packed_plugins, unpack_plugins

POLL_SECONDS = 0.05
GRACE_SECONDS = 2  # for the other processes to stop by themselves


def on_devices[T](devices: int, work: Callable[..., T], **arguments: Any) -> T:
    """`work(**arguments)`, shared among `devices` processes. One argument is `device`."""
    if devices < 1:
        raise UsageError(f"--devices must be at least 1, not {devices}.")
    if devices == 1 or "LOCAL_RANK" in os.environ:  # the user's torchrun has started them
        return work(**arguments)
    if choose_device(arguments["device"]).type == "cuda" and devices > torch.cuda.device_count():
        raise UsageError(f"--devices {devices}: this machine has {torch.cuda.device_count()}.")

    with TemporaryDirectory() as name:  # which only this user can read or write
        folder = Path(name)
        call = work, arguments, log.getEffectiveLevel(), packed_plugins()
        (folder / "call").write_bytes(pickle.dumps(call))
        statuses = _run_processes(folder, devices)
        outcomes = [pickle.loads(file.read_bytes()) for file in sorted(folder.glob("outcome-*"))]
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    if any(statuses):
        raise PcmError(f"--devices {devices}: the processes ended with the statuses {statuses}.")
    return outcomes[0]


def _run_processes(folder: Path, count: int) -> list[int]:
    """Until all have ended, or one has failed."""
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
    shared = threads | os.environ | {"WORLD_SIZE": str(count)}
    command = [sys.executable, "-m", __name__, str(folder)]
    with ExitStack() as stack:
        processes = []
        for rank in map(str, range(count)):
            environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
            process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE)
            processes.append(stack.enter_context(process))  # leaving closes its input
        try:
            while None in (statuses := [each.poll() for each in processes]) and not any(statuses):
                time.sleep(POLL_SECONDS)
        finally:
            with suppress(subprocess.TimeoutExpired):
                for process in processes:
                    process.wait(GRACE_SECONDS)
    return [process.wait() for process in processes]


def _end_with_the_caller() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the caller closes the pipe, or dies
    os._exit(1)


def _serve(folder: Path) -> int:
    from pcmamba.report import console

    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    work, arguments, level, plugins = pickle.loads((folder / "call").read_bytes())
    if level <= logging.INFO:
        console.show_notices_and_progress()
    file = folder / f"outcome-{os.environ['RANK']}"
    try:
        with distributed.joined(arguments["device"], (folder / "rendezvous").as_uri()) as device:
            try:
                unpack_plugins(plugins)
                outcome = work(**arguments | {"device": str(device)})
            except (PcmError, OSError, KeyboardInterrupt) as error:
                outcome = error
            file.write_bytes(pickle.dumps(outcome))
            return isinstance(outcome, BaseException)
    except RuntimeError:
        # A process that stops breaks the others' connections, which is no news.
        if not any(folder.glob("outcome-*")):
            raise
        return 1


if __name__ == "__main__":
    sys.exit(_serve(Path(sys.argv[1])))
