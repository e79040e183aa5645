"""What the scan's kernels share. Each turn of their loops loads a few steps, then takes them.

Loading first keeps several reads in flight. A step past the end has size 0, which leaves the
state as it is.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import LOG2_E, load

STEPS = constexpr(4)


@triton.jit
def own_segment(channels: tensor, segments: tensor, CHANNELS: constexpr) -> tuple:
    """This program's cloud (64-bit), segment of time, tile, and the tile's channels."""
    tiles = (channels + CHANNELS - 1) // CHANNELS
    tile, task = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    cloud = (task // segments).to(tl.int64)
    return cloud, task % segments, tile, tile * CHANNELS + tl.arange(0, CHANNELS)


@triton.jit
def exists(mask: tensor, t: constexpr, left: tensor) -> tensor:
    """`mask & (t < left)`, which Triton's interpreter mistypes when `left` is a scalar."""
    return tl.where(mask, left, 0) > t


@triton.jit
def load_steps(
    first: tensor, stride: tensor, mask: tensor, left: tensor, COUNT: constexpr = STEPS
) -> tuple:
    """A vector for each of the next COUNT rows, of which `left` exist."""
    steps = ()
    for t in tl.static_range(COUNT):
        steps += (tl.load(first, exists(mask, t, left), 0.0).to(tl.float32),)  # type: ignore[assignment]
        first += stride
    return steps


@triton.jit
def step_sizes(raw: tensor, mask: tensor) -> tensor:
    """Softplus, by the series log(1 + e) = 2 atanh(e / (2 + e)), which stays exact for small e."""
    e = tl.exp2(tl.abs(raw) * -LOG2_E)
    s = e / (2 + e)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return tl.where(mask, tl.maximum(raw, 0.0) + s * series, 0.0)


@triton.jit
def advance(h: tensor, rates: tensor, step: tensor, u: tensor, B_t: tensor) -> tensor:
    """One step of the states (channels, states). `rates` is A log2(e)."""
    return tl.exp2(step[:, None] * rates) * h + (step * u)[:, None] * B_t[None, :]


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
