"""Masked reconstruction with composite ratio masking (MANBO, section 3.5)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.fusable import Linear
from pcmamba.models.layers import gelu_mlp, inverse_order
from pcmamba.models.manbo import Manbo, ManboSettings, Tokens


@dataclass(frozen=True)
class Branch:
    """One masking ratio's outcome. Patches are offsets from their centres."""

    visible: Tensor  # (batch, visible patches) indices
    masked: Tensor  # (batch, masked patches) indices
    predicted: Tensor  # (batch, masked patches, patch size, 3)
    loss: Tensor


def masked_count(ratio: float, patches: int) -> int:
    return int(ratio * patches + 1e-9)  # 0.7 * 90 is a hair below 63 in floating point


def branch_weights(ratios: Sequence[float]) -> list[float]:
    """Equation 8."""
    return [ratio / sum(ratios) for ratio in ratios]


def chamfer(predicted: Tensor, true: Tensor) -> Tensor:
    """Mean squared distance to the nearest point of the other patch, summed over both ways."""
    predicted, true = predicted.flatten(0, 1).float(), true.flatten(0, 1).float()

    def one_way(queries: Tensor, points: Tensor) -> Tensor:
        nearest = ops.nearest_neighbours(queries, points, 1)
        gaps = queries - ops.gather_neighbours(points, nearest)[:, :, 0]
        return gaps.square().sum() / nearest.numel()

    return one_way(predicted, true) + one_way(true, predicted)


class Reconstructor(nn.Module):
    """Tokenises and orders once, then masks at each ratio through one encoder and decoder."""

    def __init__(self, settings: ManboSettings) -> None:
        super().__init__()
        self.backbone = Manbo(settings, pooling=False)
        self.mask_token = nn.Parameter(torch.randn(settings.width) * 0.02)
        self.decoder_position = gelu_mlp(3, 128, settings.width)
        self.decoder = settings.stack(settings.decoder_depth)
        self.to_points = Linear(settings.width, 3 * settings.patch_size)

    def forward(self, points: Tensor, ratios: Sequence[float]) -> tuple[Tokens, list[Branch]]:
        tokens = self.backbone.tokenise(points)
        direction = torch.randint(2, (1,), device=points.device)
        batch, _, patches = tokens.orders.shape
        branches = []
        for ratio in ratios:
            slots = torch.rand(batch, patches, device=points.device).argsort()
            count = masked_count(ratio, patches)
            branches.append(self.branch(tokens, direction, slots[:, :count], slots[:, count:]))
        return tokens, branches

    def branch(self, tokens: Tokens, direction: Tensor, hidden: Tensor, shown: Tensor) -> Branch:
        """`hidden` and `shown` are places in the sequence of `direction`, which is [0] or [1]."""
        order, shown = tokens.orders.index_select(1, direction)[:, 0], shown.sort().values
        visible, masked = order.gather(1, shown), order.gather(1, hidden)
        features, centres = (ops.gather(x, visible) for x in (tokens.features, tokens.centres))
        as_given = torch.arange(visible.shape[1], device=order.device).expand(len(order), 1, -1)
        encoded = self.backbone.blocks(
            self.backbone.sequence(features, centres, as_given, direction)
        )

        x = torch.cat((encoded, self.mask_token.expand(*hidden.shape, -1)), 1)
        x = ops.gather(x, inverse_order(torch.cat((shown, hidden), 1)))  # back into their slots
        x = self.decoder(x + self.decoder_position(ops.gather(tokens.centres, order)))
        predicted = self.to_points(ops.gather(x, hidden)).unflatten(2, (-1, 3))
        true = ops.gather(tokens.offsets.flatten(2), masked).unflatten(2, (-1, 3))
        return Branch(visible, masked, predicted, chamfer(predicted, true))
