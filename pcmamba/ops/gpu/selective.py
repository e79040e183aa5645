"""The selective scan: one warp walks a tile of channels through time, its states in registers.

With too few tiles to fill a card, time is cut into segments as well. A first kernel then
summarises each segment, and each program chains the summaries that lead up to its own.
Every sum has a fixed order, so two runs agree to the bit.
"""

import torch
from torch import Tensor

from pcmamba.ops.gpu import selective_backward, selective_forward
from pcmamba.ops.gpu.tiles import as_rows, ceil_div, launch, power_of_two
from pcmamba.ops.selective import CHUNK

PROGRAMS = 1024  # about what an H100 holds at once; fixed, so that sums do not depend on the card
PER_WARP = 512  # states: 16 to a thread


def selective_scan(*given: Tensor) -> None:
    x, dt, A, B, C, D, bias, gate, y, checkpoints = given
    plan = _Plan(x, dt, A, bias)
    x_rows, (B_rows, C_rows) = as_rows(x), _packed(B, C)
    summaries = plan.summarise(x_rows, B_rows, None, backward=False)
    operands = *x_rows, *B_rows, *C_rows, D.contiguous(), *_optional(gate)
    plan.launch(selective_forward.outputs, *operands, summaries, y, checkpoints, CHUNK=CHUNK)


def selective_scan_backward(grad: Tensor, *given: Tensor) -> None:
    x, dt, A, B, C, D, bias, gate, checkpoints = given[:9]
    grad_x, grad_dt, grad_A, grad_B, grad_C, grad_D, grad_bias, *grad_gate = given[9:]
    plan = _Plan(x, dt, A, bias)
    grad_rows, (B_rows, C_rows) = as_rows(grad), _packed(B, C)
    summaries = plan.summarise(grad_rows, C_rows, gate, backward=True)
    marks = plan.floats(
        plan.programs, CHUNK // selective_backward.STRIDE.value, plan.width * plan.height
    )
    per_segment = plan.floats(len(x) * plan.segments, A.shape[1] + 2, len(A))  # A, D, bias
    per_tile = plan.floats(plan.tiles, 2, *B.shape)  # B, C
    operands = *as_rows(x), *B_rows, *C_rows, D.contiguous(), *_optional(gate), *grad_rows
    grads = grad_x, grad_dt, grad_gate[0] if grad_gate else None, per_segment, per_tile
    kept = summaries, checkpoints, marks
    plan.launch(selective_backward.gradients, *operands, *kept, *grads, len(x), CHUNK=CHUNK)
    over_time = per_segment.sum(0)
    sums = over_time[:-2].view(A.shape), *over_time[-2:], *per_tile.sum(0)
    for gradient, value in zip((grad_A, grad_D, grad_bias, grad_B, grad_C), sums):
        gradient.copy_(value)


def _packed(B: Tensor, C: Tensor) -> list[tuple[Tensor, int]]:
    """Aligned and in float32, so that a thread reads its four states in one instruction."""
    return [as_rows(half) for half in torch.stack((B, C)).float()]


def _optional(values: Tensor | None) -> tuple[Tensor | None, int]:
    return (None, 0) if values is None else as_rows(values)


class _Plan:
    """How the work is cut up, and the arguments with which every scan kernel begins."""

    def __init__(self, x: Tensor, dt: Tensor, A: Tensor, bias: Tensor) -> None:
        self.batch, length, channels = x.shape
        self.A, self.height = A, power_of_two(A.shape[1])
        self.width = min(32, max(4, PER_WARP // self.height))
        self.tiles = ceil_div(channels, self.width)
        wanted = max(1, PROGRAMS // max(1, self.batch * self.tiles))
        span = max(1, ceil_div(length, wanted * CHUNK)) * CHUNK  # steps to a segment
        self.segments = ceil_div(length, span)
        self.programs = self.batch * self.segments * self.tiles
        sizes = length, *A.shape, self.segments, span
        self.leading = *as_rows(dt), A.contiguous(), bias.contiguous(), *sizes

    def floats(self, *shape: int) -> Tensor:
        return self.A.new_empty(shape, dtype=torch.float32)

    def launch(self, kernel: object, *arguments: object, **settings: int) -> None:
        warps = ceil_div(self.width * self.height, PER_WARP)
        settings |= {"CHANNELS": self.width, "STATES": self.height, "num_warps": warps}
        launch(kernel, self.programs, *self.leading, *arguments, **settings)

    def summarise(
        self, per_channel: tuple, per_state: tuple, gate: Tensor | None, backward: bool
    ) -> Tensor | None:
        if self.segments <= 1:
            return None
        summaries = self.floats(self.batch, self.segments, 2, *self.A.shape)
        operands = *per_channel, *per_state, *_optional(gate)
        self.launch(selective_forward.summarise, *operands, summaries, BACKWARD=backward)
        return summaries
