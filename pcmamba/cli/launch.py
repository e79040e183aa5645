"""`--devices N`: start this same command once for each device, under torchrun."""

import logging
import os
import sys

from typer import Exit


def launch(devices: int, device: str | None) -> None:
    """Returns in a process that should do the work; the launching process exits instead."""
    if devices == 1 or "LOCAL_RANK" in os.environ:
        return
    import torch
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    from pcmamba.errors import UsageError
    from pcmamba.ops.devices import choose_device

    if choose_device(device).type != "cpu" and devices > torch.accelerator.device_count():
        raise UsageError(
            f"--devices {devices}: this machine has {torch.accelerator.device_count()}."
        )
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // devices)))
    logging.disable(logging.ERROR)  # a failing process gives its own message
    try:
        run.main(
            [
                *("--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={devices}"),
                *("--module", "pcmamba", "--", *sys.argv[1:]),
            ]
        )
    except ChildFailedError as error:
        raise Exit(max(1, error.get_first_failure()[1].exitcode)) from None
    except SignalException as error:
        raise Exit(128 + error.sigval) from None
    raise Exit
