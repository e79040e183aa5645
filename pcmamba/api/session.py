"""What surrounds the work of every call: its device, its back end and its own torch state."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pcmamba import distributed, ops
from pcmamba.errors import memory_advice
from pcmamba.isolation import isolated


@contextmanager
def session(device: str | None, backend: str | None, less_memory: str) -> Iterator[torch.device]:
    """`less_memory` tells the user how to make the work fit, should it not."""
    with (
        ops.use_backend(backend),
        distributed.joined(device) as own_device,
        isolated(own_device),
        memory_advice(less_memory),
    ):
        yield own_device
