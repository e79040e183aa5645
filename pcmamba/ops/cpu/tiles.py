"""Matrix products inside kernels, a tile of the result at a time in registers.

Operands are made of 32-bit words. A word is one float32, or two bfloat16 that follow each other
along the summed axis, which one instruction multiplies and adds. Sums are always float32.

    rows     (rows, vectors, 16) float32 or uint16: a plain matrix, padded with zeros
    packed   (vectors, steps, 16) float32 or uint32: for each 16 columns, their words step by step
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy import ndarray

from pcmamba.ops.cpu.functions import ceil_div
from pcmamba.ops.cpu.kernel import inlined
from pcmamba.ops.cpu.lanes import (
    _BFLOATS,
    _BYTES,
    _FLOATS,
    _I32,
    _I64,
    _INTS,
    AVX512,
    AVX512_BF16,
    WIDTH,
    _call,
    _constant,
    _locate,
    _spread,
    _to_bfloat16,
    _zero_table,
    intrinsic,
    load,
    prefetch,
    splat,
)

# As many sums as the registers hold beside one step's operands.
TILE_ROWS, TILE_VECTORS = (8, 3) if AVX512 else (6, 1)
_LINE = 4 * WIDTH  # bytes in a vector of words


@intrinsic
def packed_like(typing: Any, numbers: Any, vectors: Any, steps: Any) -> Any:
    """A packed matrix of zeros, for numbers of the type of the array `numbers`."""
    return _zero_table(numbers, types.float32 if numbers.dtype == types.float32 else types.uint32)


@intrinsic
def multiply(typing: Any, rows: Any, packed: Any, result: Any, count: Any) -> Any:
    """result = rows @ packed, for the first `count` rows. result: (rows, vectors, 16) float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, out = _operands(context, builder, signature, values)
        row_stride = left.strides[0]
        layout = builder.mul(row_stride, _I64(WIDTH)), row_stride
        function = _product(builder.module, packed.dtype != types.float32, 4, accumulate=False)
        sizes = values[3], right.shape[0], right.shape[1]
        operands = left.data, *layout, right.data, right.strides[0], out.data, out.strides[0]
        builder.call(function, (*operands, *sizes))

    return types.none(rows, packed, result, types.int64), generate


