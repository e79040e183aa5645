"""The tokeniser of PointMamba and Point-MAE: cut a cloud into patches and encode each."""

import torch
from torch import Tensor

from pcmamba import ops
from pcmamba.models.fusable import Fusable, Linear, untouched
from pcmamba.models.layers import (
    Dense,
    coordinates,
    farthest_point_sample,
    max_over_rows,
    neighbourhood,
    on_joined,
)


def cut_patches(clouds: Tensor, patches: int, size: int) -> tuple[Tensor, Tensor]:
    """Centres (batch, patches, 3), and their points as offsets (batch, patches, size, channels)."""
    points = coordinates(clouds)
    centres = ops.gather(points, farthest_point_sample(points, patches))
    neighbours, offsets = neighbourhood(centres, points, size)
    if clouds is points:
        return centres, offsets
    return centres, torch.cat((offsets, ops.gather(clouds[..., 3:], neighbours)), 3)


class PatchEncoder(Fusable):
    """Offsets -> a feature for each point of each patch; a patch's token is their max."""

    def __init__(self, channels: int, hidden: int, width: int) -> None:
        super().__init__()
        self.first = Dense(channels, hidden, bias=True)
        self.middle = Linear(hidden, 2 * hidden)
        self.second = Dense(4 * hidden, 4 * hidden, bias=True)
        self.last = Linear(4 * hidden, width)

    def forward(self, offsets: Tensor) -> Tensor:
        return self.last(self.hidden(offsets))

    def hidden(self, offsets: Tensor) -> Tensor:
        """What `last` is applied to."""
        x = self.first(offsets)
        if not self.folds(offsets):
            x = self.middle(x)
            return on_joined(self.second, max_over_rows(x), x)
        # Nothing bends between `middle` and `second`, so each point needs one product for both.
        middle, second = self.middle, self.second.linear
        on_max, on_each = second.weight.chunk(2, 1)
        with ops.full_precision(x):
            both, bias = on_each @ middle.weight, second.bias + (on_max + on_each) @ middle.bias
        once = ops.linear(ops.linear_max(x.flatten(0, 1), middle.weight), on_max, bias)
        y = ops.grouped_linear(x, both, once.unflatten(0, x.shape[:2]))
        return ops.norm_relu(y, self.second.norm)

    def folds(self, offsets: Tensor) -> bool:
        """Whether to leave out the points' features, and fold `last` into what reads them."""
        return ops.fuses(offsets) and untouched(self)

    def max_of_last(self, hidden: Tensor) -> Tensor:
        best = ops.linear_max(hidden.flatten(0, 1), self.last.weight)
        return (best + self.last.bias.to(best.dtype)).unflatten(0, hidden.shape[:2])

    def tokens(self, offsets: Tensor) -> Tensor:
        if self.folds(offsets):
            return self.max_of_last(self.hidden(offsets))
        return max_over_rows(self(offsets))
