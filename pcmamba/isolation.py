"""Keeps a command's work apart from the program that calls it, in both directions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# torch has one random generator for the whole process, so seeded work takes turns.
_TURN = threading.RLock()


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """torch as a fresh process has it. Afterwards the caller's state is as it was."""
    accelerators = [] if device.type == "cpu" else [device]
    with (
        _TURN,
        torch.random.fork_rng(accelerators, device_type=device.type),
        torch.inference_mode(False),
        torch.enable_grad(),
        # Autocast keeps its copies of the weights until the outermost block, this one, ends.
        torch.autocast(device.type, enabled=False, cache_enabled=False),
    ):
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


def seed_torch(seed: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, this leaves the devices alone that `isolated` did not save."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def mixed_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
