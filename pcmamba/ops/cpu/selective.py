"""The selective scan: 16 channels to a vector, walking time a chunk at a time.

Within a chunk each state index runs through time on its own, so its state stays in registers
and the chunk's steps stay in the first-level cache.
"""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import (
    LOG2_E,
    ceil_div,
    exp2,
    power_of_two,
    scratch,
    sigmoid,
    signed,
    silu_slope,
    softplus,
    split_exponent,
)
from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import WIDTH, Lanes, fma, item, load, prefetch, splat, store, totals
from pcmamba.ops.selective import CHUNK

Array = Tensor | ndarray
BLOCK = 192  # channels to a task
STEP, PUSH, Y, GRAD_Y, GRAD_PUSH, GRAD_STEP, DECAY, DECAYED, GATE_SLOPE = range(
    9
)  # rows of scratch


def selective_scan(*given: Tensor) -> None:
    *arguments, y, checkpoints = given
    scan(*_operands(*arguments), y, checkpoints)


def selective_scan_backward(grad: Tensor, *given: Tensor) -> None:
    checkpoints, grad_x, grad_dt, grad_A, grad_B, grad_C, grad_D, grad_bias, *grad_gate = given[8:]
    grad_BC = torch.empty(*grad_B.shape[:2], 2 * grad_B.shape[2], dtype=torch.float32)
    gradients = grad_x, grad_dt, grad_gate[0] if grad_gate else None, grad_BC.numpy()
    sums = torch.from_numpy(scan_backward(_operands(*given[:8]), checkpoints, grad, *gradients))
    values = sums[:-2].T, *sums[-2:], *grad_BC.chunk(2, 2)
    for gradient, value in zip((grad_A, grad_D, grad_bias, grad_B, grad_C), values):
        gradient.copy_(value)


