"""Four float64 lanes as one value in compiled code, and memory by its address.

Numba does not vectorise a recurrence such as a banded solve across problems by itself.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 4

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_QUAD = type("Quad", (types.Type,), {})("quad")

#: For a function that kernels call.
compiled: Any = numba.njit(
    error_model="numpy",
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    no_rewrites=True,
)


@register_model(type(_QUAD))
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _QUAD:
        return value
    scalar, vector = context.cast(builder, value, kind, types.float64), _VECTOR(ir.Undefined)
    for lane in range(LANES):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


def _define(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            operands = [_vector(context, builder, *pair) for pair in pairs]
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return _QUAD(left, right), generate

    @overload(function, jit_options={"_nrt": False})
    def _(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if _QUAD in (left, right) else None


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define(getattr(operator, _name), _instruction)


@intrinsic
def _splat(_: Any, value: Any) -> Any:
    return _QUAD(value), lambda context, builder, _, args: _vector(context, builder, args[0], value)


def _memory(element: Any) -> Any:
    @intrinsic
    def at(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return at


splat: Any = _splat
#: Quads must lie on multiples of 32 bytes, as torch's allocations do.
quads_at, reals_at, ints_at = map(_memory, (_QUAD, types.float64, types.int64))
