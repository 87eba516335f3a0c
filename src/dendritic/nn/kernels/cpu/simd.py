# mypy: disable-error-code="no-untyped-def"
"""Sixteen float32 lanes as a numba value, loaded from and stored to float32 or bfloat16.

numba's own vectoriser gives up on the short channel loops of a convolution, and it has no
bfloat16. LLVM splits these vectors into whatever registers the CPU has.

Memory is named by an address and an element offset. `kind` is a value whose type tells the
element type: `F32`, or `BF16` where `NATIVE_BF16` holds. A *word* is 32 bits: one float32, or
two bfloat16 that are neighbours along the dimension that a matrix product sums over.
"""

import operator

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
NATIVE_BF16 = "+avx512bf16" in _FEATURES
LANES = 16
# A product's tile of accumulators fills the registers: 24 of AVX-512's 32, 12 of AVX2's 16.
TILE_ROWS, TILE_VECTORS = (8, 3) if "+avx512f" in _FEATURES else (6, 1)
F32, BF16 = np.float32(0), np.uint16(0)

inline = njit(forceinline=True, error_model="numpy")
subroutine = njit(error_model="numpy")


class _BFloatType(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
_FLOATS, _WORDS, _HALVES = (ir.VectorType(t, LANES) for t in (ir.FloatType(), _I32, _I16))
_BFLOATS, _BFLOAT_PAIRS = (ir.VectorType(_BFloatType(), n) for n in (LANES, 2 * LANES))
_INT = types.int64


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="DendriticVector")


_VECTOR = Vector()
register_model(Vector)(lambda manager, type_: models.PrimitiveModel(manager, type_, _FLOATS))


def _indices(values):
    return ir.Constant(ir.VectorType(_I32, len(values)), list(values))


def _call(builder, name, result, *arguments):
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _broadcast(builder, scalar, lanes=LANES):
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(blank, scalar, _I32(0))
    return builder.shuffle_vector(first, blank, _indices([0] * lanes))


def _pointer(builder, type_, address, offset, itemsize=4):
    return builder.inttoptr(
        builder.add(address, builder.mul(offset, _I64(itemsize))), type_.as_pointer()
    )


def _masked(builder, stored, address, offset, count, value=None):
    """Load the first `count` lanes, or store them if `value` is given."""
    is_float = stored.element != _I16
    pointer = _pointer(builder, stored, address, offset, 4 if is_float else 2)
    limit = _broadcast(builder, builder.trunc(count, _I32), stored.count)
    mask = builder.icmp_signed("<", _indices(range(stored.count)), limit)
    suffix = f"v{stored.count}{'f32' if is_float else 'i16'}.p0"
    if value is None:
        arguments = (pointer, _I32(1), mask, ir.Constant(stored, None))
        return _call(builder, f"llvm.masked.load.{suffix}", stored, *arguments)
    arguments = (value, pointer, _I32(1), mask)
    return _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), *arguments)


def _round_to_halves(builder, vector):
    rounded = _call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", _BFLOATS, vector)
    return builder.bitcast(rounded, _HALVES)


@intrinsic
def splat(typing, value):
    """`value` in every lane."""
    return _VECTOR(types.float32), lambda context, builder, _, args: _broadcast(builder, args[0])


@intrinsic
def repeat_three(typing, vector):
    """The first three lanes, over and over."""
    return _VECTOR(_VECTOR), lambda context, builder, _, args: builder.shuffle_vector(
        args[0], args[0], _indices([lane % 3 for lane in range(LANES)])
    )


@intrinsic
def per_word(typing, kind):
    """How many elements of this kind a word holds."""
    return _INT(kind), lambda *_: _I64(1 if kind == types.float32 else 2)


@intrinsic
def integers(typing, address):
    """Memory as an indexable row of int64."""
    pointer = types.CPointer(_INT)
    return pointer(_INT), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@intrinsic
def prefetch(typing, address):
    """Start loading a cache line. Any address is safe."""

    def generate(context, builder, signature, args):
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(2), _I32(1))
        return context.get_dummy_value()

    return types.void(_INT), generate


@intrinsic
def _load(typing, kind, address, offset, count):
    def generate(context, builder, signature, args):
        if kind == types.float32:
            return _masked(builder, _FLOATS, *args[1:])
        words = builder.zext(_masked(builder, _HALVES, *args[1:]), _WORDS)
        return builder.bitcast(builder.shl(words, _indices([16] * LANES)), _FLOATS)

    return _VECTOR(kind, _INT, _INT, _INT), generate


@intrinsic
def _store(typing, kind, address, offset, vector, count):
    def generate(context, builder, signature, args):
        value = args[3] if kind == types.float32 else _round_to_halves(builder, args[3])
        _masked(builder, value.type, args[1], args[2], args[4], value)
        return context.get_dummy_value()

    return types.void(kind, _INT, _INT, _VECTOR, _INT), generate


@inline
def load(kind, address, offset):
    return _load(kind, address, offset, LANES)


@inline
def store(kind, address, offset, vector):
    _store(kind, address, offset, vector, LANES)


@inline
def load_first(kind, address, offset, count):
    """Up to `count` elements. The other lanes are 0."""
    # Without AVX-512 a mask is slow, so only a row's tail pays for one.
    if count >= LANES:
        return load(kind, address, offset)
    return _load(kind, address, offset, count)


@inline
def store_first(kind, address, offset, vector, count):
    if count >= LANES:
        store(kind, address, offset, vector)
    else:
        _store(kind, address, offset, vector, count)


