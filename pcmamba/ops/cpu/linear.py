"""Linear layers on `tiles`. Weights stay float32, and are rounded as they are packed."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import add_to, ceil_div, scratch, signed
from pcmamba.ops.cpu.kernel import Kernel, as_array
from pcmamba.ops.cpu.lanes import WIDTH, load, prefetch, splat, store, table_like
from pcmamba.ops.cpu.tiles import add_outer, aligned, multiply, pack_rows, steps_for, transpose

BLOCK = 48  # rows that are multiplied at a time
TASK = 4 * BLOCK
CHUNK = 128  # rows that are packed at a time for a weight's gradient
SLAB = 12  # vectors of outputs whose weights' gradient is one task
# An empty array of the numbers that a product's operands are rounded to.
NUMBERS = {torch.float32: np.empty(0, np.float32), torch.bfloat16: np.empty(0, np.uint16)}
WORDS = {torch.float32: np.float32, torch.bfloat16: np.uint32}
_NO_BIAS = np.empty(0, np.float32)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor]:
    y = torch.empty(*x.shape[:-1], len(weight), dtype=dtype)
    packed = pack_transposed(as_array(weight), dtype)
    shift = _NO_BIAS if bias is None else bias
    _product(rows_of(x), packed, shift, False, NUMBERS[dtype], rows_of(y))
    return (y,)


def linear_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> list[Tensor | None]:
    grad_rows, grad_x, grad_weight, grad_bias = rows_of(grad), None, None, None
    if x.requires_grad:
        grad_x = torch.empty(x.shape, dtype=x.dtype)
        packed = pack(as_array(weight)[:, : x.shape[-1]], dtype)
        product(grad_rows, packed, dtype, rows_of(grad_x))
    if weight.requires_grad or bias is not None:
        grad_weight, grad_bias = weight_gradient(grad_rows, rows_of(x), dtype)
    given = (x, grad_x), (weight, grad_weight), (bias, grad_bias)
    return [gradient for argument, gradient in given if argument is not None]


def rows_of(x: Tensor) -> ndarray:
    return as_array(x).reshape(-1, x.shape[-1])


def product(
    x: ndarray, packed: ndarray, dtype: torch.dtype, y: ndarray, onto: bool = False
) -> None:
    """y = x @ packed; with `onto`, that is added to y."""
    _product(x, packed, _NO_BIAS, onto, NUMBERS[dtype], y)


def pack(matrix: ndarray, dtype: torch.dtype) -> ndarray:
    """The right operand for `rows @ matrix`."""
    length, columns = matrix.shape
    packed = aligned((-(-columns // WIDTH), length + length % 2, WIDTH), WORDS[dtype])
    _pack(matrix, packed)
    return packed[:, : -(-length * dtype.itemsize // 4)]


def pack_transposed(matrix: ndarray, dtype: torch.dtype) -> ndarray:
    """The right operand for `rows @ matrix.T`."""
    columns, length = matrix.shape
    steps = -(-length * dtype.itemsize // 4)
    packed = aligned((-(-columns // WIDTH), -(-steps // WIDTH) * WIDTH, WIDTH), WORDS[dtype])
    _pack_transposed(matrix, NUMBERS[dtype], packed)
    return packed[:, :steps]


def weight_gradient(grad: ndarray, x: ndarray, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """gradᵀ x, and the sum of grad's rows."""
    (rows, outputs), inputs = grad.shape, x.shape[1]
    # The parts depend on the shapes alone, so the sums do not depend on the thread count.
    parts = max(1, min(rows // 1024, 16 // -(-outputs // (SLAB * WIDTH))))
    sums = aligned((parts * outputs, -(-inputs // WIDTH), WIDTH), np.float32)
    sums = sums.reshape(parts, outputs, -1, WIDTH)
    bias_sums = np.zeros((parts, outputs), np.float32)
    _weight_sums(grad, x, NUMBERS[dtype], np.empty(0, WORDS[dtype]), sums, bias_sums)
    return summed(sums, inputs), torch.from_numpy(bias_sums.sum(0))


def zeros(parts: int, rows: int, columns: int) -> ndarray:
    """Partial sums for `add_outer` to add to: (parts, rows, vectors, 16)."""
    sums = aligned((parts * rows, -(-columns // WIDTH), WIDTH), np.float32)
    sums.fill(0)
    return sums.reshape(parts, rows, -1, WIDTH)


def summed(sums: ndarray, columns: int) -> Tensor:
    """(parts, rows, vectors, 16) -> (rows, columns)."""
    total = torch.empty(sums.shape[1], columns, dtype=torch.float32)
    _sum_parts(sums, total)
    return total


@Kernel
def _pack(matrix: ndarray, packed: ndarray) -> None:
    for v in prange(len(packed)):
        pack_rows(matrix, 0, len(matrix), signed(v) * WIDTH, packed, v)


@Kernel
def _pack_transposed(matrix: ndarray, numbers: ndarray, packed: ndarray) -> None:
    to_a_word = 4 // numbers.itemsize
    vectors = packed.shape[1] // WIDTH * to_a_word
    for panel in prange(len(packed)):
        rows, first = table_like(numbers, WIDTH, vectors), signed(panel) * WIDTH
        for row in range(min(WIDTH, len(matrix) - first)):
            for v in range(ceil_div(matrix.shape[1], WIDTH)):
                store(rows, (row, v), load(matrix, (first + row, v * WIDTH)))
        for block in range(packed.shape[1] // WIDTH):
            transpose(rows, (0, block * to_a_word), packed, (panel, block * WIDTH))


@Kernel
def _product(
    x: ndarray, packed: ndarray, bias: ndarray, onto: bool, numbers: ndarray, y: ndarray
) -> None:
    """y = x @ packed + bias. An empty bias reads as 0."""
    vectors = ceil_div(x.shape[1], WIDTH)
    for task in prange(ceil_div(len(x), TASK)):
        rows, sums = table_like(numbers, BLOCK, vectors), scratch(BLOCK, len(packed))
        for first in range(signed(task) * TASK, min(signed(task) * TASK + TASK, len(x)), BLOCK):
            count = min(BLOCK, len(x) - first)
            for v in range(vectors):
                for row in range(count):
                    store(rows, (row, v), load(x, (first + row, v * WIDTH)))
                    prefetch(x, (first + row + BLOCK, v * WIDTH))
            multiply(rows, packed, sums, count)
            for v in range(len(packed)):
                shift = load(bias, (v * WIDTH,))
                for row in range(count):
                    at = first + row, v * WIDTH
                    store(y, at, load(sums, (row, v)) + (load(y, at) if onto else shift))
                    prefetch(y, (first + row + BLOCK, v * WIDTH))


@Kernel
def _weight_sums(
    grad: ndarray,
    x: ndarray,
    numbers: ndarray,
    words: ndarray,
    sums: ndarray,
    bias_sums: ndarray,
) -> None:
    parts, outputs, vectors, _ = sums.shape
    slabs, share = ceil_div(outputs, SLAB * WIDTH), ceil_div(len(x), parts * CHUNK) * CHUNK
    for task in prange(parts * slabs):
        part, start = signed(task) // slabs, signed(task) % slabs * SLAB * WIDTH
        own = sums[part, start : start + SLAB * WIDTH]
        for row in range(len(own)):
            for v in range(vectors):
                store(own, (row, v), splat(0.0))
        left = table_like(words, ceil_div(len(own), WIDTH), steps_for(CHUNK, numbers) + 1)
        right = table_like(words, vectors, steps_for(CHUNK, numbers) + 1)
        for first in range(part * share, min(part * share + share, len(x)), CHUNK):
            count = min(CHUNK, len(x) - first)
            for v in range(len(left)):
                c = start + v * WIDTH
                add_to(bias_sums, (part, c), pack_rows(grad, first, count, c, left, v))
            for v in range(ceil_div(x.shape[1], WIDTH)):
                pack_rows(x, first, count, v * WIDTH, right, v)
            add_outer(left, right, own, steps_for(count, numbers))


@Kernel
def _sum_parts(sums: ndarray, total: ndarray) -> None:
    for row in prange(len(total)):
        for v in range(sums.shape[2]):
            vector = load(sums, (0, row, v))
            for part in range(1, len(sums)):
                vector += load(sums, (part, row, v))
            store(total, (row, v * WIDTH), vector)
