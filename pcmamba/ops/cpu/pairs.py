"""The max over edges that are made in registers. Backward follows the winners alone."""

import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.edges import checked
from pcmamba.ops.cpu.functions import signed
from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.cpu.lanes import WIDTH, fma, greater, item, load, splat, store, where


def pair_max(
    values: Tensor, pairs: Tensor, weight: Tensor, neighbours: Tensor, *out: Tensor
) -> None:
    _forward(values, pairs, weight.float(), checked(neighbours, values), *out)


def pair_max_backward(grad: Tensor, values: Tensor, pairs: Tensor, *given: Tensor) -> None:
    weight, neighbours, winners, grad_values, grad_pairs, grad_weight = given
    scattered = torch.zeros(values.shape, dtype=torch.float32)
    by_cloud = torch.zeros(len(values), *weight.shape, dtype=torch.float32)
    _backward(grad, pairs, neighbours, winners, scattered, by_cloud)
    grad_values.copy_(scattered)
    grad_weight.copy_(by_cloud.sum(0))
    grad_pairs.zero_()


@Kernel
def _forward(
    values: ndarray,
    pairs: ndarray,
    weight: ndarray,
    neighbours: ndarray,
    best: ndarray,
    winners: ndarray,
) -> None:
    batch, queries, k, features = pairs.shape
    for row in prange(batch * queries):
        b, i = signed(row) // queries, signed(row) % queries
        for c in range(0, values.shape[2], WIDTH):
            record, winner = splat(-3e38), splat(0.0)
            for j in range(k):
                edge = load(values, (b, neighbours[b, i, j], c))
                for f in range(features):
                    edge = fma(load(weight, (f, c)), item(pairs, (b, i, j, f)), edge)
                winner, record = where(edge > record, j, winner), greater(record, edge)
            store(best, (b, i, c), record)
            store(winners, (b, i, c), winner)


@Kernel
def _backward(
    grad: ndarray,
    pairs: ndarray,
    neighbours: ndarray,
    winners: ndarray,
    grad_values: ndarray,
    grad_weight: ndarray,
) -> None:
    batch, queries, k, features = pairs.shape
    for b in prange(batch):
        for i in range(queries):
            for c in range(0, grad.shape[2], WIDTH):
                winner, prize = load(winners, (b, i, c)), load(grad, (b, i, c))
                for j in range(k):
                    share, at = where(winner == j, prize, 0.0), (b, neighbours[b, i, j], c)
                    store(grad_values, at, load(grad_values, at) + share)
                    for f in range(features):
                        summed = load(grad_weight, (b, f, c))
                        store(grad_weight, (b, f, c), fma(share, item(pairs, (b, i, j, f)), summed))
