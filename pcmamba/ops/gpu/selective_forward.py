"""The scan's forward kernel, and the summary of a segment in either direction."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.steps import (
    STEPS,
    across_segments,
    advance,
    exists,
    load_steps,
    own_segment,
    step_sizes,
)
from pcmamba.ops.gpu.tiles import LOG2_E, load, sigmoid


@triton.jit
def outputs(
    dt: tensor, dt_stride: tensor, A: tensor, bias: tensor,
    length: tensor, channels: tensor, states: tensor, segments: tensor, span: tensor,
    x: tensor, x_stride: tensor, B: tensor, B_stride: tensor, C: tensor, C_stride: tensor,
    D: tensor, gate: tensor, gate_stride: tensor,
    summaries: tensor, y: tensor, checkpoints: tensor,
    CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> None:  # fmt: skip
    """Also keeps the state with which each chunk begins, as (channels, states)."""
    cloud, segment, _, channel = own_segment(channels, segments, CHANNELS)
    state = tl.arange(0, STATES)
    is_channel, is_state = channel < channels, state < states
    cell = channel[:, None] * states + state[None, :]
    is_cell = is_channel[:, None] & is_state[None, :]
    cells = states * channels
    rates = load(A + cell, is_cell) * LOG2_E
    shift, skip = load(bias + channel, is_channel), load(D + channel, is_channel)
    h = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    if summaries is not None:
        first = summaries + cloud * segments * 2 * cells + cell
        h = across_segments(first, segment, 2 * cells, cells, is_cell)

    checkpoints += cloud * ((length + CHUNK - 1) // CHUNK) * cells
    end = tl.minimum((segment + 1) * span, length)
    for start in range(segment * span, end, STEPS):
        row, left = cloud * length + start, length - start
        raw = load_steps(dt + row * dt_stride + channel, dt_stride, is_channel, left)
        u = load_steps(x + row * x_stride + channel, x_stride, is_channel, left)
        Bs = load_steps(B + row * B_stride + state, B_stride, is_state, left)
        Cs = load_steps(C + row * C_stride + state, C_stride, is_state, left)
        if gate is not None:
            z = load_steps(gate + row * gate_stride + channel, gate_stride, is_channel, left)
        if start % CHUNK == 0:
            tl.store(checkpoints + tl.cast(start // CHUNK, tl.int64) * cells + cell, h, is_cell)
        for t in tl.static_range(STEPS):
            h = advance(h, rates, step_sizes(raw[t] + shift, t < left), u[t], Bs[t])
            out = tl.sum(h * Cs[t][None, :], 1) + skip * u[t]
            if gate is not None:
                out *= z[t] * sigmoid(z[t])
            tl.store(y + (row + t) * channels + channel, out, exists(is_channel, t, left))


@triton.jit
def summarise(
    dt: tensor, dt_stride: tensor, A: tensor, bias: tensor,
    length: tensor, channels: tensor, states: tensor, segments: tensor, span: tensor,
    x: tensor, x_stride: tensor, B: tensor, B_stride: tensor, gate: tensor, gate_stride: tensor,
    summaries: tensor, BACKWARD: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> None:  # fmt: skip
    """A segment's whole decay, and the state in which it ends if it begins at zero.

    BACKWARD does the same for the state's gradient: x is then y's gradient, and B is C.
    """
    cloud, segment, _, channel = own_segment(channels, segments, CHANNELS)
    state = tl.arange(0, STATES)
    is_channel, is_state = channel < channels, state < states
    cell = channel[:, None] * states + state[None, :]
    is_cell = is_channel[:, None] & is_state[None, :]
    rates, shift = load(A + cell, is_cell) * LOG2_E, load(bias + channel, is_channel)
    h = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    elapsed = tl.full((CHANNELS,), 0.0, tl.float32)

    turns = (tl.minimum(span, length - segment * span) + STEPS - 1) // STEPS
    for turn in range(turns):
        start = segment * span + (turns - 1 - turn if BACKWARD else turn) * STEPS
        row, left = cloud * length + start, length - start
        raw = load_steps(dt + row * dt_stride + channel, dt_stride, is_channel, left)
        u = load_steps(x + row * x_stride + channel, x_stride, is_channel, left)
        Bs = load_steps(B + row * B_stride + state, B_stride, is_state, left)
        if gate is not None:
            z = load_steps(gate + row * gate_stride + channel, gate_stride, is_channel, left)
        if BACKWARD:
            for t in tl.static_range(STEPS - 1, -1, -1):
                step, grad_y = step_sizes(raw[t] + shift, t < left), u[t]
                if gate is not None:
                    grad_y *= z[t] * sigmoid(z[t])
                h = (h + grad_y[:, None] * Bs[t][None, :]) * tl.exp2(step[:, None] * rates)
                elapsed += step
        else:
            for t in tl.static_range(STEPS):
                step = step_sizes(raw[t] + shift, t < left)
                h = advance(h, rates, step, u[t], Bs[t])
                elapsed += step

    summary = summaries + (cloud * segments + segment) * 2 * states * channels + cell
    tl.store(summary, tl.exp2(elapsed[:, None] * rates), is_cell)
    tl.store(summary + states * channels, h, is_cell)
