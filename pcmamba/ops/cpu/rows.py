"""Picking rows of a cloud's features, and weighted sums of them."""

import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.edges import checked
from pcmamba.ops.cpu.functions import scratch
from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.cpu.lanes import WIDTH, fma, item, load, prefetch, store

_UNWEIGHTED = torch.empty(0, 0, 0, dtype=torch.float32, device="cpu").numpy()


def mix_rows(values: Tensor, index: Tensor, weights: Tensor | None) -> tuple[Tensor]:
    mixed = values.new_empty(*index.shape[:2], values.shape[2])
    _mix(values, checked(index, values), _UNWEIGHTED if weights is None else weights, mixed)
    return (mixed,)


def mix_rows_backward(
    grad: Tensor, values: Tensor, index: Tensor, weights: Tensor | None
) -> list[Tensor | None]:
    grad_values = values.new_empty(values.shape)
    _scatter(grad, index, _UNWEIGHTED if weights is None else weights, grad_values)
    return [grad_values, None]


@Kernel
def _mix(values: ndarray, index: ndarray, weights: ndarray, mixed: ndarray) -> None:
    batch, queries, k = index.shape
    for b in prange(batch):
        for i in range(queries):
            for c in range(0, values.shape[2], WIDTH):
                row = load(values, (b, item(index, (b, i, 0)), c))
                if len(weights):
                    row *= item(weights, (b, i, 0))
                    for j in range(1, k):
                        other = load(values, (b, item(index, (b, i, j)), c))
                        row = fma(other, item(weights, (b, i, j)), row)
                store(mixed, (b, i, c), row)
                prefetch(values, (b + 1, i, c))


@Kernel
def _scatter(grad: ndarray, index: ndarray, weights: ndarray, grad_values: ndarray) -> None:
    batch, queries, k = index.shape
    vectors = -(-grad.shape[2] // WIDTH)
    for b in prange(batch):
        sums = scratch(grad_values.shape[1], vectors)
        for i in range(queries):
            for j in range(k):
                to, weight = (
                    item(index, (b, i, j)),
                    item(weights, (b, i, j)) if len(weights) else 1.0,
                )
                for v in range(vectors):
                    store(
                        sums,
                        (to, v),
                        fma(load(grad, (b, i, v * WIDTH)), weight, load(sums, (to, v))),
                    )
        for point in range(len(sums)):
            for v in range(vectors):
                store(grad_values, (b, point, v * WIDTH), load(sums, (point, v)))
