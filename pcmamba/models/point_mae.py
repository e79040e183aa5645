"""The Transformer of Point-MAE (Pang et al., 2022), on the same patch tokens as PointMamba.

Its masked pre-training is in `point_mae_pretraining.py`.
"""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from pcmamba.models.base import Architecture, Backbone, Depth, Neighbours, Rate, Size
from pcmamba.models.fusable import Linear
from pcmamba.models.layers import add_branch, gelu_mlp, max_over_rows
from pcmamba.models.patches import PatchEncoder, cut_patches


class PointMaeSettings(Architecture):
    architecture: Literal["point-mae"] = "point-mae"
    patches: Size = 128
    patch_size: Neighbours = 32
    encoder_width: Size = 128
    width: Size = 384
    depth: Depth = 12
    heads: Depth = 6
    drop_path: Rate = 0.1  # in the last block; it rises from 0
    head: list[Size] = Field([256, 256], max_length=8)
    head_bias: bool = True
    decoder_depth: Depth = 4  # in pre-training

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        return self

    def backbone(self) -> PointMae:
        return PointMae(self)


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, drop_path: float) -> None:
        super().__init__()
        self.heads, self.drop_path = heads, drop_path
        self.norm = nn.LayerNorm(width)
        self.qkv = Linear(width, 3 * width, bias=False)
        self.out_proj = Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), gelu_mlp(width, 4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each (batch, heads, tokens, size)
        mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = add_branch(x, self.out_proj(mixed), self.drop_path, self.training)
        return add_branch(x, self.mlp(x), self.drop_path, self.training)


class TransformerStack(nn.Module):
    def __init__(self, settings: PointMaeSettings, depth: int) -> None:
        super().__init__()
        rise = settings.drop_path / max(depth - 1, 1)
        self.layers = nn.ModuleList(
            TransformerBlock(settings.width, settings.heads, rise * layer) for layer in range(depth)
        )
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x + position)  # before every block, not only the first
        return self.norm(x)


class PointMae(Backbone):
    def __init__(self, settings: PointMaeSettings) -> None:
        super().__init__()
        self.settings, self.pooled_width = settings, 2 * settings.width
        self.encoder = PatchEncoder(settings.channels, settings.encoder_width, settings.width)
        self.position = gelu_mlp(3, 128, settings.width)
        self.class_token = nn.Parameter(torch.randn(settings.width) * 0.02)
        self.class_position = nn.Parameter(torch.randn(settings.width) * 0.02)
        self.blocks = TransformerStack(settings, settings.depth)

    def forward(self, points: Tensor) -> Tensor:
        centres, offsets = cut_patches(points, self.settings.patches, self.settings.patch_size)
        x = self.blocks(
            _led_by(self.class_token, self.encoder.tokens(offsets)),
            _led_by(self.class_position, self.position(centres)),
        )
        return torch.cat((x[:, 0], max_over_rows(x[:, 1:])), 1)

    def patch_features(self, points: Tensor) -> Tensor:
        """(batch, patches, width), without the class token, which pre-training does not have."""
        centres, offsets = cut_patches(points, self.settings.patches, self.settings.patch_size)
        return self.blocks(self.encoder.tokens(offsets), self.position(centres))


def _led_by(first: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat((first.expand(len(tokens), 1, -1), tokens), 1)
