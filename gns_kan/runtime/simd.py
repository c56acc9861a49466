"""Fixed-length vectors of float32 or float64 for Numba, which has no explicit SIMD of its own.

LLVM maps them to whatever registers the CPU has. `+`, `-`, `*` and `/` take vectors and numbers. Memory is
addressed by a flat offset from a pointer or into a contiguous array, and is not checked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model


class FloatVector(types.Type):
    def __init__(self, count: int, dtype: types.Type) -> None:
        self.count = count
        self.dtype = dtype
        super().__init__(name=f"FloatVector({count}, {dtype})")


@register_model(FloatVector)
class _FloatVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: FloatVector) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def _shuffle(builder: ir.IRBuilder, vector: ir.Value, indices: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(indices))(indices))


def _as_vector(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, kind: types.Type, like: FloatVector
) -> ir.Value:
    """A vector as it is, or a number repeated to fill one."""
    if isinstance(kind, FloatVector):
        return value
    number = context.cast(builder, value, kind, like.dtype)
    single = builder.insert_element(ir.VectorType(number.type, 1)(ir.Undefined), number, ir.IntType(32)(0))
    return _shuffle(builder, single, [0] * like.count)


def _binary(emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> Any:
    """A function of two vectors, or of a vector and a number, whose instructions `emit` writes."""

    @intrinsic
    def function(typing: Any, a: types.Type, b: types.Type) -> Any:
        result = a if isinstance(a, FloatVector) else b

        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *pair, result) for pair in pairs))

        return result(a, b), generate

    return function


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value, **options: Any) -> ir.Value:
    """Call the LLVM intrinsic `name`, in its form for the vector that is the last of the `values`."""
    kind = ir.FunctionType(result, [value.type for value in values])
    vector = values[-1].type
    form = f"v{vector.count}{vector.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{form}")
    return builder.call(function, values, **options)


def _define_operator(symbol: Any, instruction: str) -> None:
    function = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def implementation(a, b):  # type: ignore[no-untyped-def]  # Numba compares annotations with the lambda's
        if isinstance(a, FloatVector) or isinstance(b, FloatVector):
            return lambda a, b: function(a, b)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

# Where `a` is NaN these two give `b`, so an index that is clamped with them is always in range.
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
copysign = _binary(lambda builder, a, b: _call(builder, "copysign", a.type, a, b))


@intrinsic
def floor(typing: Any, a: types.Type) -> Any:
    return a(a), lambda context, builder, signature, values: _call(builder, "floor", values[0].type, *values)


@intrinsic
def heaviside(typing: Any, a: types.Type) -> Any:
    """1 where the vector is above 0, and 0 elsewhere."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        kind = values[0].type
        return builder.select(builder.fcmp_ordered(">", values[0], kind(None)), kind([1.0] * a.count), kind(None))

    return a(a), generate


@intrinsic
def sqrt(typing: Any, a: types.Type) -> Any:
    return a(a), lambda context, builder, signature, values: _call(builder, "sqrt", values[0].type, *values)


@intrinsic
def pack(typing: Any, a: types.Type, b: types.Type, c: types.Type, d: types.Type) -> Any:
    """A vector of four float64."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        vector = ir.VectorType(ir.DoubleType(), 4)(ir.Undefined)
        for place, value in enumerate(values):
            vector = builder.insert_element(vector, value, ir.IntType(32)(place))
        return vector

    return FloatVector(4, types.float64)(*[types.float64] * 4), generate


@intrinsic
def element(typing: Any, a: types.Type, place: types.Type) -> Any:
    return a.dtype(a, types.intp), lambda context, builder, signature, values: builder.extract_element(*values)


@intrinsic
def total(typing: Any, a: types.Type) -> Any:
    """The sum of a float32 vector's elements."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        start = ir.FloatType()(-0.0)
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), start, *values, fastmath=["reassoc"])

    return types.float32(a), generate


