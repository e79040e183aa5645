"""MANBO, and PointMamba, which is MANBO without LMGA and in plain Hilbert order.

Patches become tokens; LMGA refines them and scores their priority; two orders of them, each with
its own OrderScale, pass through one causal Mamba stack. docs/papers.md lists our readings.
"""

from dataclasses import dataclass
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.base import Architecture, Backbone, Depth, Neighbours, Rate, Size
from pcmamba.models.fusable import BatchNorm, Dropout, Linear, untouched
from pcmamba.models.layers import (
    Dense,
    LocalStep,
    coordinates,
    dense_stack,
    gelu_mlp,
    inverse_order,
    max_over_rows,
    neighbourhood,
    on_interpolated,
    on_joined,
)
from pcmamba.models.lmga import Lmga
from pcmamba.models.mamba import MambaStack
from pcmamba.models.ordering import (
    NEAR_CENTRES,
    Order,
    entropy_priority,
    gini_priority,
    smooth_priority,
    two_orders,
)
from pcmamba.models.patches import PatchEncoder, cut_patches

MAX_POOLED_LAYER = "peaks"  # its name among the weights of model files


class ManboSettings(Architecture):
    architecture: Literal["manbo"] = "manbo"
    patches: int = Field(128, ge=2, le=16_384)
    patch_size: Neighbours = 32
    encoder_width: Size = 128  # the patch encoder's first layer; the others are 2 and 4 times it
    width: Size = 384
    depth: Depth = 12
    expand: Depth = 2
    state: Size = 16
    lmga: bool = True
    heads: Depth = 6
    priority: Literal["entropy", "gini"] = "entropy"
    priority_smoothing: float = Field(0.0, ge=0, le=1)  # λ
    order: Order = "paos"
    order_scale: bool = True
    drop_path: Rate = 0.1
    rising_drop_path: bool = True
    block_dropout: Rate = 0.0
    head: list[Size] = Field([256, 256], max_length=8)
    head_bias: bool = True
    part_widths: tuple[Size, Size, Size, Size] = (1536, 1024, 512, 256)
    decoder_depth: Depth = 4  # in pre-training
    # Not in the paper: they let a small model learn in few epochs.
    position_gain: float = Field(1.0, gt=0)  # magnifies the centres before they are embedded
    local_steps: int = Field(0, ge=0, le=64)
    max_pooled: int = Field(0, ge=0, le=16_384)  # the width of a max-pooled layer beside the mean

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.lmga and self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        if not self.lmga and self.order in ("paos", "priority"):
            raise ValueError(f"order '{self.order}' needs lmga; set model.order=hilbert too")
        return self

    def backbone(self) -> Manbo:
        return Manbo(self)

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        return ManboSegmenter(self, categories, parts)

    def priorities(self, attention: Tensor, centres: Tensor) -> Tensor:
        measure = entropy_priority if self.priority == "entropy" else gini_priority
        return smooth_priority(measure(attention), centres, self.priority_smoothing)

    def stack(self, depth: int) -> MambaStack:
        rates = [
            self.drop_path * (layer / max(depth - 1, 1) if self.rising_drop_path else 1)
            for layer in range(depth)
        ]
        return MambaStack(self.width, self.expand, self.state, rates, self.block_dropout)


@dataclass(frozen=True)
class Tokens:
    centres: Tensor  # (batch, patches, 3)
    offsets: Tensor  # (batch, patches, patch size, 3)
    features: Tensor  # (batch, patches, width)
    attention: Tensor | None  # (batch, patches, patch size), averaged over heads
    priority: Tensor | None  # (batch, patches)
    orders: Tensor  # (batch, 2, patches)


