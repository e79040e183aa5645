"""Several processes, from `--devices` or torchrun. In a lone one, these functions are no-ops."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from pcmamba import progress
from pcmamba.ops.devices import choose_device


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def is_writer() -> bool:
    """Only the first process writes files and results."""
    return int(os.environ.get("RANK", 0)) == 0


@contextmanager
def joined(device_name: str | None, rendezvous: str = "env://") -> Iterator[torch.device]:
    """Join the other processes, if any were started, and yield this one's device."""
    device = choose_device(device_name)
    if "LOCAL_RANK" not in os.environ or world_size() > 1:
        yield device
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        rendezvous,
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    if not is_writer():
        progress.log.setLevel(logging.ERROR)
        progress.show_with(None)
    try:
        yield device
    finally:
        dist.destroy_process_group()


def all_gather[T](value: T) -> list[T]:
    """Each process's value, in rank order."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def broadcast_buffers(network: torch.nn.Module) -> None:
    """Give every process the batch-norm statistics that the writer will save."""
    for buffer in network.buffers() if world_size() > 1 else ():
        dist.broadcast(buffer, 0)


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()
