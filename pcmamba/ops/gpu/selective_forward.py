"""The scan's forward kernel, and the summary of a segment in either direction."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.steps import (
    STEPS,
    across_segments,
    cells_of,
    decay,
    outer,
    own_planes,
    own_rows,
    own_segment,
    read_steps,
    stage,
    step_sizes,
    write_step,
)
from pcmamba.ops.gpu.tiles import LOG2_E, load, sigmoid


@triton.jit
def outputs(
    dt: tensor, dt_stride: tensor, A: tensor, bias: tensor, stages: tensor,
    length: tensor, channels: tensor, states: tensor, segments: tensor, span: tensor,
    x: tensor, x_stride: tensor, B: tensor, B_stride: tensor, C: tensor, C_stride: tensor,
    D: tensor, gate: tensor, gate_stride: tensor,
    summaries: tensor, y: tensor, checkpoints: tensor,
    CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> None:  # fmt: skip
    """Also keeps the state with which each chunk begins, as (channels, states)."""
    cloud, segment, _, channel = own_segment(channels, segments, CHANNELS)
    at_step, at_push, at_y, at_B, at_C = own_planes(stages, CHUNK, CHANNELS, STATES)
    state = tl.arange(0, STATES)
    is_channel, is_state = channel < channels, state < states
    cell = channel[:, None] * states + state[None, :]
    is_cell = is_channel[:, None] & is_state[None, :]
    cells = states * channels
    rates = load(A + cell, is_cell) * LOG2_E
    shift, skip = load(bias + channel, is_channel), load(D + channel, is_channel)
    h = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    if summaries is not None:
        earliest = summaries + cloud * segments * 2 * cells + cell
        h = across_segments(earliest, segment, 2 * cells, cells, is_cell)

    checkpoints += cloud * ((length + CHUNK - 1) // CHUNK) * cells
    for first in range(segment * span, tl.minimum((segment + 1) * span, length), CHUNK):
        tl.store(checkpoints + tl.cast(first // CHUNK, tl.int64) * cells + cell, h, is_cell)
        row, is_row = own_rows(cloud, first, length, CHUNK)
        is_wide, is_narrow = is_row & is_channel, is_row & is_state
        step = step_sizes(load(dt + row * dt_stride + channel, is_wide) + shift, is_wide)
        u = load(x + row * x_stride + channel, is_wide)
        stage(at_step, step)
        stage(at_push, step * u)
        stage(at_B, load(B + row * B_stride + state, is_narrow))
        stage(at_C, load(C + row * C_stride + state, is_narrow))
        tl.debug_barrier()

        for start in range(0, tl.minimum(CHUNK, length - first), STEPS):
            steps = read_steps(at_step, start, CHANNELS)
            pushes = read_steps(at_push, start, CHANNELS)
            Bs, Cs = read_steps(at_B, start, STATES), read_steps(at_C, start, STATES)
            for t in tl.static_range(STEPS):
                h = decay(steps[t], rates) * h + outer(pushes[t], Bs[t])
                write_step(at_y, start + t, tl.sum(h * Cs[t][None, :], 1))
        tl.debug_barrier()

        out = load(cells_of(at_y, CHUNK, CHANNELS), is_wide) + skip * u
        if gate is not None:
            z = load(gate + row * gate_stride + channel, is_wide)
            out *= z * sigmoid(z)
        tl.store(y + row * channels + channel, out, is_wide)


@triton.jit
def summarise(
    dt: tensor, dt_stride: tensor, A: tensor, bias: tensor, stages: tensor,
    length: tensor, channels: tensor, states: tensor, segments: tensor, span: tensor,
    x: tensor, x_stride: tensor, B: tensor, B_stride: tensor, gate: tensor, gate_stride: tensor,
    summaries: tensor, BACKWARD: constexpr,
    CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> None:  # fmt: skip
    """A segment's whole decay, and the state in which it ends if it begins at zero.

    BACKWARD does the same for the state's gradient: x is then y's gradient, and B is C.
    """
    cloud, segment, _, channel = own_segment(channels, segments, CHANNELS)
    at_step, at_push, _at_y, at_B, _at_C = own_planes(stages, CHUNK, CHANNELS, STATES)
    state = tl.arange(0, STATES)
    is_channel, is_state = channel < channels, state < states
    cell = channel[:, None] * states + state[None, :]
    is_cell = is_channel[:, None] & is_state[None, :]
    rates, shift = load(A + cell, is_cell) * LOG2_E, load(bias + channel, is_channel)
    h = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    elapsed = tl.full((CHANNELS,), 0.0, tl.float32)

    chunks = (tl.minimum(span, length - segment * span) + CHUNK - 1) // CHUNK
    for done in range(chunks):
        first = segment * span + (chunks - 1 - done if BACKWARD else done) * CHUNK
        row, is_row = own_rows(cloud, first, length, CHUNK)
        is_wide = is_row & is_channel
        step = step_sizes(load(dt + row * dt_stride + channel, is_wide) + shift, is_wide)
        push = load(x + row * x_stride + channel, is_wide)
        if not BACKWARD:
            push *= step
        elif gate is not None:
            z = load(gate + row * gate_stride + channel, is_wide)
            push *= z * sigmoid(z)
        elapsed += tl.sum(step, 0)
        stage(at_step, step)
        stage(at_push, push)
        stage(at_B, load(B + row * B_stride + state, is_row & is_state))
        tl.debug_barrier()

        turns = (tl.minimum(CHUNK, length - first) + STEPS - 1) // STEPS
        for turn in range(turns):
            start = (turns - 1 - turn if BACKWARD else turn) * STEPS
            steps = read_steps(at_step, start, CHANNELS)
            pushes, Bs = read_steps(at_push, start, CHANNELS), read_steps(at_B, start, STATES)
            if BACKWARD:
                for t in tl.static_range(STEPS - 1, -1, -1):
                    h = decay(steps[t], rates) * (h + outer(pushes[t], Bs[t]))
            else:
                for t in tl.static_range(STEPS):
                    h = decay(steps[t], rates) * h + outer(pushes[t], Bs[t])
        tl.debug_barrier()

    summary = summaries + (cloud * segments + segment) * 2 * states * channels + cell
    tl.store(summary, decay(elapsed, rates), is_cell)
    tl.store(summary + states * channels, h, is_cell)
