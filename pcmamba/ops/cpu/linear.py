"""Linear layers on `tiles`. Weights stay float32, and are rounded as they are packed."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import add_to, ceil_div, flat, scratch, signed
from pcmamba.ops.cpu.kernel import Kernel, as_array
from pcmamba.ops.cpu.lanes import WIDTH, load, prefetch, splat, store, table_like
from pcmamba.ops.cpu.tiles import add_outer, multiply, pack_rows, packed_like, steps_for, transpose

TASK = 128  # rows
AHEAD = 48  # rows to fetch early
CHUNK = 64  # rows that are packed at a time for a weight's gradient
SLAB = 12  # vectors of outputs whose weights' gradient is one task
# An empty array of the numbers that a product's operands are rounded to.
NUMBERS = {torch.float32: np.empty(0, np.float32), torch.bfloat16: np.empty(0, np.uint16)}
_NO_BIAS = np.empty((1, 0), np.float32)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor]:
    numbers, y = NUMBERS[dtype], torch.empty((*x.shape[:-1], weight.shape[0]), dtype=dtype)
    shift = _NO_BIAS if bias is None else rows_of(bias)
    _product(rows_of(x), _pack_transposed(weight, numbers), shift, False, numbers, rows_of(y))
    return (y,)


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor | None, ...]:
    grad_rows, grad_x, grad_weight, grad_bias = rows_of(grad), None, None, None
    if x.requires_grad:
        grad_x = torch.empty(x.shape, dtype=x.dtype)
        product(grad_rows, pack(weight, dtype), dtype, rows_of(grad_x))
    if weight.requires_grad or bias is not None:
        grad_weight, grad_bias = weight_gradient(grad_rows, rows_of(x), dtype)
    return (grad_x, grad_weight) if bias is None else (grad_x, grad_weight, grad_bias)


grouped_linear = linear


def grouped_linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, biases: Tensor, dtype: torch.dtype
) -> tuple[Tensor | None, ...]:
    grad_biases = biases.new_empty(biases.shape)
    _sum_groups(as_array(grad).reshape(-1, *grad.shape[-2:]), rows_of(grad_biases))
    return *linear_backward(grad, x, weight, None, dtype), grad_biases


def rows_of(x: Tensor) -> ndarray:
    array = as_array(x)
    return array.reshape(-1, array.shape[-1])


def product(
    x: ndarray, packed: ndarray, dtype: torch.dtype, y: ndarray, onto: bool = False
) -> None:
    """y = x @ packed; with `onto`, that is added to y."""
    _product(x, packed, _NO_BIAS, onto, NUMBERS[dtype], y)


def pack(matrix: Tensor | ndarray, dtype: torch.dtype) -> ndarray:
    """The right operand for `rows @ matrix`."""
    return _pack(matrix, NUMBERS[dtype])


def pack_transposed(matrix: Tensor | ndarray, dtype: torch.dtype) -> ndarray:
    """The right operand for `rows @ matrix.T`."""
    return _pack_transposed(matrix, NUMBERS[dtype])


def weight_gradient(grad: ndarray, x: ndarray, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """gradᵀ x, and the sum of grad's rows."""
    rows, outputs = grad.shape
    # The parts depend on the shapes alone, so the sums do not depend on the thread count.
    parts = max(1, min(rows // 512, 16 // -(-outputs // (SLAB * WIDTH))))
    sums, bias_sums = _weight_sums(grad, x, NUMBERS[dtype], parts)
    return summed(sums, x.shape[1]), torch.from_numpy(bias_sums)


@Kernel
def zeros(parts: int, rows: int, columns: int) -> ndarray:
    """Partial sums for `add_outer` to add to: (parts, rows, vectors, 16)."""
    vectors = ceil_div(columns, WIDTH)
    return scratch(parts * rows, vectors).reshape(parts, rows, vectors, WIDTH)


def summed(sums: ndarray, columns: int) -> Tensor:
    """(parts, rows, vectors, 16) -> (rows, columns)."""
    total = np.empty((sums.shape[1], columns), np.float32)
    _sum_parts(sums, total)
    return torch.from_numpy(total)


@Kernel
def _pack(matrix: ndarray, numbers: ndarray) -> ndarray:
    steps = steps_for(len(matrix), numbers)
    packed = packed_like(numbers, ceil_div(matrix.shape[1], WIDTH), steps + 1)
    for v in prange(len(packed)):
        pack_rows(matrix, 0, len(matrix), signed(v) * WIDTH, packed, v)
    return packed[:, :steps]


@Kernel
def _pack_transposed(matrix: ndarray, numbers: ndarray) -> ndarray:
    steps, to_a_word = steps_for(matrix.shape[1], numbers), 4 // numbers.itemsize
    blocks = ceil_div(steps, WIDTH)
    packed = packed_like(numbers, ceil_div(len(matrix), WIDTH), blocks * WIDTH)
    for panel in prange(len(packed)):
        rows, first = table_like(numbers, WIDTH, blocks * to_a_word), signed(panel) * WIDTH
        for row in range(min(WIDTH, len(matrix) - first)):
            for v in range(ceil_div(matrix.shape[1], WIDTH)):
                store(rows, (row, v), load(matrix, (first + row, v * WIDTH)))
        for block in range(blocks):
            transpose(rows, (0, block * to_a_word), packed, (panel, block * WIDTH))
    return packed[:, :steps]


@Kernel
def _product(
    x: ndarray, packed: ndarray, bias: ndarray, onto: bool, numbers: ndarray, y: ndarray
) -> None:
    """y = x @ packed + bias, whose rows are for equal groups of x's. An empty row reads as 0."""
    vectors, each = ceil_div(x.shape[1], WIDTH), len(x) // len(bias)
    # Few rows at a time let their fetching overlap the products; large weights are read for more.
    block = 16 if packed.size < 1 << 16 else 64
    for task in prange(ceil_div(len(x), TASK)):
        rows, sums = table_like(numbers, block, vectors), scratch(block, len(packed))
        for first in range(signed(task) * TASK, min(signed(task) * TASK + TASK, len(x)), block):
            count = min(block, len(x) - first)
            for v in range(vectors):
                for row in range(count):
                    store(rows, (row, v), load(x, (first + row, v * WIDTH)))
                    prefetch(x, (first + row + AHEAD, v * WIDTH))
            multiply(rows, packed, sums, count)
            for group in range(first // each, ceil_div(first + count, each)):
                start, end = max(group * each, first), min(group * each + each, first + count)
                for v in range(len(packed)):
                    shift = load(bias, (group, v * WIDTH))
                    for row in range(start, end):
                        at = row, v * WIDTH
                        store(
                            y, at, load(sums, (row - first, v)) + (load(y, at) if onto else shift)
                        )
                        prefetch(y, (row + AHEAD, v * WIDTH))


@Kernel
def _sum_groups(x: ndarray, sums: ndarray) -> None:
    for group in prange(len(x)):
        for start in range(0, x.shape[1], 32):
            for c in range(0, x.shape[2], WIDTH):
                summed = load(sums, (group, c)) if start else splat(0.0)
                for row in range(start, min(start + 32, x.shape[1])):
                    summed += load(x, (group, row, c))
                    prefetch(x, (group, row + 32, c))
                store(sums, (group, c), summed)


@Kernel
def _weight_sums(
    grad: ndarray, x: ndarray, numbers: ndarray, parts: int
) -> tuple[ndarray, ndarray]:
    outputs, vectors = grad.shape[1], ceil_div(x.shape[1], WIDTH)
    sums = scratch(parts * outputs, vectors).reshape(parts, outputs, vectors, WIDTH)
    bias_sums = flat(scratch(parts, ceil_div(outputs, WIDTH)))
    slabs, share = ceil_div(outputs, SLAB * WIDTH), ceil_div(len(x), parts * CHUNK) * CHUNK
    for task in prange(parts * slabs):
        part, start = signed(task) // slabs, signed(task) % slabs * SLAB * WIDTH
        own, steps = sums[part, start : start + SLAB * WIDTH], steps_for(CHUNK, numbers) + 1
        left = packed_like(numbers, ceil_div(len(own), WIDTH), steps)
        right = packed_like(numbers, vectors, steps)
        for first in range(part * share, min(part * share + share, len(x)), CHUNK):
            count = min(CHUNK, len(x) - first)
            for v in range(len(left)):
                c = start + v * WIDTH
                add_to(bias_sums, (part, c), pack_rows(grad, first, count, c, left, v))
            for v in range(vectors):
                pack_rows(x, first, count, v * WIDTH, right, v)
            add_outer(left, right, own, steps_for(count, numbers))
    for later in range(1, parts):
        for c in range(0, outputs, WIDTH):
            add_to(bias_sums, (0, c), load(bias_sums, (later, c)))
    return sums, bias_sums[0, :outputs]


@Kernel
def _sum_parts(sums: ndarray, total: ndarray) -> None:
    for row in prange(len(total)):
        for v in range(sums.shape[2]):
            vector = load(sums, (0, row, v))
            for part in range(1, len(sums)):
                vector += load(sums, (part, row, v))
            store(total, (row, v * WIDTH), vector)
