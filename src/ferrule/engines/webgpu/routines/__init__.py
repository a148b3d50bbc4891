"""Operations that WGSL lacks, or defines otherwise than NumPy, written as kernel IR over those that it has."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ferrule.dtypes import DType, bool_, float32, int32, uint32
from ferrule.engines.webgpu.instructions import is_pair, is_small, is_soft
from ferrule.engines.webgpu.routines import conversions, doubles, floats, integers, pairs
from ferrule.engines.webgpu.target import Target
from ferrule.ir.builder import Builder, Value
from ferrule.ir.math import library_function
from ferrule.ir.nodes import Function

_ANY: dict[str, Callable[..., Value]] = {
    "copy": lambda a: a,
    "not_equal": lambda a, b: ~a.eq(b),  # WGSL's own is false beside a NaN on some adapters
}


@functools.cache
def routine(name: str, operands: tuple[DType, ...], result: DType, target: Target) -> Function | None:
    definition = _definition(name, operands[0], result, target)
    if definition is None and is_soft(operands[0], target):  # which a driver would take minutes to compile
        error = target.storage_status(operands[0])._refusal(operands[0], "webgpu")
        error.message += f", and this program takes {name} of one"
        error.fix = "make the operand a float32 array first; a Python float is a float64"
        raise error
    if definition is None:
        return library_function(name, operands[0])
    builder = Builder()
    return builder.function(name, definition(*(builder.scalar(dtype, "x") for dtype in operands)))


def _definition(name: str, operand: DType, result: DType, target: Target) -> Callable[..., Value] | None:
    if name == "cast":
        return lambda x: conversions.cast(x, result, target)
    if name == "bitcast":
        return lambda x: conversions.bitcast(x, result)
    if name in _ANY:
        return _ANY[name]
    if name == "_convert":  # where there is no instruction
        return lambda x: doubles.convert(x, result)
    if is_soft(operand, target) and name in doubles.DEFINITIONS:
        return doubles.DEFINITIONS[name]
    if is_pair(operand, target) and name in pairs.DEFINITIONS:
        return pairs.DEFINITIONS[name]
    if operand.kind in "iu" and name in integers.OF_ANY_WIDTH:
        return integers.OF_ANY_WIDTH[name]
    if is_small(operand):
        return None if name == "nextafter" else functools.partial(_widened, name)
    return (floats.definitions(operand, target) if operand.kind == "f" else integers.DEFINITIONS).get(name)


def _widened(name: str, *args: Value) -> Value:
    dtype = args[0].dtype
    first, *rest = (x.cast({"f": float32, "i": int32, "u": uint32}[dtype.kind]) for x in args)
    result = first.apply(name, *rest)
    return result if result.dtype is bool_ else result.cast(dtype)
