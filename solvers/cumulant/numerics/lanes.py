"""Eight doubles as one value inside a kernel, which LLVM maps to the machine's vector registers.

Numba vectorises only loops, and not one that is this short or that reads and writes the same array.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

LANES = 8
intrinsic: Callable[[Any], Any] = extending.intrinsic  # callers leave out the typing context
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]], source_etype=_VECTOR)


@intrinsic
def load(typing: Any, rows: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return _lanes(rows, types.int64), emit


@intrinsic
def store(typing: Any, rows: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(rows, types.int64, _lanes), emit


@intrinsic
def repeat(typing: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float64), emit


def _operation(build: Callable[[Any, Any, Any], Any]) -> Any:
    def define(typing: Any, first: Any, second: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda context, builder, signature, arguments: build(builder, *arguments)

    return intrinsic(define)


plus = _operation(lambda builder, a, b: builder.fadd(a, b))
times = _operation(lambda builder, a, b: builder.fmul(a, b))
over = _operation(lambda builder, a, b: builder.fdiv(a, b))
greater = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
lesser = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
or_else = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, _VECTOR(None)), a, b))
