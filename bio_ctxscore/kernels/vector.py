"""Vector values for numba kernels, as LLVM vectors of the host's width.

Offsets count elements of a C-contiguous array, whatever its shape, and are not checked.
Arithmetic on integer vectors saturates. A scalar operand is repeated in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bio_ctxscore.kernels.host import INSTRUCTION_SET, VECTOR_BYTES

TABLE_SIZE = 32  # Entries in a row that `lookup` can address.
_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        floats = {32: ir.FloatType(), 64: ir.DoubleType()}
        self.llvm = ir.VectorType(floats[dtype.bitwidth] if self.is_float else ir.IntType(dtype.bitwidth), lanes)
        self.suffix = f"v{lanes}{'f' if self.is_float else 'i'}{dtype.bitwidth}"
        super().__init__(name=f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def native(array: Any) -> Vector:
    return Vector(array.dtype, VECTOR_BYTES * 8 // array.dtype.bitwidth)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(vector.llvm(ir.Undefined), scalar, _INDEX(0))
    return shuffle(builder, first, first, [0] * vector.lanes)


def address_of(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, llvm_type: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), llvm_type.as_pointer())


def _loader(vector_of: Callable[[Any], Vector]) -> Any:
    def typer(_: Any, array: Any, offset: Any) -> Any:
        vector = vector_of(array)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = address_of(context, builder, array, args[0], args[1], vector.llvm)
            return builder.load(address, align=1, typ=vector.llvm)

        return (vector(array, types.intp), emit) if array.layout == "C" else None

    return intrinsic(typer)


load = _loader(native)
# For sums whose order must not depend on the host.
load8 = _loader(lambda array: Vector(array.dtype, 8))
load16 = _loader(lambda array: Vector(array.dtype, 16))


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address_of(context, builder, array, args[0], args[1], value.llvm), align=1)

    return (types.void(array, types.intp, value), emit) if array.layout == "C" and array.dtype == value.dtype else None


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """The number of elements that `load` takes from this array."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, native(array).lanes)


@intrinsic
def splat(_: Any, like: Any, scalar: Any) -> Any:
    """`scalar` in every lane of a vector like the given one, or like those loaded from the given array."""
    vector = like if isinstance(like, Vector) else native(like)
    return vector(like, scalar), lambda context, builder, _, args: as_vector(context, builder, args[1], scalar, vector)


def _lanewise(operation: Callable[..., Any], *operands: Any) -> Any:
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [as_vector(context, builder, *pair, vector) for pair in zip(args, operands, strict=True)]
        return operation(builder, vector, *values)

    return vector(*operands), emit


