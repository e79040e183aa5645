"""Point-MAE's masked autoencoder: it encodes the visible patches, and decodes all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.fusable import Linear
from pcmamba.models.layers import coordinates, gelu_mlp
from pcmamba.models.patches import cut_patches
from pcmamba.models.point_mae import PointMae, PointMaeSettings, TransformerStack
from pcmamba.models.reconstruction import Branch, chamfer, masked_count


@dataclass(frozen=True)
class Patches:
    centres: Tensor  # (batch, patches, 3)
    offsets: Tensor  # (batch, patches, patch size, 3)


class PointMaeReconstructor(nn.Module):
    def __init__(self, settings: PointMaeSettings) -> None:
        super().__init__()
        self.backbone = PointMae(settings)
        # Only the classifier has a class token.
        self.backbone.class_token.requires_grad_(False)
        self.backbone.class_position.requires_grad_(False)
        self.mask_token = nn.Parameter(torch.randn(settings.width) * 0.02)
        self.decoder_position = gelu_mlp(3, 128, settings.width)
        self.decoder = TransformerStack(settings, settings.decoder_depth)
        self.to_points = Linear(settings.width, 3 * settings.patch_size)

    def forward(self, points: Tensor, ratios: Sequence[float]) -> tuple[Patches, list[Branch]]:
        settings = self.backbone.settings
        centres, offsets = cut_patches(points, settings.patches, settings.patch_size)
        features = self.backbone.encoder.tokens(offsets)
        patches = Patches(centres, coordinates(offsets))
        return patches, [self._branch(patches, features, ratio) for ratio in ratios]

    def _branch(self, patches: Patches, features: Tensor, ratio: float) -> Branch:
        order = torch.rand(features.shape[:2], device=features.device).argsort()
        shown = order.shape[1] - masked_count(ratio, order.shape[1])
        visible, masked = order[:, :shown], order[:, shown:]
        position = self.backbone.position(ops.gather(patches.centres, visible))
        encoded = self.backbone.blocks(ops.gather(features, visible), position)

        x = torch.cat((encoded, self.mask_token.expand(*masked.shape, -1)), 1)
        x = self.decoder(x, self.decoder_position(ops.gather(patches.centres, order)))
        predicted = self.to_points(x[:, shown:]).unflatten(2, (-1, 3))
        true = ops.gather(patches.offsets.flatten(2), masked).unflatten(2, (-1, 3))
        return Branch(visible, masked, predicted, chamfer(predicted, true))
