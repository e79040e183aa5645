"""Picking rows of a cloud's features, and weighted sums of them."""

import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.edges import checked
from pcmamba.ops.cpu.functions import add_to, scratch
from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.cpu.lanes import WIDTH, fma, item, load, prefetch, splat, store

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


def in_orders(
    features: Tensor, position: Tensor, orders: Tensor, gain: Tensor, shift: Tensor
) -> tuple[Tensor]:
    ordered = gain.new_empty(*orders.shape, features.shape[2])
    _in_orders(features, position, checked(orders, features), gain, shift, ordered)
    return (ordered,)


def in_orders_backward(
    grad: Tensor, features: Tensor, position: Tensor, orders: Tensor, gain: Tensor, _: Tensor
) -> tuple[Tensor, ...]:
    gradients = features.new_empty(features.shape), position.new_empty(position.shape)
    sums = gain.new_empty(features.shape[0], 2, *gain.shape)
    _in_orders_backward(grad, features, orders, gain, *gradients, sums)
    return *gradients, *sums.sum(0)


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


@Kernel
def _in_orders(
    features: ndarray,
    position: ndarray,
    orders: ndarray,
    gain: ndarray,
    shift: ndarray,
    ordered: ndarray,
) -> None:
    batch, ways, tokens, channels = ordered.shape
    for b in prange(batch):
        for way in range(ways):
            for t in range(tokens):
                token = item(orders, (b, way, t))
                for c in range(0, channels, WIDTH):
                    at = way, 0, c
                    scaled = fma(load(features, (b, token, c)), load(gain, at), load(shift, at))
                    store(ordered, (b, way, t, c), scaled + load(position, (b, token, c)))


@Kernel
def _in_orders_backward(
    grad: ndarray,
    features: ndarray,
    orders: ndarray,
    gain: ndarray,
    grad_features: ndarray,
    grad_position: ndarray,
    sums: ndarray,
) -> None:
    batch, ways, tokens, channels = grad.shape
    for b in prange(batch):
        for c in range(0, channels, WIDTH):
            incoming = scratch(features.shape[1], 2)  # for the features, and for the position
            for way in range(ways):
                factor, by_features, alone = load(gain, (way, 0, c)), splat(0.0), splat(0.0)
                for t in range(tokens):
                    token, passed = item(orders, (b, way, t)), load(grad, (b, way, t, c))
                    by_features = fma(passed, load(features, (b, token, c)), by_features)
                    alone += passed
                    add_to(incoming, (token, 0), passed * factor)
                    add_to(incoming, (token, 1), passed)
                store(sums, (b, 0, way, 0, c), by_features)
                store(sums, (b, 1, way, 0, c), alone)
            for token in range(len(incoming)):
                store(grad_features, (b, token, c), load(incoming, (token, 0)))
                store(grad_position, (b, token, c), load(incoming, (token, 1)))
