"""Which device to run on, and in what precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from pcmamba.errors import UsageError


def choose_device(name: str | None = None) -> torch.device:
    """The named device, checked, or else the best one present."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name is None:
        return accelerator or torch.device("cpu")
    count = torch.accelerator.device_count() if accelerator else 0
    present = ["cpu", *(f"{accelerator}:{index}" for index in range(count))]
    if name not in present and f"{name}:0" not in present:
        raise UsageError(f"--device {name}: not on this machine, which has {', '.join(present)}.")
    device = torch.device(name)
    if device.index is not None:
        torch.accelerator.set_device_index(device.index)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 products run in hardware. Emulated, they are slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep freed tensors' pages; faulting them in anew takes a quarter of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)


@contextmanager
def one_thread() -> Iterator[None]:
    """For work too small to share: it spares compiling the kernels' threaded versions."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
