"""Vector operations for sums of products: of bytes, and of a panel of a matrix."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bio_ctxscore.kernels.host import HAS_32_REGISTERS, HAS_BYTE_DOTS, INSTRUCTION_SET, VECTOR_BYTES
from bio_ctxscore.kernels.vector import Vector, address_of, as_vector, call, native, shuffle

_PANEL_VECTORS = 3 if HAS_32_REGISTERS else 2  # Four rows of sums then fit in the registers.
PANEL = _PANEL_VECTORS * VECTOR_BYTES // 4  # 32-bit lanes.
_BYTES, _SHORTS, _WORDS = (ir.VectorType(ir.IntType(bits), VECTOR_BYTES * 8 // bits) for bits in (8, 16, 32))
_IS_X86 = INSTRUCTION_SET != "neon" and not INSTRUCTION_SET.startswith("generic")


def _add_neighbours(builder: Any, values: Any) -> Any:
    return builder.add(*(shuffle(builder, values, values, list(range(k, values.type.count, 2))) for k in (0, 1)))


def _pairs_of_products(builder: Any, first: Any, second: Any) -> Any:
    if _IS_X86:
        name = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}[VECTOR_BYTES]
        return call(builder, f"llvm.x86.{name}", _SHORTS, first, second)
    wide = ir.VectorType(_SHORTS.element, VECTOR_BYTES)
    return _add_neighbours(builder, builder.mul(builder.sext(first, wide), builder.sext(second, wide)))


def _add_fours_of_products(builder: Any, sums: Any, *words: Any) -> Any:
    if HAS_BYTE_DOTS and _IS_X86:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{8 * VECTOR_BYTES}", _WORDS, sums, *words)
    first, second = (builder.bitcast(each, _BYTES) for each in words)
    if HAS_BYTE_DOTS:
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _WORDS, sums, first, second)
    pairs = _pairs_of_products(builder, first, second)
    if _IS_X86:
        name = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}[VECTOR_BYTES]
        return builder.add(sums, call(builder, f"llvm.x86.{name}", _WORDS, pairs, _SHORTS([1] * _SHORTS.count)))
    wide = builder.sext(pairs, ir.VectorType(_WORDS.element, _SHORTS.count))
    return builder.add(sums, _add_neighbours(builder, wide))


@intrinsic
def empty_sums(_: Any, weights: Any) -> Any:
    """A panel of zeros, as a tuple of vectors."""
    panel = types.UniTuple(native(weights), _PANEL_VECTORS)
    return panel(weights), lambda context, *_: context.get_constant_null(panel)


@intrinsic
def add_products(_: Any, sums: Any, value: Any, weights: Any, offset: Any) -> Any:
    """sums + value * the panel at `offset`.

    With int32, each product is a dot product of four bytes, the value's from 0 to 127.
    """
    vector = sums.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        repeated, results = as_vector(context, builder, args[1], value, vector), []
        first = address_of(context, builder, weights, args[2], args[3], vector.llvm)
        for k, before in enumerate(cgutils.unpack_tuple(builder, args[0])):
            part = builder.load(builder.gep(first, [args[3].type(k)]), align=1, typ=vector.llvm)
            if vector.is_float:
                results.append(call(builder, f"llvm.fmuladd.{vector.suffix}", vector.llvm, repeated, part, before))
            else:
                results.append(_add_fours_of_products(builder, before, repeated, part))
        return context.make_tuple(builder, sums, results)

    return (sums(sums, value, weights, types.intp), emit) if weights.layout == "C" else None


@intrinsic
def as_floats(_: Any, value: Any) -> Any:
    floats = Vector(types.float32, value.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0] if value.is_float else builder.sitofp(args[0], floats.llvm)

    return floats(value), emit
