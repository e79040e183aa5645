"""Muon's whole update of a matrix while that is in the cache, for all matrices in one call."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import ceil_div, scratch
from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import WIDTH, floats_at, fma, load, splat, store, table_like, total
from pcmamba.ops.cpu.linear import NUMBERS
from pcmamba.ops.cpu.tiles import multiply, pack_table, packed_like, steps_for, transpose
from pcmamba.ops.muon import COEFFICIENTS, ITERATIONS, MOMENTUM, UPDATE_SIZE

BLOCK = 48  # rows that are multiplied at a time


def muon_update(
    weights: list[Tensor], momenta: list[Tensor], lr: float, decay: float, dtype: torch.dtype
) -> None:
    places = [
        (weight.data_ptr(), weight.grad.data_ptr(), momentum.data_ptr(), *weight.shape)  # type: ignore[union-attr]
        for weight, momentum in zip(weights, momenta)
    ]
    # Threads take equal runs of the list, so it is dealt out among them by cost.
    places.sort(key=lambda place: place[3] * place[4] * min(place[3:]))
    threads = torch.get_num_threads()
    dealt = [place for thread in range(threads) for place in places[thread::threads]]
    recipe = lr, decay, MOMENTUM, UPDATE_SIZE, ITERATIONS, *COEFFICIENTS
    size = sum(place[3] * place[4] for place in places)
    _update(np.array(dealt, np.int64), np.array(recipe), NUMBERS[dtype], size=size)
    torch.autograd.graph.increment_version(weights)


@inlined
def _transposed(table: ndarray) -> ndarray:
    """Of a float32 table whose rows fill whole vectors."""
    vectors = len(table) // WIDTH
    result, block = scratch(table.shape[1] * WIDTH, vectors), scratch(1, WIDTH)
    for v in range(table.shape[1]):
        for w in range(vectors):
            transpose(table, (w * WIDTH, v), block, (0, 0))
            for row in range(WIDTH):
                store(result, (v * WIDTH + row, w), load(block, (0, row)))
    return result


@inlined
def _orthogonalise(
    x: ndarray, scale: float, iterations: int, coefficients: tuple, numbers: ndarray
) -> None:
    """Newton-Schulz steps on `scale` times a float32 table that is no taller than wide."""
    A, B, C = coefficients
    side, vectors, to_a_word = len(x), x.shape[1], 4 // numbers.itemsize
    narrow, blocks = side // WIDTH, ceil_div(vectors, to_a_word)
    rows, square = table_like(numbers, side, vectors + 1), table_like(numbers, side, narrow)
    across = packed_like(
        numbers, narrow, blocks * WIDTH
    )  # the rows, packed for a product with them
    packed = packed_like(numbers, vectors, steps_for(side, numbers))
    gram, sums = scratch(side, narrow), scratch(side, narrow)
    for iteration in range(iterations):
        for row in range(side):
            for v in range(vectors):
                store(rows, (row, v), load(x, (row, v)) * (1.0 if iteration else scale))
        for v in range(narrow):
            for block in range(blocks):
                transpose(rows, (v * WIDTH, block * to_a_word), across, (v, block * WIDTH))
        _symmetric_product(rows, across, gram)
        for row in range(side):
            for v in range(narrow):
                store(square, (row, v), load(gram, (row, v)))
        pack_table(gram, side, packed[:narrow])
        _symmetric_product(square, packed[:narrow], sums)
        for row in range(side):  # A + B gram + C gram²
            for v in range(narrow):
                store(sums, (row, v), fma(load(sums, (row, v)), C, load(gram, (row, v)) * B))
            sums[row, row // WIDTH, row % WIDTH] += A
            for v in range(narrow):
                store(square, (row, v), load(sums, (row, v)))
        pack_table(rows, side, packed)
        multiply(square, packed, x, side)


@inlined
def _symmetric_product(rows: ndarray, packed: ndarray, result: ndarray) -> None:
    """`multiply`, for the blocks from the diagonal on; the others are their mirror images."""
    block = scratch(1, WIDTH)
    for first in range(0, len(rows), BLOCK):
        count, v = min(BLOCK, len(rows) - first), first // WIDTH
        multiply(rows[first:], packed[v:], result[first:, v:], count)
        for own in range(first, first + count, WIDTH):
            for w in range(v):
                transpose(result, (w * WIDTH, own // WIDTH), block, (0, 0))
                for row in range(WIDTH):
                    store(result, (own + row, w), load(block, (0, row)))


@Kernel
def _update(places: ndarray, recipe: ndarray, numbers: ndarray) -> None:
    """places: the addresses of each matrix, its gradient and its momentum, then its shape."""
    for task in prange(len(places)):
        lr, decay, beta, update_size, iterations, A, B, C = recipe
        rows, columns = places[task, 3], places[task, 4]
        weight = floats_at(places[task, 0], rows, columns)
        grad = floats_at(places[task, 1], rows, columns)
        momentum = floats_at(places[task, 2], rows, columns)
        vectors, squares = ceil_div(columns, WIDTH), splat(0.0)
        x = scratch(ceil_div(rows, WIDTH) * WIDTH, vectors)
        for row in range(rows):
            for v in range(vectors):
                at = row, v * WIDTH
                mean = fma(load(grad, at) - load(momentum, at), 1 - beta, load(momentum, at))
                ahead = fma(mean - load(grad, at), beta, load(grad, at))
                store(momentum, at, mean)
                store(x, (row, v), ahead)
                squares = fma(ahead, ahead, squares)
        wide = _transposed(x) if rows > columns else x
        scale = 1 / (np.sqrt(total(squares)) + 1e-12)
        _orthogonalise(wide, scale, int(iterations), (A, B, C), numbers)
        update = _transposed(wide) if rows > columns else wide
        step = -lr * update_size * np.sqrt(max(rows, columns))
        for row in range(rows):
            for v in range(vectors):
                kept = load(weight, (row, v * WIDTH)) * (1 - lr * decay)
                store(weight, (row, v * WIDTH), fma(load(update, (row, v)), step, kept))