class Manbo(Backbone):
    def __init__(self, settings: ManboSettings, pooling: bool = True) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.encoder = PatchEncoder(settings.channels, settings.encoder_width, width)
        self.lmga = Lmga(width, settings.heads) if settings.lmga else None
        self.position = gelu_mlp(3, 128, width)
        self.local = nn.ModuleList(LocalStep(width) for _ in range(settings.local_steps))
        if settings.order_scale:
            self.order_gain = nn.Parameter(torch.randn(2, 1, width) * 0.02 + 1)
            self.order_shift = nn.Parameter(torch.randn(2, 1, width) * 0.02)
        self.blocks = settings.stack(settings.depth)
        if pooling and settings.max_pooled:
            self.add_module(MAX_POOLED_LAYER, Dense(width, settings.max_pooled))
        self.pooled_width = width + (settings.max_pooled if pooling else 0)

    def tokenise(self, points: Tensor) -> Tokens:
        settings = self.settings
        centres, patches = cut_patches(points, settings.patches, settings.patch_size)
        offsets = coordinates(patches)
        attention = priority = None
        if self.lmga is None:
            features = self.encoder.tokens(patches)
        elif self.encoder.folds(patches) and untouched(self.lmga, inner=False):
            hidden = self.encoder.hidden(patches)
            features = self.encoder.max_of_last(hidden)
            features, attention = self.lmga.folded(features, hidden, self.encoder.last, offsets)
        else:
            per_point = self.encoder(patches)
            features, attention = self.lmga(max_over_rows(per_point), per_point, offsets)
        if attention is not None:
            priority = settings.priorities(attention, centres)
        orders = two_orders(settings.order, centres, priority, self.training)
        return Tokens(centres, offsets, features, attention, priority, orders)

    def sequence(
        self, features: Tensor, centres: Tensor, orders: Tensor, direction: Tensor | None = None
    ) -> Tensor:
        """The blocks' input: the tokens in both `orders`, or in the one of that `direction`."""
        position = self.position(centres * self.settings.position_gain)
        if self.local:
            neighbours = neighbourhood(centres, centres, NEAR_CENTRES)[0]
            features = features + position
            for step in self.local:
                features = step(features, neighbours)
        if not self.settings.order_scale:
            return ops.gather(features + position, orders).flatten(1, 2)
        gain: Tensor = self.order_gain
        shift: Tensor = self.order_shift
        if direction is not None:
            gain, shift = gain.index_select(0, direction), shift.index_select(0, direction)
        return ops.in_orders(features, position, orders, gain, shift).flatten(1, 2)

    def forward(self, points: Tensor) -> Tensor:
        tokens = self.tokenise(points)
        x = self.blocks(self.sequence(tokens.features, tokens.centres, tokens.orders))
        mean = x.sum(1) / x.shape[1]  # the gradient of `mean` would be a tensor as large as x
        max_pooled_layer = getattr(self, MAX_POOLED_LAYER, None)
        if max_pooled_layer is None:
            return mean
        return torch.cat((mean, max_pooled_layer(x, pool=True)), 1)


class ManboSegmenter(nn.Module):
    """Three blocks' outputs, carried from the centres to the points, beside a global vector."""

    TAPS = 3

    def __init__(self, settings: ManboSettings, categories: int, parts: int) -> None:
        super().__init__()
        first, spread, joined, last = settings.part_widths
        tapped = self.TAPS * settings.width
        self.categories = categories
        self.backbone = Manbo(settings, pooling=False)
        self.norm = nn.LayerNorm(settings.width)
        self.category = nn.Sequential(
            Linear(categories, 64, bias=False), BatchNorm(64), nn.LeakyReLU(0.2)
        )
        self.spread = dense_stack([settings.channels + tapped, first, spread], bias=True)
        self.join = Dense(2 * tapped + 64 + spread, joined, bias=True)
        self.finish = nn.Sequential(Dropout(settings.dropout), Dense(joined, last, bias=True))
        self.part_output = Linear(last, parts)

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        tokens = self.backbone.tokenise(points)
        x = self.backbone.sequence(tokens.features, tokens.centres, tokens.orders)
        x = self.norm(self.backbone.blocks(x, self.TAPS).unflatten(2, (self.TAPS, -1))).flatten(2)
        # Undo both orders and average them, which leaves one token for each centre.
        slots = inverse_order(tokens.orders)
        forward, backward = map(ops.gather, x.chunk(2, 1), slots.unbind(1))
        x = (forward + backward) / 2
        named = self.category(F.one_hot(category, self.categories).to(points.dtype))
        overall = torch.cat((max_over_rows(x), x.mean(1), named), 1)
        places = tokens.centres, coordinates(points)
        each = on_interpolated(self.spread, x, places, points, own_first=True)
        return self.part_output(self.finish(on_joined(self.join, overall, each)))