def scan_backward(
    operands: tuple,
    checkpoints: Array,
    grad: Array,
    grad_x: Array,
    grad_dt: Array,
    grad_gate: Array | None,
    grad_BC: ndarray,
) -> ndarray:
    """Fills the gradients of the sequences. Returns those of Aᵀ, D and dt_bias, row after row."""
    states, channels = operands[2].shape
    # Each task sums into a slot of its own, so the result does not depend on the thread count.
    per_cloud = np.zeros((len(grad), states + 2, channels), np.float32)
    blocks = -(-channels // BLOCK)
    per_block = grad_BC[None] if blocks == 1 else np.empty((blocks, *grad_BC.shape), np.float32)
    gradients = grad_x, grad_dt, grad_x if grad_gate is None else grad_gate, per_cloud, per_block
    _backward(*operands, checkpoints, grad, *gradients)
    if blocks > 1:
        grad_BC[:] = per_block.sum(0)
    return per_cloud.sum(0)


def _operands(*arguments: Tensor) -> tuple[Tensor | bool, ...]:
    x, dt, A, B, C, D, bias, gate = arguments
    small = (value.float() for value in (A.T, B, C, D, bias))
    return x, dt, *small, x if gate is None else gate, gate is not None


@inlined
def _first_decays(work: ndarray, rate: Lanes) -> tuple:
    return exp2(load(work, (STEP, 0)) * rate), split_exponent(load(work, (STEP, 1)) * rate)


@inlined
def _next_decay(upcoming: tuple, exponent: Lanes) -> tuple:
    """Three steps' decays are in the making at once, which hides the polynomial's latency."""
    return upcoming[0], (power_of_two(upcoming[1]), split_exponent(exponent))


@Kernel
def scan(
    x: ndarray,
    dt: ndarray,
    A: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    bias: ndarray,
    gate: ndarray,
    gated: bool,
    y: ndarray,
    checkpoints: ndarray,
) -> None:
    batch, length, channels = x.shape
    blocks, chunks = ceil_div(channels, BLOCK), ceil_div(length, CHUNK)
    for task in prange(batch * blocks):
        b, first = signed(task) // blocks, signed(task) % blocks * BLOCK
        work = scratch(3, CHUNK + 2)
        for chunk in range(chunks):
            start = chunk * CHUNK
            steps = min(CHUNK, length - start)
            for c in range(first, min(first + BLOCK, channels), WIDTH):
                for t in range(steps):
                    u = load(x, (b, start + t, c))
                    step = softplus(load(dt, (b, start + t, c)) + load(bias, (c,)))
                    store(work, (STEP, t), step)
                    store(work, (PUSH, t), step * u)
                    store(work, (Y, t), load(D, (c,)) * u)
                    # Steps lie too far apart in memory for the hardware to foresee them.
                    prefetch(gate, (b, start + t, c))
                    prefetch(y, (b, start + t, c))
                    prefetch(x, (b, start + t, c + WIDTH))
                    prefetch(dt, (b, start + t, c + WIDTH))
                for n in range(len(A)):
                    rate = load(A, (n, c)) * LOG2_E
                    h = load(checkpoints, (b, chunk - 1, n, c)) if chunk else splat(0.0)
                    upcoming = _first_decays(work, rate)
                    for t in range(steps):
                        decay, upcoming = _next_decay(upcoming, load(work, (STEP, t + 2)) * rate)
                        h = fma(decay, h, load(work, (PUSH, t)) * item(B, (b, start + t, n)))
                        store(work, (Y, t), fma(h, item(C, (b, start + t, n)), load(work, (Y, t))))
                    store(checkpoints, (b, chunk, n, c), h)
                for t in range(steps):
                    out = load(work, (Y, t))
                    if gated:
                        z = load(gate, (b, start + t, c))
                        out *= z * sigmoid(z)
                    store(y, (b, start + t, c), out)


@Kernel
def _backward(
    x: ndarray,
    dt: ndarray,
    A: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    bias: ndarray,
    gate: ndarray,
    gated: bool,
    checkpoints: ndarray,
    grad: ndarray,
    grad_x: ndarray,
    grad_dt: ndarray,
    grad_gate: ndarray,
    per_cloud: ndarray,
    per_block: ndarray,
) -> None:
    batch, length, channels = x.shape
    states, blocks = len(A), ceil_div(channels, BLOCK)
    for task in prange(batch * blocks):
        b, block = signed(task) // blocks, signed(task) % blocks
        first = block * BLOCK
        work = scratch(9, CHUNK + 2)
        carried = scratch(BLOCK // WIDTH, states)  # the state's gradient, from the chunk after
        sums = scratch(CHUNK, ceil_div(2 * states, WIDTH) * WIDTH + 1)  # for B's states, then C's
        for chunk in range(ceil_div(length, CHUNK) - 1, -1, -1):
            start = chunk * CHUNK
            steps = min(CHUNK, length - start)
            for c in range(first, min(first + BLOCK, channels), WIDTH):
                tile, skip = (c - first) // WIDTH, load(D, (c,))
                for t in range(steps):
                    at = (b, start + t, c)
                    u, grad_y = load(x, at), load(grad, at)
                    step = softplus(load(dt, at) + load(bias, (c,)))
                    if gated:
                        z = load(gate, at)
                        share = sigmoid(z)
                        store(work, (GATE_SLOPE, t), grad_y * silu_slope(z, share))
                        grad_y *= z * share
                    store(work, (STEP, t), step)
                    store(work, (PUSH, t), step * u)
                    store(work, (Y, t), skip * u)
                    store(work, (GRAD_Y, t), grad_y)
                    store(work, (GRAD_PUSH, t), splat(0.0))
                    store(work, (GRAD_STEP, t), splat(0.0))
                    beside = (b, start + t, c + WIDTH)
                    prefetch(x, beside)
                    prefetch(dt, beside)
                    prefetch(gate, beside)
                    prefetch(grad, beside)
                    prefetch(grad_x, at)
                    prefetch(grad_dt, at)
                    prefetch(grad_gate, at)

                for n in range(states):
                    a = load(A, (n, c))
                    rate = a * LOG2_E
                    h = load(checkpoints, (b, chunk - 1, n, c)) if chunk else splat(0.0)
                    upcoming = _first_decays(work, rate)
                    for t in range(steps):  # recompute the states
                        decay, upcoming = _next_decay(upcoming, load(work, (STEP, t + 2)) * rate)
                        store(work, (DECAY, t), decay)
                        store(work, (DECAYED, t), decay * h)
                        h = fma(decay, h, load(work, (PUSH, t)) * item(B, (b, start + t, n)))
                        if gated:
                            C_t = item(C, (b, start + t, n))
                            store(work, (Y, t), fma(h, C_t, load(work, (Y, t))))
                        of_C = t, states + n
                        store(sums, of_C, fma(h, load(work, (GRAD_Y, t)), load(sums, of_C)))
                    grad_h, grad_a, decay = load(carried, (tile, n)), splat(0.0), splat(1.0)
                    for t in range(steps - 1, -1, -1):
                        B_t, C_t = item(B, (b, start + t, n)), item(C, (b, start + t, n))
                        grad_h = fma(grad_h, decay, load(work, (GRAD_Y, t)) * C_t)
                        push, decay = load(work, (PUSH, t)), load(work, (DECAY, t))
                        store(sums, (t, n), fma(grad_h, push, load(sums, (t, n))))
                        store(work, (GRAD_PUSH, t), fma(grad_h, B_t, load(work, (GRAD_PUSH, t))))
                        grad_log = grad_h * load(work, (DECAYED, t))  # of the decay's logarithm
                        store(work, (GRAD_STEP, t), fma(grad_log, a, load(work, (GRAD_STEP, t))))
                        grad_a = fma(grad_log, load(work, (STEP, t)), grad_a)
                    store(carried, (tile, n), grad_h * decay)
                    store(per_cloud, (b, n, c), load(per_cloud, (b, n, c)) + grad_a)

                grad_skip = load(per_cloud, (b, states, c))
                grad_bias = load(per_cloud, (b, states + 1, c))
                for t in range(steps):
                    at = (b, start + t, c)
                    u, grad_y = load(x, at), load(work, (GRAD_Y, t))
                    grad_push = load(work, (GRAD_PUSH, t))
                    store(grad_x, at, fma(grad_push, load(work, (STEP, t)), grad_y * skip))
                    grad_step = fma(grad_push, u, load(work, (GRAD_STEP, t)))
                    grad_raw = grad_step * sigmoid(load(dt, at) + load(bias, (c,)))
                    store(grad_dt, at, grad_raw)
                    grad_skip = fma(grad_y, u, grad_skip)
                    grad_bias += grad_raw
                    if gated:
                        store(grad_gate, at, load(work, (GATE_SLOPE, t)) * load(work, (Y, t)))
                store(per_cloud, (b, states, c), grad_skip)
                store(per_cloud, (b, states + 1, c), grad_bias)

            for t in range(steps):
                for n in range(0, 2 * states, WIDTH):
                    store(per_block, (block, b, start + t, n), totals(sums, (t, n)))
                for n in range(2 * states):
                    store(sums, (t, n), splat(0.0))
