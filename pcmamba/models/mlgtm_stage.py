"""One scale of MLGTM: local geometric encoding, then vector attention beside two-way Mamba."""

import math
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.fusable import Linear, RMSNorm, untouched
from pcmamba.models.layers import Dense, gelu_mlp, inverse_order
from pcmamba.models.mamba import SelectiveSSM


class LocalEncoding(nn.Module):
    """max_j Conv([δ ; p_i - p_j]), where δ is a graph convolution on [f_i ; f_j - f_i]."""

    def __init__(
        self, inputs: int, width: int, features: bool, coordinates: bool, on_input: bool = False
    ) -> None:
        super().__init__()
        self.coordinates, self.on_input = coordinates, on_input
        self.graph = Dense(2 * inputs, width // 2) if features else None
        self.conv = Dense(features * (width // 2) + coordinates * 3, width)

    def forward(
        self, own: Tensor, others: Tensor, neighbours: Tensor, offsets: Tensor, gain: float = 1.0
    ) -> Tensor:
        """own: f_i; others: the features that `neighbours` index; `gain` scales f_j - f_i."""
        if self.graph is None:
            return self.conv(-offsets, pool=True)
        if not untouched(self.graph, self.conv):
            f_j = ops.gather(others, neighbours)
            f_i = own[:, :, None].expand_as(f_j)
            edges = self.graph(torch.cat((f_i, (f_j - f_i) * gain), 3))
            if self.coordinates:
                edges = torch.cat((edges, -offsets.to(edges.dtype)), 3)
            return self.conv(edges, pool=True)
        # W_a f_i + W_b (f_j - f_i) is (W_a - W_b) f_i + W_b f_j: one product a point, not an edge.
        on_own, on_difference = self.graph.linear.weight.chunk(2, 1)
        on_difference = on_difference * gain
        # Near coordinates differ by less than bfloat16 resolves.
        with ops.full_precision(own) if self.on_input else nullcontext():
            ends = ops.linear(own, on_own - on_difference), ops.linear(others, on_difference)
        if self.coordinates:
            norms = self.graph.norm, self.conv.norm
            return ops.edge_conv(*ends, neighbours, offsets, self.conv.linear.weight, norms)
        edges = ops.norm_relu(ops.edge_sum(*ends, neighbours), self.graph.norm)
        return self.conv(edges, pool=True)


class VectorAttention(nn.Module):
    """Σ_j softmax_j(MLP4(MLP2 x_j - MLP3 x_i + e_ij)) ⊙ (x_j + e_ij), with e_ij = MLP1(p_j - p_i).

    MLP4 starts with a linear map to a few channels. It is multiplied into the weights of each
    term, so that keys, queries and their sum are never formed at full width.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(16, width // 16)
        self.place, self.encoding = Dense(3, narrow), Linear(narrow, width)  # MLP1
        self.key, self.query = Linear(width, width), Linear(width, width)  # MLP2, MLP3
        self.relate, self.logits = Dense(width, narrow), Linear(narrow, width)  # MLP4
        self.logits.bias.requires_grad_(False)  # the same for every j, so the softmax cancels it

    def forward(self, x: Tensor, neighbours: Tensor, offsets: Tensor) -> Tensor:
        if not untouched(*self.children()):
            encoding = self.encoding(self.place(offsets))
            relation = ops.gather(self.key(x), neighbours) - self.query(x)[:, :, None] + encoding
            logits = self.logits(self.relate(relation))
            return ops.neighbour_attention(logits, encoding, x, neighbours)
        narrow = self.relate.linear.weight
        own_bias = self.encoding.bias - self.query.bias
        with ops.full_precision(x):
            mix = narrow @ self.encoding.weight
            to_own, to_other = narrow @ -self.query.weight, narrow @ self.key.weight
            shift = narrow @ (own_bias + self.key.bias)
        own, other = ops.linear(x, to_own, shift), ops.linear(x, to_other)
        weights = self.logits.weight, self.encoding.weight, self.place.linear.weight, mix
        norms = self.place.norm, self.relate.norm
        mixed = ops.vector_attention(x, own, other, neighbours, offsets, weights, norms)
        return mixed + self.encoding.bias


class TwoWayMamba(nn.Module):
    """MLP([forward ; backward]) along the Hilbert curve; each way is [SSM output ; gate]."""

    def __init__(self, width: int, state: int) -> None:
        super().__init__()
        self.norm = RMSNorm(width, 1e-5)
        self.signal = Linear(width, width, bias=False)
        self.gates = Linear(width, 2 * width, bias=False)
        self.ssms = nn.ModuleList(SelectiveSSM(width, state, math.ceil(width / 16)) for _ in "fb")
        self.norms = nn.ModuleList(RMSNorm(width, 1e-5) for _ in "fb")
        self.mlp = gelu_mlp(4 * width, 2 * width, width)

    def forward(self, x: Tensor, points: Tensor) -> Tensor:
        order = ops.hilbert_order(points)
        x = self.norm(ops.gather(x, order))
        signal, gates = self.signal(x), self.gates(x)
        ways = [self.ssms[0](signal), self.ssms[1](signal, reverse=True)]
        if untouched(*self.norms):
            joined = ops.beside_gates(ways, self.norms, gates)
        else:
            halves = F.silu(gates).chunk(2, 2)
            forward, backward = (norm(way).to(gates.dtype) for norm, way in zip(self.norms, ways))
            joined = torch.cat((forward, halves[0], backward, halves[1]), 2)
        return ops.gather(self.mlp(joined), inverse_order(order))