@intrinsic
def store_half(typing, kind, address, offset, vector, half):
    """Bfloat16 into `half` 0 or 1 of sixteen words. Writing the first half clears the second."""

    def generate(context, builder, signature, args):
        _, address, offset, vector, half = args
        if kind != types.float32:
            half, stored = builder.trunc(half, _I32), ir.VectorType(_I16, 2 * LANES)
            low = builder.zext(_round_to_halves(builder, vector), _WORDS)
            placed = builder.shl(low, _broadcast(builder, builder.mul(half, _I32(16))))
            bits = builder.select(builder.trunc(half, ir.IntType(1)), _I32(0xAAAAAAAA), _I32(-1))
            mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), 2 * LANES))
            pointer = _pointer(builder, stored, address, offset)
            arguments = (builder.bitcast(placed, stored), pointer, _I32(1), mask)
            _call(builder, f"llvm.masked.store.v{2 * LANES}i16.p0", ir.VoidType(), *arguments)
        return context.get_dummy_value()

    return types.void(kind, _INT, _INT, _VECTOR, _INT), generate


@intrinsic
def words(typing, kind, first, second):
    """For bfloat16, each lane of both vectors in one word. For float32, `first`."""

    def generate(context, builder, signature, args):
        if kind == types.float32:
            return args[1]
        halves = [_round_to_halves(builder, vector) for vector in args[1:]]
        order = _indices([lane + side for lane in range(LANES) for side in (0, LANES)])
        return builder.bitcast(builder.shuffle_vector(*halves, order), _FLOATS)

    return _VECTOR(kind, _VECTOR, _VECTOR), generate


@intrinsic
def transpose(typing, kind, source, offset, stride, rows, count, target):
    """Write a 16 × 16 block of words transposed. Past `rows` rows and `count` elements it is 0."""

    def generate(context, builder, signature, args):
        _, source, offset, stride, rows, count, target = args
        stored = _FLOATS if kind == types.float32 else ir.VectorType(_I16, 2 * LANES)
        block = []
        for row in map(_I64, range(LANES)):
            wanted = builder.select(builder.icmp_signed("<", row, rows), count, _I64(0))
            at = builder.add(offset, builder.mul(row, stride))
            block.append(builder.bitcast(_masked(builder, stored, source, at, wanted), _FLOATS))
        for _ in range(4):  # four perfect shuffles transpose sixteen rows
            block = [
                builder.shuffle_vector(
                    block[row],
                    block[row + 8],
                    _indices([half + lane + side for lane in range(8) for side in (0, LANES)]),
                )
                for row in range(8)
                for half in (0, 8)
            ]
        for row, vector in enumerate(block):
            builder.store(vector, _pointer(builder, _FLOATS, target, _I64(row * LANES)), align=4)
        return context.get_dummy_value()

    return types.void(kind, *[_INT] * 6), generate


def _multiply_add(builder, kind, left, right, total):
    if kind == types.float32:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, total)
    pairs = [builder.bitcast(vector, _BFLOAT_PAIRS) for vector in (left, right)]
    return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, total, *pairs)


def tile_product(vectors: int):
    """`c = a @ b` or `c += a @ b` for TILE_ROWS rows and `vectors` vectors, held in registers."""

    @intrinsic
    def product(typing, kind, a, a_row, a_step, b, b_step, b_vector, c, c_row, depth, adding):
        def generate(context, builder, signature, args):
            _, a, a_row, a_step, b, b_step, b_vector, c, c_row, depth, adding = args

            def at(type_, address, *terms):
                products = [builder.mul(index, stride) for index, stride in terms]
                return _pointer(builder, type_, address, builder.add(*products))

            cells = [(row, v) for row in range(TILE_ROWS) for v in range(vectors)]
            home = {
                (row, v): at(_FLOATS, c, (_I64(row), c_row), (_I64(v), _I64(LANES)))
                for row, v in cells
            }
            total = {cell: cgutils.alloca_once(builder, _FLOATS) for cell in cells}
            for cell in cells:
                builder.store(ir.Constant(_FLOATS, None), total[cell])
            with builder.if_then(adding):
                for cell in cells:
                    builder.store(builder.load(home[cell], align=4), total[cell])
            with cgutils.for_range(builder, depth) as loop:
                right = [
                    builder.load(at(_FLOATS, b, (loop.index, b_step), (_I64(v), b_vector)), align=4)
                    for v in range(vectors)
                ]
                for row in range(TILE_ROWS):
                    word = at(_FLOATS.element, a, (loop.index, a_step), (_I64(row), a_row))
                    left = _broadcast(builder, builder.load(word))
                    for v in range(vectors):
                        so_far = builder.load(total[row, v])
                        updated = _multiply_add(builder, kind, left, right[v], so_far)
                        builder.store(updated, total[row, v])
            for cell in cells:
                builder.store(builder.load(total[cell]), home[cell], align=4)
            return context.get_dummy_value()

        return types.void(kind, *[_INT] * 9, types.boolean), generate

    return product


def _define(instruction: str, *operators) -> None:
    @intrinsic
    def apply(typing, left, right):
        def generate(context, builder, signature, args):
            return getattr(builder, instruction)(*args, flags=["contract"])

        return _VECTOR(_VECTOR, _VECTOR), generate

    for python_operator in operators:

        @overload(python_operator, jit_options={"forceinline": True})
        def _(left, right):
            if left == right == _VECTOR:
                return lambda left, right: apply(left, right)


_define("fadd", operator.add, operator.iadd)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)
