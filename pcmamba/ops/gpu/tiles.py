"""What the kernels share: launching, and tiles of (rows, channels) held in float32."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.errors import UsageError

INTERPRETED = triton.knobs.runtime.interpret
LOG2_E = constexpr(1.4426950408889634)


def launch(kernel: Any, programs: int, *arguments: Any, **settings: Any) -> None:
    """Run on the device of the first tensor. Grids have one axis, as the others end at 65,535."""
    first = arguments[0]
    if not (first.is_cuda or INTERPRETED):
        raise UsageError(
            f"--backend triton runs on a GPU, not on {first.device}. Add --device cuda."
        )
    if programs:
        settings.setdefault("enable_fp_fusion", True)  # not the default in every Triton
        with torch.cuda.device_of(first):
            kernel[(programs,)](*arguments, **settings)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def as_rows(values: Tensor) -> tuple[Tensor, int]:
    """(..., channels) -> (rows, channels) and its row stride. A slice of channels is not copied."""
    rows = values.flatten(0, -2)
    if rows.stride(1) != 1:
        rows = rows.contiguous()
    return rows, rows.stride(0)


def tiling(rows: int, channels: int, elements: int = 1024) -> tuple[int, dict[str, int]]:
    """The number of tiles that cover (rows, channels), and their shape, for `own_tile`."""
    width = 64 if channels % 64 == 0 else 32
    height = elements // width
    return ceil_div(rows, height) * ceil_div(channels, width), {"ROWS": height, "CHANNELS": width}


@triton.jit
def own_tile(channels: tensor, ROWS: constexpr, CHANNELS: constexpr) -> tuple:
    """This program's block of rows, its 64-bit rows (ROWS, 1) and its channels (1, CHANNELS)."""
    across = (channels + CHANNELS - 1) // CHANNELS
    block = (tl.program_id(0) // across).to(tl.int64)
    channel = tl.program_id(0) % across * CHANNELS + tl.arange(0, CHANNELS)
    return block, block * ROWS + tl.arange(0, ROWS)[:, None], channel[None, :]


@triton.jit
def load(pointers: tensor, mask: tensor) -> tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def sigmoid(x: tensor) -> tensor:
    return 1 / (1 + tl.exp2(x * -LOG2_E))


@triton.jit
def silu_slope(x: tensor, sigmoid_x: tensor) -> tensor:
    return sigmoid_x * (1 + x * (1 - sigmoid_x))