def _halves_added(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    half = vector.type.count // 2
    lower = _shuffle(builder, vector, list(range(half)))
    upper = _shuffle(builder, vector, list(range(half, 2 * half)))
    return builder.fadd(lower, upper, flags=["contract"])


@intrinsic
def folded(typing: Any, a: types.Type) -> Any:
    """A vector of 8 with the same sum as one of 16, 32 or 64."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        vector = values[0]
        while vector.type.count > 8:
            vector = _halves_added(builder, vector)
        return vector

    return FloatVector(8, a.dtype)(a), generate


@intrinsic
def totals(typing: Any, a: types.Type) -> Any:
    """The sums of the 8 runs of 8 in a vector of 64."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        def added(a: ir.Value, b: ir.Value, *picks: list[int]) -> ir.Value:
            return builder.fadd(*[builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), 8)(p)) for p in picks])

        runs = [_shuffle(builder, values[0], list(range(start, start + 8))) for start in range(0, 64, 8)]
        runs = [added(runs[k], runs[k + 4], [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]) for k in range(4)]
        while len(runs) > 1:
            pairs = zip(runs[::2], runs[1::2], strict=True)
            runs = [added(*pair, [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]) for pair in pairs]
        return runs[0]

    return FloatVector(8, a.dtype)(a), generate


@intrinsic
def as_exponents(typing: Any, a: types.Type) -> Any:
    """The float32 whose exponent fields are the lowest 8 bits of those given."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        bits = ir.VectorType(ir.IntType(32), a.count)
        return builder.bitcast(builder.shl(builder.bitcast(values[0], bits), bits([23] * a.count)), values[0].type)

    return a(a), generate


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value], kind: ir.Type
) -> ir.Value:
    """A pointer to `kind`, from the array or pointer and the offset that are the first two `values`."""
    data = values[0]
    if isinstance(signature.args[0], types.Array):
        data = context.make_array(signature.args[0])(context, builder, data).data
    return builder.bitcast(builder.gep(data, [values[1]]), kind.as_pointer())


def _pointer_to(dtype: types.Type) -> Any:
    @intrinsic
    def pointer(typing: Any, address: types.Type) -> Any:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(dtype)(types.intp), generate

    return pointer


# Pointers, from an address such as a tensor's `data_ptr()`. They do not keep their memory alive.
floats_at = _pointer_to(types.float32)
integers_at = _pointer_to(types.int64)


def tuple_reader(kind: Any) -> Any:
    """For a named tuple of integers, a function that takes a pointer to rows of int64, and reads the row given."""
    tuple_type = types.NamedUniTuple(types.int64, len(kind._fields), kind)

    @intrinsic
    def read(typing: Any, pointer: types.Type, row: types.Type) -> Any:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            row_type = context.get_value_type(tuple_type)
            rows = builder.bitcast(values[0], row_type.as_pointer())
            return builder.load(builder.gep(rows, [values[1]], source_etype=row_type), typ=row_type)

        return tuple_type(pointer, types.intp), generate

    return read


@intrinsic
def shifted(typing: Any, array: types.Type, offset: types.Type) -> Any:
    """A pointer to the value at `offset`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return _address(context, builder, signature, values, context.get_value_type(array.dtype))

    return types.CPointer(array.dtype)(array, types.intp), generate


def _read(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
    kind = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature, values, kind), align=4, typ=kind)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: types.Type, offset: types.Type, count: types.Type) -> Any:
    """`count` values from `offset` on. `count` is a compile-time constant."""
    if isinstance(count, types.IntegerLiteral):
        return FloatVector(count.literal_value, array.dtype)(array, types.intp, count), _read


@intrinsic
def item(typing: Any, array: types.Type, offset: types.Type) -> Any:
    """The one value at `offset`."""
    return array.dtype(array, types.intp), _read


@intrinsic
def store(typing: Any, array: types.Type, offset: types.Type, a: types.Type) -> Any:
    """Write a vector, or one number of the array's dtype, at `offset`."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=4)

    return types.void(array, types.intp, a), generate


@intrinsic
def prefetch(typing: Any, address: types.Type) -> Any:
    """Start to bring the memory at this address into the second-level cache. It need not exist."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        arguments = [builder.inttoptr(values[0], cgutils.voidptr_t), *map(ir.IntType(32), (0, 2, 1))]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(types.intp), generate


@intrinsic
def as_indices(typing: Any, a: types.Type) -> Any:
    """A vector of whole numbers as the bits of int32, to `store` and then read with `index`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.bitcast(builder.fptosi(values[0], ir.VectorType(ir.IntType(32), a.count)), values[0].type)

    return a(a), generate


@intrinsic
def index(typing: Any, array: types.Type, offset: types.Type) -> Any:
    """The int32 at `offset`. Converting a float would wait behind the arithmetic, and delay the loads that need it."""
    return types.int32(array, types.intp), _read
