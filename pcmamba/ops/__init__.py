"""Per operation: one entry point with its plain-torch definition; kernels in `cpu` and `gpu`."""

from pcmamba.ops.backends import use_backend
from pcmamba.ops.conv import causal_conv
from pcmamba.ops.edge_layers import edge_conv, vector_attention
from pcmamba.ops.edges import (
    edge_sum,
    gather,
    neighbour_attention,
    neighbour_max,
    neighbour_offsets,
)
from pcmamba.ops.hilbert import hilbert_codes, hilbert_keys, hilbert_order
from pcmamba.ops.norm import norm_relu
from pcmamba.ops.products import linear
from pcmamba.ops.search import farthest_points, nearest_neighbours
from pcmamba.ops.selective import selective_scan

__all__ = [
    "causal_conv",
    "edge_conv",
    "edge_sum",
    "farthest_points",
    "gather",
    "hilbert_codes",
    "hilbert_keys",
    "hilbert_order",
    "linear",
    "nearest_neighbours",
    "neighbour_attention",
    "neighbour_max",
    "neighbour_offsets",
    "norm_relu",
    "selective_scan",
    "use_backend",
    "vector_attention",
]