@intrinsic
def add_outer(typing: Any, left: Any, right: Any, result: Any, steps: Any) -> Any:
    """result += leftᵀ @ right over the first `steps` of two packed matrices.

    result: (columns of left, vectors of right, 16) float32.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, out = _operands(context, builder, signature, values)
        function = _product(builder.module, left.dtype != types.float32, _LINE, accumulate=True)
        operands = a.data, a.strides[0], _I64(4), b.data, b.strides[0], out.data, out.strides[0]
        builder.call(function, (*operands, out.shape[0], out.shape[1], values[3]))

    return types.none(left, right, result, types.int64), generate


@intrinsic
def store_pair(typing: Any, packed: Any, vector: Any, pair: Any, first: Any, second: Any) -> Any:
    """Put 16 columns of the rows 2 * pair and 2 * pair + 1 into a packed matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        paired = packed.dtype != types.float32
        (array,) = _operands(context, builder, signature, values)
        step = builder.mul(values[2], _I64(_LINE if paired else 2 * _LINE))
        start = builder.gep(
            array.data, [builder.add(builder.mul(values[1], array.strides[0]), step)]
        )
        if paired:
            halves = [_to_bfloat16(builder, value) for value in values[3:]]
            in_turn = [lane // 2 + lane % 2 * WIDTH for lane in range(2 * WIDTH)]
            words = builder.shuffle_vector(*halves, ir.VectorType(_I32, 2 * WIDTH)(in_turn))
            _store(builder, words, start, 0)
        else:
            _store(builder, values[3], start, 0)
            _store(builder, values[4], start, _LINE)

    return types.none(packed, types.int64, types.int64, first, second), generate


@intrinsic
def transpose(typing: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """16 words from each of 16 rows of `source` become 16 vectors in a row in `target`.

    Both indices name a vector; the rows are along the first axis of `source`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first, second = (
            builder.bitcast(
                _locate(context, builder, types.none(*signature.args[i:]), values[i:])[0], _BYTES
            )
            for i in (0, 2)
        )
        stride = _operands(context, builder, signature, values)[0].strides[0]
        vectors = [
            _load(builder, _INTS, builder.gep(first, [builder.mul(stride, _I64(row))]), 0)
            for row in range(WIDTH)
        ]
        low = [lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)]
        halves = _INTS(low), _INTS([lane + WIDTH // 2 for lane in low])
        for _ in range(4):  # each perfect shuffle moves one bit from the row to the column
            pairs = zip(vectors[: WIDTH // 2], vectors[WIDTH // 2 :])
            vectors = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for row, vector in enumerate(vectors):
            _store(builder, vector, second, row * _LINE)

    return types.none(source, at, target, to), generate


@inlined
def steps_for(length: int, word_of: ndarray) -> int:
    """The words that hold `length` numbers of the type of `word_of`."""
    return ceil_div(length * word_of.itemsize, 4)


@inlined
def pack_rows(matrix: ndarray, first: int, count: int, column: int, packed: ndarray, v: int) -> Any:
    """Pack 16 columns of `count` rows into vector v, and return their sum over the rows."""
    summed = splat(0.0)
    for pair in range(count // 2):
        row = first + 2 * pair
        upper, lower = load(matrix, (row, column)), load(matrix, (row + 1, column))
        store_pair(packed, v, pair, upper, lower)
        summed += upper + lower
        prefetch(matrix, (row + count, column))
        prefetch(matrix, (row + count + 1, column))
    if count % 2:
        last = load(matrix, (first + count - 1, column))
        store_pair(packed, v, count // 2, last, splat(0.0))
        summed += last
    return summed


@inlined
def pack_table(rows: ndarray, count: int, packed: ndarray) -> None:
    """Pack the first `count` rows, for as many vectors as `packed` has."""
    for v in range(len(packed)):
        for pair in range(count // 2):
            store_pair(packed, v, pair, load(rows, (2 * pair, v)), load(rows, (2 * pair + 1, v)))
        if count % 2:
            store_pair(packed, v, count // 2, load(rows, (count - 1, v)), splat(0.0))


@inlined
def queries_at_once(k: int) -> int:
    """As many as have about 48 edges, whose rows stay in the first-level cache."""
    return max(1, 48 // k)


class _Operand:
    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.data = builder.bitcast(array.data, _BYTES)
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[_Operand]:
    given = zip(signature.args, values)
    return [_Operand(context, builder, *each) for each in given if isinstance(each[0], types.Array)]


def _load(builder: Any, kind: Any, address: Any, offset: Any) -> Any:
    offset = _I64(offset) if isinstance(offset, int) else offset
    return builder.load(builder.bitcast(builder.gep(address, [offset]), kind.as_pointer()), align=1)


def _store(builder: Any, value: Any, address: Any, offset: int) -> None:
    place = builder.bitcast(builder.gep(address, [_I64(offset)]), value.type.as_pointer())
    builder.store(value, place, align=1)


def _multiply_add(builder: Any, paired: bool, a: Any, b: Any, summed: Any) -> Any:
    """summed + a · b, for two vectors of words."""
    if paired and AVX512_BF16:
        both = ir.VectorType(_BFLOATS.element, 2 * WIDTH)
        words = builder.bitcast(a, both), builder.bitcast(b, both)
        return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, summed, *words)
    factors = [(a, b)]
    if paired:
        shift, upper = _constant(_INTS, 16), _constant(_INTS, -(1 << 16))
        factors = [
            (builder.and_(a, upper), builder.and_(b, upper)),
            (builder.shl(a, shift), builder.shl(b, shift)),
        ]
    for pair in factors:
        floats = [builder.bitcast(factor, _FLOATS) for factor in pair]
        summed = _call(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, *floats, summed)
    return summed


def _product(module: Any, paired: bool, step_bytes: int, accumulate: bool) -> Any:
    """The loops over tiles, as one function that all of a kernel's products share.

    Row r of the left operand starts at r // 16 * block_stride + r % 16 * row_stride.
    """
    name = f"pcmamba.product.{paired}.{step_bytes}.{accumulate}"
    if name in module.globals:
        return module.globals[name]
    kinds = [_BYTES, _I64, _I64, _BYTES, _I64, _BYTES, _I64, _I64, _I64, _I64]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    left, block_stride, row_stride, right, vector_stride, out, out_stride, *sizes = function.args
    rows, vectors, steps = sizes
    builder = ir.IRBuilder(function.append_basic_block())

    def tile(first_row: Any, first_vector: Any, width: int) -> None:
        lefts, outs = [], []
        for offset in range(TILE_ROWS):  # past the end, the last row is done again
            row = builder.add(first_row, _I64(offset))
            inside = builder.icmp_signed("<", row, rows)
            row = builder.select(inside, row, builder.sub(rows, _I64(1)))
            block = builder.mul(builder.lshr(row, _I64(4)), block_stride)
            within = builder.mul(builder.and_(row, _I64(WIDTH - 1)), row_stride)
            lefts.append(builder.gep(left, [builder.add(block, within)]))
            column = builder.mul(first_vector, _I64(_LINE))
            outs.append(builder.gep(out, [builder.add(builder.mul(row, out_stride), column)]))
        rights = [
            builder.gep(right, [builder.mul(builder.add(first_vector, _I64(v)), vector_stride)])
            for v in range(width)
        ]
        sums = {}
        for r in range(TILE_ROWS):
            for v in range(width):
                start = _load(builder, _FLOATS, outs[r], v * _LINE) if accumulate else _FLOATS(None)
                sums[r, v] = cgutils.alloca_once_value(builder, start)
        with cgutils.for_range(builder, steps) as step:
            along_right = builder.mul(step.index, _I64(_LINE))
            along_left = builder.mul(step.index, _I64(step_bytes))
            columns = [_load(builder, _INTS, address, along_right) for address in rights]
            for r in range(TILE_ROWS):
                word = _spread(builder, _load(builder, _I32, lefts[r], along_left))
                for v in range(width):
                    summed = builder.load(sums[r, v])
                    summed = _multiply_add(builder, paired, word, columns[v], summed)
                    builder.store(summed, sums[r, v])
        for (r, v), summed in sums.items():
            _store(builder, builder.load(summed), outs[r], v * _LINE)

    def columns_from(vector: Any, width: int) -> None:
        with cgutils.for_range_slice(builder, _I64(0), rows, _I64(TILE_ROWS)) as (row, _):
            tile(row, vector, width)

    # Panels of as even a width as can be: one vector alone leaves the multipliers waiting.
    panels = builder.udiv(builder.add(vectors, _I64(TILE_VECTORS - 1)), _I64(TILE_VECTORS))
    with cgutils.for_range(builder, panels) as panel:
        first = builder.udiv(builder.mul(panel.index, vectors), panels)
        end = builder.udiv(builder.mul(builder.add(panel.index, _I64(1)), vectors), panels)
        for width in range(1, TILE_VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", builder.sub(end, first), _I64(width))):
                columns_from(first, width)
    builder.ret_void()
    return function
