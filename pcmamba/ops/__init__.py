"""Per operation: one entry point with its plain-torch definition; kernels in `cpu` and `gpu`."""

from pcmamba.ops.backends import use_backend
from pcmamba.ops.conv import causal_conv
from pcmamba.ops.edge_layers import edge_conv, vector_attention
from pcmamba.ops.edges import (
    edge_sum,
    gather,
    gather_neighbours,
    in_orders,
    neighbour_attention,
    neighbour_max,
    neighbour_offsets,
    weighted_sum,
)
from pcmamba.ops.hilbert import hilbert_codes, hilbert_keys, hilbert_order
from pcmamba.ops.norm import norm_relu
from pcmamba.ops.operation import full_precision, fuses
from pcmamba.ops.pairs import pair_max
from pcmamba.ops.patches import linear_max, patch_attention
from pcmamba.ops.pointwise import beside_gates, dropout, gelu, layer_norm, rms_norm
from pcmamba.ops.products import grouped_linear, has_own_products, linear
from pcmamba.ops.search import farthest_points, nearest_neighbours
from pcmamba.ops.selective import selective_scan
from pcmamba.ops.state_space import SsmWeights, ssm

__all__ = [
    "SsmWeights",
    "beside_gates",
    "causal_conv",
    "dropout",
    "edge_conv",
    "edge_sum",
    "farthest_points",
    "full_precision",
    "fuses",
    "gather",
    "gather_neighbours",
    "gelu",
    "grouped_linear",
    "has_own_products",
    "hilbert_codes",
    "hilbert_keys",
    "hilbert_order",
    "in_orders",
    "layer_norm",
    "linear",
    "linear_max",
    "nearest_neighbours",
    "neighbour_attention",
    "neighbour_max",
    "neighbour_offsets",
    "norm_relu",
    "pair_max",
    "patch_attention",
    "rms_norm",
    "selective_scan",
    "ssm",
    "use_backend",
    "vector_attention",
    "weighted_sum",
]
