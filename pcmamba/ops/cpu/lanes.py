"""A vector of 16 floats for numba kernels, which LLVM maps to AVX-512, AVX2 or NEON registers.

Explicit vectors need no fast-math and no luck with the auto-vectoriser, so results are the same
for any thread count. `+ - * /` and `< <= > ==` work lane by lane, on vectors and numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

# Each is called without its first parameter, which numba supplies.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
AVX512 = "+avx512bw" in _FEATURES
AVX512_BF16 = "+avx512bf16" in _FEATURES and binding.llvm_version_info[0] >= 16  # its first bfloat

WIDTH = 16
Lanes = Any  # what annotations call a vector or a mask
_I1, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (1, 16, 32, 64))
_BYTES = ir.IntType(8).as_pointer()
_FLOATS, _INTS, _MASK = (ir.VectorType(lane, WIDTH) for lane in (ir.FloatType(), _I32, _I1))


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat)

    def __hash__(self) -> int:
        return hash(_Bfloat)


_BFLOATS = ir.VectorType(_Bfloat(), WIDTH)


class _Vector(types.Type):
    pass


_lanes, _mask = _Vector("lanes"), _Vector("mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _MASK)


def _constant(kind: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(kind, [value] * WIDTH)


def _spread(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), None)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, _constant(_INTS, 0))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _on_vectors(emit: Callable) -> Callable:
    """A numba code generator that spreads numbers over the lanes and calls `emit(builder, ...)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = (
            value
            if isinstance(kind, _Vector)
            else _spread(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, values)
        )
        return emit(builder, *vectors)

    return generate


def _define_operator(function: Callable, result: _Vector, emit: Callable) -> None:
    type_callable(function)(lambda _: lambda a, b: result if _lanes in (a, b) else None)
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(_on_vectors(emit))


def _comparison(symbol: str) -> Callable:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _emit in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _lanes, getattr(ir.IRBuilder, _emit))
    _define_operator(getattr(operator, f"i{_name}"), _lanes, getattr(ir.IRBuilder, _emit))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _mask, _comparison(_symbol))


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    return _lanes(number), _on_vectors(lambda builder, vector: vector)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _lanes(a, b, c), _on_vectors(
        lambda builder, *abc: _call(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, *abc)
    )


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanes(mask, a, b), _on_vectors(ir.IRBuilder.select)


def _pick(symbol: str) -> Callable:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


@intrinsic
def lesser(typing: Any, a: Any, b: Any) -> Any:
    """The minimum; b where either is NaN."""
    return _lanes(a, b), _on_vectors(_pick("<"))


@intrinsic
def greater(typing: Any, a: Any, b: Any) -> Any:
    """The maximum; b where either is NaN."""
    return _lanes(a, b), _on_vectors(_pick(">"))


@intrinsic
def lesser_distance(typing: Any, a: Any, b: Any) -> Any:
    """`lesser` by the bits. Stored back, that one becomes a masked store, which is slow on AMD."""

    def emit(builder: Any, *pair: Any) -> Any:
        integers = (builder.bitcast(vector, _INTS) for vector in pair)
        return builder.bitcast(_call(builder, f"llvm.smin.v{WIDTH}i32", _INTS, *integers), _FLOATS)

    return _lanes(a, b), _on_vectors(emit)


@intrinsic
def add_to_exponent(typing: Any, a: Any, low_bits: Any) -> Any:
    """a * 2 ** n, where the integer n lies in the low bits of a float's mantissa."""

    def emit(builder: Any, a: Any, low_bits: Any) -> Any:
        shifted = builder.shl(builder.bitcast(low_bits, _INTS), _constant(_INTS, 23))
        return builder.bitcast(builder.add(builder.bitcast(a, _INTS), shifted), _FLOATS)

    return _lanes(a, low_bits), _on_vectors(emit)


def _fold(combine: Callable) -> Callable:
    def emit(builder: Any, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            upper = ir.Constant(_INTS, [(lane + half) % WIDTH for lane in range(WIDTH)])
            vector = combine(builder, builder.shuffle_vector(vector, vector, upper), vector)
        return builder.extract_element(vector, _I32(0))

    return _on_vectors(emit)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    return types.float32(vector), _fold(ir.IRBuilder.fadd)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    return types.float32(vector), _fold(_pick(">"))


@intrinsic
def root(typing: Any, vector: Any) -> Any:
    return _lanes(vector), _on_vectors(
        lambda builder, vector: _call(builder, f"llvm.sqrt.v{WIDTH}f32", _FLOATS, vector)
    )


@intrinsic
def compressed(typing: Any, mask: Any, vector: Any) -> Any:
    """The lanes that the mask picks, moved to the front. It needs AVX-512."""
    name = f"llvm.x86.avx512.mask.compress.v{WIDTH}f32"
    return _lanes(mask, vector), _on_vectors(
        lambda builder, mask, vector: _call(builder, name, _FLOATS, vector, vector, mask)
    )


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 in the lowest bit."""
    return types.int64(mask), _on_vectors(
        lambda builder, mask: builder.zext(builder.bitcast(mask, _I16), _I64)
    )


@intrinsic
def count_bits(typing: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(*values)


@intrinsic
def lowest_bit(typing: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(*values, _I1(1))


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """The address that an index names, its vector type, and how much of the row is left."""
    kind, index_kinds = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    index = [
        context.cast(builder, value, index_kind, types.intp)
        for value, index_kind in zip(cgutils.unpack_tuple(builder, values[1]), index_kinds)
    ]
    left = None
    if len(index) == kind.ndim:
        left = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1])
    strides = cgutils.unpack_tuple(builder, array.strides)
    stored = ir.VectorType(context.get_data_type(kind.dtype), WIDTH)
    size = context.get_abi_sizeof(stored.element)
    # The last stride is a constant, which keeps inner loops free of multiplications.
    strides[len(index) - 1] = _I64(size * WIDTH if left is None else size)
    address = builder.bitcast(array.data, _BYTES)
    for position, stride in zip(index, strides):
        address = builder.gep(address, [builder.mul(position, stride)])
    return builder.bitcast(address, stored.as_pointer()), stored, left


def _tail_mask(builder: Any, left: Any) -> Any:
    lane = ir.Constant(_INTS, list(range(WIDTH)))
    return builder.icmp_signed("<", lane, _spread(builder, builder.trunc(left, _I32)))


def _masked_name(verb: str, stored: ir.VectorType) -> str:
    return f"llvm.masked.{verb}.v{WIDTH}{'f32' if stored == _FLOATS else 'i16'}.p0"


def _widen(builder: Any, stored: Any) -> Any:
    if stored.type == _FLOATS:
        return stored
    return builder.bitcast(builder.shl(builder.zext(stored, _INTS), _constant(_INTS, 16)), _FLOATS)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """16 neighbours along the last axis, zero past its end. uint16 arrays hold bfloat16.

    An index that leaves out the last axis names a whole row of a (..., 16) array.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, stored, left = _locate(context, builder, signature, values)
        if left is None:
            return _widen(builder, builder.load(address, align=1))
        arguments = address, _I32(1), _tail_mask(builder, left), stored(None)
        if AVX512:  # where a mask costs less than a branch
            return _widen(builder, _call(builder, _masked_name("load", stored), stored, *arguments))
        slot = cgutils.alloca_once(builder, stored)
        with builder.if_else(builder.icmp_signed(">=", left, _I64(WIDTH)), True) as (whole, tail):
            with whole:
                builder.store(builder.load(address, align=1), slot)
            with tail:
                masked = _call(builder, _masked_name("load", stored), stored, *arguments)
                builder.store(masked, slot)
        return _widen(builder, builder.load(slot))

    return _lanes(array, index), generate


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """array[index] without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _locate(context, builder, signature, values)[0]
        number = context.get_data_type(array.dtype)
        return builder.load(builder.bitcast(address, number.as_pointer()))

    return array.dtype(array, index), generate


@intrinsic
def totals(typing: Any, table: Any, index: Any) -> Any:
    """The `total` of each of 16 successive vectors of a float32 table, the first at `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _locate(context, builder, signature, values)[0]
        vectors = [builder.load(builder.gep(first, [_I64(n)]), align=1) for n in range(WIDTH)]
        even, odd = (_INTS(list(range(start, 2 * WIDTH, 2))) for start in (0, 1))
        while len(vectors) > 1:
            vectors = [
                builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))
                for a, b in zip(vectors[::2], vectors[1::2])
            ]
        return vectors[0]

    return _lanes(table, index), generate


