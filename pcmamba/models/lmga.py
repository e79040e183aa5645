"""MANBO's lightweight multi-graph attention (section 3.3)."""

import torch
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.fusable import Fusable, LayerNorm


class Lmga(Fusable):
    """Each patch attends over its own points, on edges e_ij = [c_i - p_j ; f_i - f_j].

    A head sees its own channels and the three offsets. Keys and values are never formed per edge:
    the logit q·(W_K e) is (W_Kᵀq)·e, and as the weights sum to 1, Σ α (W_V e) is W_V (Σ α e).
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        size = width // heads

        def per_head(inputs: int) -> tuple[nn.Parameter, nn.Parameter]:
            weight, bias = torch.empty(heads, size, inputs), torch.empty(heads, size)
            bound = inputs**-0.5
            return nn.Parameter(weight.uniform_(-bound, bound)), nn.Parameter(
                bias.uniform_(-bound, bound)
            )

        self.query_weight, self.query_bias = per_head(size)
        self.key_weight, self.key_bias = per_head(3 + size)
        self.value_weight, self.value_bias = per_head(3 + size)
        self.key_bias.requires_grad_(False)  # the same for every j, so the softmax cancels it
        self.norm = LayerNorm(width)

    def forward(self, tokens: Tensor, features: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """tokens f_i: (batch, patches, width); features f_j and offsets p_j - c_i: one per point.

        Returns the new tokens, and the attention averaged over heads (batch, patches, points).
        """
        heads, size = self.query_bias.shape
        own = tokens.flatten(0, 1).unflatten(1, (heads, size))  # (all patches, heads, size)
        others = features.flatten(0, 1).unflatten(2, (heads, size)).transpose(1, 2).contiguous()
        offsets = offsets.flatten(0, 1)

        query = torch.einsum("phi,hoi->pho", own, self.query_weight) + self.query_bias
        probe = torch.einsum("pho,hoi->phi", query, self.key_weight) * -(size**-0.5)
        # The f_i of each edge is the same for every j too, and drops out of the softmax.
        logits = probe[..., :3] @ offsets.mT + (probe[:, :, None, 3:] @ others.mT)[:, :, 0]
        attention = logits.softmax(2)  # equation 5

        mean_edge = torch.cat(
            (-attention @ offsets, own - (attention[:, :, None] @ others)[:, :, 0]), 2
        )
        mixed = torch.einsum("phi,hoi->pho", mean_edge, self.value_weight) + self.value_bias
        averaged = attention.detach().float().mean(1).unflatten(0, tokens.shape[:2])
        return self.norm(tokens + mixed.reshape(tokens.shape)), averaged

    def folded(
        self, tokens: Tensor, hidden: Tensor, last: nn.Linear, offsets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same for the features f_j = W h_j + b of the layer `last`, which are never formed.

        An edge is [0 ; f_i - b] - R [h_j ; p_j - c_i], where R = [0, I ; W, 0] for a head's rows
        of W. So R goes into the keys' and the values' weights, once for all the patches.
        """
        heads, size = self.query_bias.shape
        own = tokens.flatten(0, 1).unflatten(1, (heads, size)).transpose(0, 1).contiguous()
        weight, bias = last.weight.view(heads, size, -1), last.bias.view(heads, size, 1)
        with ops.full_precision(tokens):
            keys, values = (
                torch.cat((each[:, :, 3:] @ weight, each[:, :, :3]), 2)
                for each in (self.key_weight * -(size**-0.5), self.value_weight)
            )
            to_probes, probe_bias = self.query_weight.mT @ keys, self.query_bias[:, None] @ keys
            on_own = self.value_weight[:, :, 3:]
            shift = self.value_bias[:, None] - (on_own @ bias).mT

        probes = torch.baddbmm(probe_bias, own, to_probes)  # (heads, all patches, hidden + 3)
        means, attention = ops.patch_attention(hidden.flatten(0, 1), offsets.flatten(0, 1), probes)
        mixed = torch.baddbmm(torch.baddbmm(shift, own, on_own.mT), means, -values.mT)
        averaged = attention.float().mean(2).unflatten(0, tokens.shape[:2])
        refined = tokens + mixed.transpose(0, 1).reshape(tokens.shape)
        return self.norm(refined), averaged