def _binary(on_floats: Callable[..., Any], on_integers: str | None = None) -> Any:
    def operation(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        if vector.is_float:
            return on_floats(builder, a, b)
        return call(builder, f"llvm.{on_integers}.{vector.suffix}", vector.llvm, a, b)

    return intrinsic(lambda _, a, b: _lanewise(operation, a, b))


def _overload_operator(symbol: Any, implementation: Any) -> None:
    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's.
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: implementation(a, b)
        return None


def _extreme(name: str) -> Callable[..., Any]:
    # Not a comparison and a select, which LLVM fuses with a store into a masked store that is slow on AMD.
    def operation(builder: Any, a: Any, b: Any) -> Any:
        result = call(builder, f"llvm.{name}.v{a.type.count}{a.type.element.intrinsic_name}", a.type, a, b)
        result.fastmath.add("nnan")
        result.fastmath.add("nsz")
        return result

    return operation


# Neither takes NaN.
maximum = _binary(_extreme("maxnum"), "smax")
minimum = _binary(_extreme("minnum"), "smin")
_overload_operator(operator.add, _binary(ir.IRBuilder.fadd, "sadd.sat"))
_overload_operator(operator.sub, _binary(ir.IRBuilder.fsub, "ssub.sat"))
_overload_operator(operator.mul, _binary(ir.IRBuilder.fmul))
_overload_operator(operator.truediv, _binary(ir.IRBuilder.fdiv))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _lanewise(lambda builder, v, *values: call(builder, f"llvm.fmuladd.{v.suffix}", v.llvm, *values), a, b, c)


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, and `otherwise` in the rest."""
    return _lanewise(
        lambda builder, _, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y), a, b, then, otherwise
    )


@intrinsic
def as_bytes(_: Any, value: Any) -> Any:
    """Narrow whole floats from 0 to 127."""
    narrow = Vector(types.int8, value.lanes)
    return narrow(value), lambda context, builder, _, args: builder.fptosi(args[0], narrow.llvm)


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, v, x: call(builder, f"llvm.floor.{v.suffix}", v.llvm, x), value)


def _layout(vector: Vector) -> tuple[Any, int, int]:
    """The integer vector of the same size, the bits of a mantissa and the bias of an exponent."""
    bits = vector.dtype.bitwidth
    return ir.VectorType(ir.IntType(bits), vector.lanes), *{32: (23, 127), 64: (52, 1023)}[bits]


@intrinsic
def two_to_the(_: Any, whole: Any) -> Any:
    """2 ** whole, for whole floats within the range of normal numbers."""

    def operation(builder: Any, vector: Vector, x: Any) -> Any:
        integers, mantissa_bits, bias = _layout(vector)
        # Adding 2 ** mantissa_bits leaves the biased exponent in the lowest bits.
        low = builder.bitcast(builder.fadd(x, vector.llvm([2.0**mantissa_bits + bias] * vector.lanes)), integers)
        return builder.bitcast(builder.shl(low, integers([mantissa_bits] * vector.lanes)), vector.llvm)

    return _lanewise(operation, whole)


@intrinsic
def exponent(_: Any, value: Any) -> Any:
    """floor(log2(value)), for positive normal floats."""

    def operation(builder: Any, vector: Vector, x: Any) -> Any:
        integers, mantissa_bits, bias = _layout(vector)
        biased = builder.lshr(builder.bitcast(x, integers), integers([mantissa_bits] * vector.lanes))
        return builder.sitofp(builder.sub(biased, integers([bias] * vector.lanes)), vector.llvm)

    return _lanewise(operation, value)


@intrinsic
def mantissa(_: Any, value: Any) -> Any:
    """value / 2 ** exponent(value), from 1 up to 2."""

    def operation(builder: Any, vector: Vector, x: Any) -> Any:
        integers, bits, bias = _layout(vector)
        fraction = builder.and_(builder.bitcast(x, integers), integers([(1 << bits) - 1] * vector.lanes))
        return builder.bitcast(builder.or_(fraction, integers([bias << bits] * vector.lanes)), vector.llvm)

    return _lanewise(operation, value)


@intrinsic(prefer_literal=True)
def shift(_: Any, value: Any, count: Any, fill: Any) -> Any:
    """Move each lane up by the constant `count`, with the top lanes of `fill` coming in."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sources = [max(value.lanes + k - count.literal_value, 0) for k in range(value.lanes)]
        return shuffle(builder, as_vector(context, builder, args[2], fill, value), args[0], sources)

    return (value(value, count, fill), emit) if isinstance(count, types.IntegerLiteral) else None


@intrinsic
def reverse(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, vector, x: shuffle(builder, x, x, list(range(vector.lanes))[::-1]), value)


@intrinsic
def largest(_: Any, value: Any) -> Any:
    """The greatest lane of a vector without NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not value.is_float:
            return call(builder, f"llvm.vector.reduce.smax.{value.suffix}", value.llvm.element, args[0])
        result = call(builder, f"llvm.vector.reduce.fmax.{value.suffix}", value.llvm.element, args[0])
        result.fastmath.add("nnan")
        return result

    return value.dtype(value), emit


def _lookup_by_shuffles(builder: Any, halves: list[Any], codes: Any) -> Any:
    name = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[VECTOR_BYTES]
    # An index with its top bit set gives zero, so each half answers for its own codes only.
    indices = [builder.add(codes, codes.type([step] * VECTOR_BYTES)) for step in (0x70, -16)]
    tables = [shuffle(builder, half, half, [k % 16 for k in range(VECTOR_BYTES)]) for half in halves]
    low, high = (call(builder, f"llvm.x86.{name}", codes.type, *pair) for pair in zip(tables, indices, strict=True))
    return builder.or_(low, high)


@intrinsic
def lookup(_: Any, table: Any, row: Any, codes: Any) -> Any:
    """table[row, codes] for an int8 table with TABLE_SIZE columns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, indices = builder.mul(args[1], args[1].type(TABLE_SIZE)), args[2]

        def read(offset: Any, llvm_type: Any) -> Any:
            address = address_of(context, builder, table, args[0], builder.add(start, offset), llvm_type)
            return builder.load(address, align=1, typ=llvm_type)

        byte = ir.IntType(8)
        if INSTRUCTION_SET == "avx512vbmi":
            whole = read(start.type(0), ir.VectorType(byte, TABLE_SIZE))
            doubled = shuffle(builder, whole, whole, list(range(64)))
            return call(builder, "llvm.x86.avx512.permvar.qi.512", codes.llvm, doubled, indices)
        if INSTRUCTION_SET.startswith("generic"):
            result = codes.llvm(ir.Undefined)
            for lane in map(_INDEX, range(codes.lanes)):
                code = builder.zext(builder.extract_element(indices, lane), start.type)
                result = builder.insert_element(result, read(code, byte), lane)
            return result
        halves = [read(start.type(offset), ir.VectorType(byte, 16)) for offset in (0, 16)]
        if INSTRUCTION_SET == "neon":
            return call(builder, "llvm.aarch64.neon.tbl2.v16i8", codes.llvm, *halves, indices)
        return _lookup_by_shuffles(builder, halves, indices)

    return native(table)(table, types.intp, codes), emit