@intrinsic
def floats_at(typing: Any, address: Any, rows: Any, columns: Any) -> Any:
    """The contiguous float32 matrix at an address, which the caller keeps alive."""
    matrix = types.Array(types.float32, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _array_at(context, builder, matrix, builder.inttoptr(values[0], _BYTES), values[1:])

    return matrix(types.int64, types.int64, types.int64), generate


def _array_at(
    context: Any, builder: Any, kind: Any, data: Any, shape: Any, owner: Any = None
) -> Any:
    number = context.get_data_type(kind.dtype)
    strides = [_I64(context.get_abi_sizeof(number))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    array, start = (
        context.make_array(kind)(context, builder),
        builder.bitcast(data, number.as_pointer()),
    )
    context.populate_array(
        array, data=start, shape=list(shape), strides=strides, itemsize=strides[-1], meminfo=owner
    )
    return array._getvalue()


@intrinsic
def table_like(typing: Any, like: Any, rows: Any, columns: Any) -> Any:
    """(rows, columns, 16) zeros of the type of the array or number `like`, on a cache line.

    `np.zeros` and `reshape` would align it too, with several times the code to compile.
    """
    return _zero_table(like, getattr(like, "dtype", like))


def _zero_table(like: Any, number: Any) -> Any:
    table = types.Array(number, 3, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _I64(table.dtype.bitwidth // 8 * WIDTH)
        size = builder.mul(builder.mul(values[1], values[2]), vector)
        owner = context.nrt.meminfo_alloc_aligned(builder, size, 64)
        data = context.nrt.meminfo_data(builder, owner)
        cgutils.memset(builder, data, size, 0)
        return _array_at(context, builder, table, data, [*values[1:], _I64(WIDTH)], owner)

    return table(like, types.int64, types.int64), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching what `load` or `store` will need. An index out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_locate(context, builder, signature, values)[0], _BYTES)
        read, second_level, data = _I32(0), _I32(2), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, second_level, data)

    return types.none(array, index), generate


def _to_bfloat16(builder: Any, vector: Any) -> Any:
    """Round to the nearest even."""
    if AVX512_BF16:
        rounded = _call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", _BFLOATS, vector)
        return builder.bitcast(rounded, ir.VectorType(_I16, WIDTH))
    raw, sixteen = builder.bitcast(vector, _INTS), _constant(_INTS, 16)
    odd = builder.and_(builder.lshr(raw, sixteen), _constant(_INTS, 1))
    rounded = builder.add(raw, builder.add(odd, _constant(_INTS, 0x7FFF)))
    is_number = builder.fcmp_ordered("==", vector, vector)
    upper = builder.lshr(builder.select(is_number, rounded, raw), sixteen)
    return builder.trunc(upper, ir.VectorType(_I16, WIDTH))


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """The counterpart of `load`; nothing is written past the end of the last axis."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, stored, left = _locate(context, builder, signature, values)
        vector = values[2] if stored == _FLOATS else _to_bfloat16(builder, values[2])
        if left is None:
            builder.store(vector, address, align=1)
            return
        arguments = vector, address, _I32(1), _tail_mask(builder, left)
        if AVX512:
            _call(builder, _masked_name("store", stored), ir.VoidType(), *arguments)
            return
        with builder.if_else(builder.icmp_signed(">=", left, _I64(WIDTH)), True) as (whole, tail):
            with whole:
                builder.store(vector, address, align=1)
            with tail:
                _call(builder, _masked_name("store", stored), ir.VoidType(), *arguments)

    return types.none(array, index, vector), generate
