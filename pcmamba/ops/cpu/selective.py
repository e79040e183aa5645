"""The selective scan: 16 channels to a vector, walking time a chunk at a time.

Within a chunk each state index runs through time on its own, so its state stays in registers
and the chunk's steps stay in the first-level cache.
"""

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
from pcmamba.ops.cpu.lanes import WIDTH, Lanes, fma, item, load, prefetch, splat, store, total
from pcmamba.ops.selective import CHUNK

BLOCK = 128  # channels to a task
STEP, PUSH, Y, GRAD_Y, GRAD_PUSH, GRAD_STEP, DECAY, PREVIOUS = range(8)  # rows of scratch


def selective_scan(*given: Tensor) -> None:
    *arguments, y, checkpoints = given
    _forward(*_operands(*arguments), y, checkpoints)


def selective_scan_backward(grad: Tensor, *given: Tensor) -> None:
    x, _, A, B, *_ = arguments = given[:8]
    checkpoints, grad_x, grad_dt, grad_A, grad_B, grad_C, grad_D, grad_bias, *grad_gate = given[8:]
    # Each task sums into a slot of its own, so the result does not depend on the thread count.
    per_cloud = torch.zeros(len(x), A.shape[1] + 2, len(A))  # A's rows, D, dt_bias
    per_block = torch.empty(-(-len(A) // BLOCK), 2, *B.shape)  # B, C
    grads = grad_x, grad_dt, grad_gate[0] if grad_gate else grad_x, per_cloud, per_block
    _backward(*_operands(*arguments), checkpoints, grad, *grads)
    over_clouds = per_cloud.sum(0)
    sums = over_clouds[:-2].T, *over_clouds[-2:], *per_block.sum(0)
    for gradient, value in zip((grad_A, grad_D, grad_bias, grad_B, grad_C), sums):
        gradient.copy_(value)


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
def _forward(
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
        work = scratch(8, CHUNK + 2)
        carried = scratch(BLOCK // WIDTH, states)  # the state's gradient, from the chunk after
        sums_B, sums_C = scratch(states, CHUNK), scratch(states, CHUNK)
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
                        grad_y *= z * sigmoid(z)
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
                        store(work, (PREVIOUS, t), h)
                        h = fma(decay, h, load(work, (PUSH, t)) * item(B, (b, start + t, n)))
                        store(work, (Y, t), fma(h, item(C, (b, start + t, n)), load(work, (Y, t))))
                        store(sums_C, (n, t), fma(h, load(work, (GRAD_Y, t)), load(sums_C, (n, t))))
                    grad_h, grad_a = load(carried, (tile, n)), splat(0.0)
                    for t in range(steps - 1, -1, -1):
                        B_t, C_t = item(B, (b, start + t, n)), item(C, (b, start + t, n))
                        grad_h = fma(load(work, (GRAD_Y, t)), C_t, grad_h)
                        push = load(work, (PUSH, t))
                        store(sums_B, (n, t), fma(grad_h, push, load(sums_B, (n, t))))
                        store(work, (GRAD_PUSH, t), fma(grad_h, B_t, load(work, (GRAD_PUSH, t))))
                        grad_h *= load(work, (DECAY, t))
                        grad_log = grad_h * load(work, (PREVIOUS, t))  # of the decay's logarithm
                        store(work, (GRAD_STEP, t), fma(grad_log, a, load(work, (GRAD_STEP, t))))
                        grad_a = fma(grad_log, load(work, (STEP, t)), grad_a)
                    store(carried, (tile, n), grad_h)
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
                        z = load(gate, at)
                        slope = silu_slope(z, sigmoid(z))
                        store(grad_gate, at, load(grad, at) * load(work, (Y, t)) * slope)
                store(per_cloud, (b, states, c), grad_skip)
                store(per_cloud, (b, states + 1, c), grad_bias)

            for n in range(states):
                for t in range(steps):
                    per_block[block, 0, b, start + t, n] = total(load(sums_B, (n, t)))
                    per_block[block, 1, b, start + t, n] = total(load(sums_C, (n, t)))
                    store(sums_B, (n, t), splat(0.0))
                    store(sums_C, (n, t), splat(0.0))
