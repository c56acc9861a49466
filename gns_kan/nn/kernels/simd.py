"""Fixed-length float32 vectors for Numba, which has no explicit SIMD of its own.

LLVM maps them to whatever registers the CPU has. `+`, `-` and `*` take vectors and numbers. Memory is
addressed by a flat offset into a contiguous float32 array, which is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"Lanes({count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


def _shuffle(builder: Any, vector: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(indices))(indices))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, count: int) -> Any:
    if isinstance(kind, Lanes):
        return value
    number = context.cast(builder, value, kind, types.float32)
    single = builder.insert_element(ir.VectorType(ir.FloatType(), 1)(ir.Undefined), number, ir.IntType(32)(0))
    return _shuffle(builder, single, [0] * count)


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def function(typing: Any, a: Any, b: Any) -> Any:
        result = a if isinstance(a, Lanes) else b

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *pair, result.count) for pair in pairs))

        return result(a, b), generate

    return function


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{values[-1].type.count}f32")
    return builder.call(function, values, **options)


def _define_operator(symbol: Any, instruction: str) -> None:
    function = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def implementation(a, b):  # type: ignore[no-untyped-def]  # Numba compares annotations with the lambda's
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return lambda a, b: function(a, b)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

# Where `a` is NaN these two give `b`, so an index that is clamped with them is always in range.
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
copysign = _binary(lambda builder, a, b: _call(builder, "copysign", a.type, a, b))


@intrinsic
def floor(typing: Any, a: Any) -> Any:
    return a(a), lambda context, builder, signature, values: _call(builder, "floor", values[0].type, *values)


@intrinsic
def total(typing: Any, a: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = ir.FloatType()(-0.0)
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), start, *values, fastmath=["reassoc"])

    return types.float32(a), generate


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), kind.as_pointer())


def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature, values, kind), align=4, typ=kind)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """`count` values from `offset` on. `count` is a compile-time constant."""
    if isinstance(count, types.IntegerLiteral):
        return Lanes(count.literal_value)(array, types.intp, count), _read


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """The one value at `offset`."""
    return types.float32(array, types.intp), _read


@intrinsic
def store(typing: Any, array: Any, offset: Any, a: Any) -> Any:
    """Write a vector, or one float32, at `offset`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=4)

    return types.void(array, types.intp, a), generate


@intrinsic
def as_indices(typing: Any, a: Any) -> Any:
    """Whole numbers, in a form to `store` and then read with `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.fptosi(values[0], ir.VectorType(ir.IntType(32), a.count)), values[0].type)

    return a(a), generate


@intrinsic
def index(typing: Any, array: Any, offset: Any) -> Any:
    """Unlike converting a float, this does not queue behind the arithmetic, so loads that need it start early."""
    return types.int32(array, types.intp), _read
