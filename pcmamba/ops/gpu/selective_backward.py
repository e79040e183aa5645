"""The scan's backward kernel.

It takes the chunks last to first. From a chunk's checkpoint it walks forward, leaving the state
at every fourth step as a mark, and then back, recomputing four states at a time in registers.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.steps import (
    STEPS,
    across_segments,
    decay,
    outer,
    own_planes,
    own_rows,
    own_segment,
    read_steps,
    stage,
    staged,
    step_sizes,
    write_step,
)
from pcmamba.ops.gpu.tiles import LOG2_E, load, sigmoid, silu_slope

ROWS = constexpr(8)  # staged at a time; a whole chunk would not fit beside the states


@triton.jit
def gradients(
    dt: tensor, dt_stride: tensor, A: tensor, bias: tensor, stages: tensor,
    length: tensor, channels: tensor, states: tensor, segments: tensor, span: tensor,
    x: tensor, x_stride: tensor, B: tensor, B_stride: tensor, C: tensor, C_stride: tensor,
    D: tensor, gate: tensor, gate_stride: tensor, grad: tensor, grad_stride: tensor,
    summaries: tensor, checkpoints: tensor, marks: tensor,
    grad_x: tensor, grad_dt: tensor, grad_gate: tensor, per_segment: tensor, per_tile: tensor,
    batch: tensor, CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> None:  # fmt: skip
    cloud, segment, tile, channel = own_segment(channels, segments, CHANNELS)
    at_step, at_push, at_y, at_B, at_C = own_planes(stages, CHUNK, CHANNELS, STATES)
    state = tl.arange(0, STATES)
    is_channel, is_state = channel < channels, state < states
    cell = channel[:, None] * states + state[None, :]
    is_cell = is_channel[:, None] & is_state[None, :]
    cells = states * channels
    rates = load(A + cell, is_cell) * LOG2_E
    grad_h = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    if summaries is not None:
        last = summaries + ((cloud + 1) * segments - 1) * 2 * cells + cell
        grad_h = across_segments(last, segments - 1 - segment, -2 * cells, cells, is_cell)
    grad_A = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    grad_skip = tl.full((CHANNELS,), 0.0, tl.float32)
    grad_shift = tl.full((CHANNELS,), 0.0, tl.float32)

    checkpoints += cloud * ((length + CHUNK - 1) // CHUNK) * cells
    marks += tl.program_id(0).to(tl.int64) * (CHUNK // STEPS * CHANNELS * STATES)
    sums_B = per_tile + tile.to(tl.int64) * 2 * batch * length * states
    sums_C = per_tile + (tile.to(tl.int64) * 2 + 1) * batch * length * states
    chunks = (tl.minimum(span, length - segment * span) + CHUNK - 1) // CHUNK
    for done in range(chunks):
        first = segment * span + (chunks - 1 - done) * CHUNK
        for start in range(0, CHUNK, ROWS):
            row, is_row = own_rows(cloud, first + start, length, ROWS)
            is_wide, is_narrow = is_row & is_channel, is_row & is_state
            raw = load(dt + row * dt_stride + channel, is_wide) + load(bias + channel, is_channel)
            step, u = step_sizes(raw, is_wide), load(x + row * x_stride + channel, is_wide)
            grad_y = load(grad + row * grad_stride + channel, is_wide)
            if gate is not None:
                z = load(gate + row * gate_stride + channel, is_wide)
                grad_y *= z * sigmoid(z)
            grad_skip += tl.sum(grad_y * u, 0)
            stage(at_step + start * CHANNELS, step)
            stage(at_push + start * CHANNELS, step * u)
            stage(at_y + start * CHANNELS, grad_y)
            stage(at_B + start * STATES, load(B + row * B_stride + state, is_narrow))
            stage(at_C + start * STATES, load(C + row * C_stride + state, is_narrow))
        tl.debug_barrier()

        h = load(checkpoints + tl.cast(first // CHUNK, tl.int64) * cells + cell, is_cell)
        turns = (tl.minimum(CHUNK, length - first) + STEPS - 1) // STEPS
        _mark(h, rates, stages, marks, turns, CHUNK, CHANNELS, STATES)
        grad_h, grad_A = _walk_back(
            grad_h, grad_A, rates, stages, marks, turns, CHUNK, CHANNELS, STATES
        )

        for start in range(0, CHUNK, ROWS):
            row, is_row = own_rows(cloud, first + start, length, ROWS)
            is_wide, is_narrow = is_row & is_channel, is_row & is_state
            raw = load(dt + row * dt_stride + channel, is_wide) + load(bias + channel, is_channel)
            u, skip = load(x + row * x_stride + channel, is_wide), load(D + channel, is_channel)
            grad_y = load(grad + row * grad_stride + channel, is_wide)
            wide, narrow = row * channels + channel, row * states + state
            if gate is not None:
                z = load(gate + row * gate_stride + channel, is_wide)
                y, opening = staged(at_y, start, ROWS, CHANNELS) + skip * u, sigmoid(z)
                tl.store(grad_gate + wide, grad_y * y * silu_slope(z, opening), is_wide)
                grad_y *= z * opening
            grad_push = staged(at_push, start, ROWS, CHANNELS)
            grad_step = staged(at_step, start, ROWS, CHANNELS) * (1 / LOG2_E) + grad_push * u
            grad_raw = tl.where(is_wide, grad_step * sigmoid(raw), 0.0)
            grad_shift += tl.sum(grad_raw, 0)
            tl.store(grad_dt + wide, grad_raw, is_wide)
            tl.store(grad_x + wide, grad_push * step_sizes(raw, is_wide) + grad_y * skip, is_wide)
            tl.store(sums_B + narrow, staged(at_B, start, ROWS, STATES), is_narrow)
            tl.store(sums_C + narrow, staged(at_C, start, ROWS, STATES), is_narrow)
        tl.debug_barrier()

    per_segment += (cloud * segments + segment) * (cells + 2 * channels)
    tl.store(per_segment + cell, grad_A, is_cell)
    tl.store(per_segment + cells + channel, grad_skip, is_channel)
    tl.store(per_segment + cells + channels + channel, grad_shift, is_channel)


@triton.jit
def _mark(
    h: tensor, rates: tensor, stages: tensor, marks: tensor, turns: tensor,
    CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> None:  # fmt: skip
    at_step, at_push, _at_y, at_B, _at_C = own_planes(stages, CHUNK, CHANNELS, STATES)
    stage(marks, h)
    for turn in range(1, turns):
        start = (turn - 1) * STEPS
        steps, pushes = read_steps(at_step, start, CHANNELS), read_steps(at_push, start, CHANNELS)
        Bs = read_steps(at_B, start, STATES)
        for t in tl.static_range(STEPS):
            h = decay(steps[t], rates) * h + outer(pushes[t], Bs[t])
        stage(marks + turn * (CHANNELS * STATES), h)
    tl.debug_barrier()


@triton.jit
def _walk_back(
    grad_h: tensor, grad_A: tensor, rates: tensor, stages: tensor, marks: tensor, turns: tensor,
    CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> tuple:  # fmt: skip
    """Leaves in each plane the gradient of what it held, and y in place of y's gradient."""
    at_step, at_push, at_y, at_B, at_C = own_planes(stages, CHUNK, CHANNELS, STATES)
    for back in range(turns):
        turn = turns - 1 - back
        start = turn * STEPS
        steps, pushes = read_steps(at_step, start, CHANNELS), read_steps(at_push, start, CHANNELS)
        grad_ys = read_steps(at_y, start, CHANNELS)
        Bs, Cs = read_steps(at_B, start, STATES), read_steps(at_C, start, STATES)
        hs, decays = (staged(marks, turn * CHANNELS, CHANNELS, STATES),), ()
        tl.debug_barrier()
        for t in tl.static_range(STEPS):
            decays += (decay(steps[t], rates),)  # type: ignore[assignment]
            hs += (decays[t] * hs[t] + outer(pushes[t], Bs[t]),)  # type: ignore[assignment]
            write_step(at_y, start + t, tl.sum(hs[t + 1] * Cs[t][None, :], 1))
            write_step(at_C, start + t, tl.sum(hs[t + 1] * grad_ys[t][:, None], 0))
        for t in tl.static_range(STEPS - 1, -1, -1):
            grad_h += outer(grad_ys[t], Cs[t])
            write_step(at_B, start + t, tl.sum(grad_h * pushes[t][:, None], 0))
            write_step(at_push, start + t, tl.sum(grad_h * Bs[t][None, :], 1))
            grad_h *= decays[t]
            grad_log = grad_h * hs[t]  # of the decay's logarithm
            grad_A += grad_log * steps[t][:, None]
            write_step(at_step, start + t, tl.sum(grad_log * rates, 1))
    tl.debug_barrier()
    return grad_h, grad_A
