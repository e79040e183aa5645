"""What the scan's kernels share.

Several threads hold the states of one channel, and each would repeat that channel's softplus, gate
and masks. So those are worked out for a chunk of steps at once, and left on a stage: a few
kilobytes of the program's own, in float32, from which the walk through time reads.
A step past the end has size 0, which leaves the state as it is.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import LOG2_E, load

STEPS = constexpr(4)  # read together, which keeps several loads in flight
WIDE, NARROW = constexpr(3), constexpr(2)  # a stage's planes of (steps, channels), (steps, states)


@triton.jit
def own_segment(channels: tensor, segments: tensor, CHANNELS: constexpr) -> tuple:
    """This program's cloud (64-bit), segment of time, tile, and the tile's channels."""
    tiles = (channels + CHANNELS - 1) // CHANNELS
    tile, task = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    cloud = (task // segments).to(tl.int64)
    return cloud, task % segments, tile, tile * CHANNELS + tl.arange(0, CHANNELS)


@triton.jit
def own_planes(stages: tensor, CHUNK: constexpr, CHANNELS: constexpr, STATES: constexpr) -> tuple:
    """Where each plane of this program's stage begins: three wide ones, then two narrow ones."""
    wide, narrow = CHUNK * CHANNELS, CHUNK * STATES
    first = stages + tl.program_id(0).to(tl.int64) * (WIDE * wide + NARROW * narrow)
    rest = first + WIDE * wide
    return first, first + wide, first + 2 * wide, rest, rest + narrow


@triton.jit
def own_rows(cloud: tensor, first: tensor, length: tensor, ROWS: constexpr) -> tuple:
    """The rows (ROWS, 1) of the steps from `first` on, and which of them exist."""
    time = first + tl.arange(0, ROWS)[:, None]
    return cloud * length + time, time < length


@triton.jit
def cells_of(plane: tensor, ROWS: constexpr, COLUMNS: constexpr) -> tensor:
    return plane + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def stage(plane: tensor, values: tensor) -> None:
    tl.store(cells_of(plane, values.shape[0], values.shape[1]), values)


@triton.jit
def staged(plane: tensor, start: tensor, ROWS: constexpr, COLUMNS: constexpr) -> tensor:
    return tl.load(cells_of(plane + start * COLUMNS, ROWS, COLUMNS))


@triton.jit
def read_steps(plane: tensor, start: tensor, COLUMNS: constexpr) -> tuple:
    """A vector for each of the next STEPS steps."""
    first, steps = plane + start * COLUMNS + tl.arange(0, COLUMNS), ()
    for t in tl.static_range(STEPS):
        steps += (tl.load(first + t * COLUMNS),)  # type: ignore[assignment]
    return steps


@triton.jit
def write_step(plane: tensor, step: tensor, values: tensor) -> None:
    tl.store(plane + step * values.shape[0] + tl.arange(0, values.shape[0]), values)


@triton.jit
def step_sizes(raw: tensor, mask: tensor) -> tensor:
    """Softplus, by the series log(1 + e) = 2 atanh(e / (2 + e)), which stays exact for small e."""
    e = tl.exp2(tl.abs(raw) * -LOG2_E)
    s = e / (2 + e)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return tl.where(mask, tl.maximum(raw, 0.0) + s * series, 0.0)


@triton.jit
def decay(step: tensor, rates: tensor) -> tensor:
    """Of the states (channels, states) in one step. `rates` is A log2(e)."""
    return tl.exp2(step[:, None] * rates)


@triton.jit
def outer(per_channel: tensor, per_state: tensor) -> tensor:
    return per_channel[:, None] * per_state[None, :]


@triton.jit
def across_segments(
    summaries: tensor, count: tensor, stride: tensor, half: tensor, mask: tensor
) -> tensor:
    """Chain `count` summaries, each a decay and, `half` further on, what its segment adds."""
    carried = tl.full(mask.shape, 0.0, tl.float32)
    for _ in range(count):
        carried = load(summaries, mask) * carried + load(summaries + half, mask)
        summaries += stride
    return carried
