"""The scan's backward kernel.

It takes the chunks last to first. From a chunk's checkpoint it walks forward, leaving the state
at every other step as a mark, and then back, recomputing two states at a time in registers.
"""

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
from pcmamba.ops.gpu.tiles import LOG2_E, load, sigmoid, silu_slope

STRIDE = constexpr(2)  # steps from one mark to the next; with four, registers spill


@triton.jit
def gradients(
    dt: tensor, dt_stride: tensor, A: tensor, bias: tensor,
    length: tensor, channels: tensor, states: tensor, segments: tensor, span: tensor,
    x: tensor, x_stride: tensor, B: tensor, B_stride: tensor, C: tensor, C_stride: tensor,
    D: tensor, gate: tensor, gate_stride: tensor, grad: tensor, grad_stride: tensor,
    summaries: tensor, checkpoints: tensor, marks: tensor,
    grad_x: tensor, grad_dt: tensor, grad_gate: tensor, per_segment: tensor, per_tile: tensor,
    batch: tensor, CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr,
) -> None:  # fmt: skip
    cloud, segment, tile, channel = own_segment(channels, segments, CHANNELS)
    state = tl.arange(0, STATES)
    is_channel, is_state = channel < channels, state < states
    cell = channel[:, None] * states + state[None, :]
    is_cell = is_channel[:, None] & is_state[None, :]
    cells = states * channels
    rates = load(A + cell, is_cell) * LOG2_E
    shift, skip = load(bias + channel, is_channel), load(D + channel, is_channel)
    grad_h = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    if summaries is not None:
        last = summaries + ((cloud + 1) * segments - 1) * 2 * cells + cell
        grad_h = across_segments(last, segments - 1 - segment, -2 * cells, cells, is_cell)
    grad_A = tl.full((CHANNELS, STATES), 0.0, tl.float32)
    grad_skip = tl.full((CHANNELS,), 0.0, tl.float32)
    grad_shift = tl.full((CHANNELS,), 0.0, tl.float32)

    checkpoints += cloud * ((length + CHUNK - 1) // CHUNK) * cells
    marks += tl.program_id(0).to(tl.int64) * (CHUNK // STRIDE * CHANNELS * STATES)
    mark = tl.arange(0, CHANNELS)[:, None] * STATES + state[None, :]
    sums_B = per_tile + tile.to(tl.int64) * 2 * batch * length * states
    sums_C = per_tile + (tile.to(tl.int64) * 2 + 1) * batch * length * states
    chunks = (tl.minimum(span, length - segment * span) + CHUNK - 1) // CHUNK
    for done in range(chunks):
        first = segment * span + (chunks - 1 - done) * CHUNK
        end = tl.minimum(first + CHUNK, length)
        h = load(checkpoints + tl.cast(first // CHUNK, tl.int64) * cells + cell, is_cell)
        tl.debug_barrier()  # another thread may still be reading the marks
        for start in range(first, end, STEPS):
            row, left = cloud * length + start, length - start
            raw = load_steps(dt + row * dt_stride + channel, dt_stride, is_channel, left)
            u = load_steps(x + row * x_stride + channel, x_stride, is_channel, left)
            Bs = load_steps(B + row * B_stride + state, B_stride, is_state, left)
            for t in tl.static_range(STEPS):
                if t // STRIDE * STRIDE == t:
                    tl.store(marks + (start - first + t) // STRIDE * (CHANNELS * STATES) + mark, h)
                h = advance(h, rates, step_sizes(raw[t] + shift, t < left), u[t], Bs[t])
        tl.debug_barrier()

        turns = (end - first + STRIDE - 1) // STRIDE
        for back in range(turns):
            start = first + (turns - 1 - back) * STRIDE
            row, left = cloud * length + start, length - start
            raw = load_steps(dt + row * dt_stride + channel, dt_stride, is_channel, left, STRIDE)
            u = load_steps(x + row * x_stride + channel, x_stride, is_channel, left, STRIDE)
            grad_out = load_steps(
                grad + row * grad_stride + channel, grad_stride, is_channel, left, STRIDE
            )
            Bs = load_steps(B + row * B_stride + state, B_stride, is_state, left, STRIDE)
            Cs = load_steps(C + row * C_stride + state, C_stride, is_state, left, STRIDE)
            if gate is not None:
                z = load_steps(
                    gate + row * gate_stride + channel, gate_stride, is_channel, left, STRIDE
                )
            hs = (tl.load(marks + (turns - 1 - back) * (CHANNELS * STATES) + mark),)
            steps, grad_ys = (), ()
            for t in tl.static_range(STRIDE):
                step, grad_y = step_sizes(raw[t] + shift, t < left), grad_out[t]
                h_t = advance(hs[t], rates, step, u[t], Bs[t])
                if gate is not None:
                    y, opening = tl.sum(h_t * Cs[t][None, :], 1) + skip * u[t], sigmoid(z[t])
                    grad_z = grad_y * y * silu_slope(z[t], opening)
                    wide, is_wide = (row + t) * channels + channel, exists(is_channel, t, left)
                    tl.store(grad_gate + wide, grad_z, is_wide)
                    grad_y *= z[t] * opening
                narrow, is_narrow = (row + t) * states + state, exists(is_state, t, left)
                tl.store(sums_C + narrow, tl.sum(h_t * grad_y[:, None], 0), is_narrow)
                hs += (h_t,)  # type: ignore[assignment]
                steps += (step,)  # type: ignore[assignment]
                grad_ys += (grad_y,)  # type: ignore[assignment]

            for t in tl.static_range(STRIDE - 1, -1, -1):
                wide, is_wide = (row + t) * channels + channel, exists(is_channel, t, left)
                narrow, is_narrow = (row + t) * states + state, exists(is_state, t, left)
                step, grad_y = steps[t], grad_ys[t]
                grad_h += grad_y[:, None] * Cs[t][None, :]
                tl.store(sums_B + narrow, tl.sum(grad_h * (step * u[t])[:, None], 0), is_narrow)
                grad_push = tl.sum(grad_h * Bs[t][None, :], 1)
                # The idle abs makes the compiler work out the decays again: kept, they would spill.
                grad_h *= tl.exp2(tl.abs(step)[:, None] * rates)
                grad_log = grad_h * hs[t]  # of the decay's logarithm
                grad_A += grad_log * step[:, None]
                grad_step = tl.sum(grad_log * rates, 1) * (1 / LOG2_E) + grad_push * u[t]
                grad_raw = tl.where(is_wide, grad_step * sigmoid(raw[t] + shift), 0.0)
                tl.store(grad_x + wide, grad_push * step + grad_y * skip, is_wide)
                tl.store(grad_dt + wide, grad_raw, is_wide)
                grad_skip += grad_y * u[t]
                grad_shift += grad_raw

    per_segment += (cloud * segments + segment) * (cells + 2 * channels)
    tl.store(per_segment + cell, grad_A, is_cell)
    tl.store(per_segment + cells + channel, grad_skip, is_channel)
    tl.store(per_segment + cells + channels + channel, grad_shift, is_channel)
