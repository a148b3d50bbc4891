"""The kernel IR's operations as LLVM instructions, on scalars and vectors alike.

None has undefined behaviour: where LLVM leaves a case open, the result is NumPy's.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from ferrule.dtypes import DType, bool_
from ferrule.dtypes.promotion import integer_range
from ferrule.engines.llvm.text import Function, Value, lanes_of, like


def type_of(dtype: DType) -> str:
    """The type of a value in a register."""
    if dtype.kind == "f":
        return {16: "half", 32: "float", 64: "double"}[dtype.bits]
    return "i1" if dtype is bool_ else f"i{dtype.bits}"


def stored_type(dtype: DType) -> str:
    return "i8" if dtype is bool_ else type_of(dtype)


def literal(fn: Function, value: Any, dtype: DType, lanes: int | None = None) -> Value:
    # LLVM writes a constant of any width as the bits of the equal double.
    ref = "0x" + struct.pack(">d", value).hex() if dtype.kind == "f" else str(int(value))
    scalar = Value(fn, type_of(dtype), ref)
    return scalar if lanes is None else fn.splat(scalar, lanes)


def _instruction(name: str) -> Callable[..., Value]:
    return lambda a, *rest: a.fn.emit(a.type, ", ".join([f"{name} {a}", *(other.ref for other in rest)]))


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda *args: args[0].fn.intrinsic(name, *args)


def _compare(predicate: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.fn.emit(like(a.type, "i1"), f"{predicate} {a}, {b.ref}")


def _float_extreme(predicate: str) -> Callable[[Value, Value], Value]:
    """The inner select is x86's own instruction, which already keeps a NaN in its second operand."""
    return lambda a, b: _compare("fcmp uno")(a, a).select(a, _compare(predicate)(a, b).select(a, b))


def _bits(a: Value) -> int:
    return int(a.type.rstrip(">").rpartition("i")[2])


def _shift(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, count: count.below(_bits(a)).select(_instruction(name)(a, count), 0)


def _arithmetic_shift(a: Value, count: Value) -> Value:
    return a >> count.below(_bits(a)).select(count, _bits(a) - 1)


def _unsigned_division(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: b.ne(0).select(_instruction(name)(a, b.ne(0).select(b, 1)), 0)


def _signed_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Round down. Dividing by 0, or the least integer by -1, would raise a signal."""
    ordinary = b.ne(0) & b.ne(-1)
    divisor = ordinary.select(b, 1)
    quotient, remainder = _instruction("sdiv")(a, divisor), _instruction("srem")(a, divisor)
    overshot = remainder.ne(0) & ((remainder ^ b) < 0)
    return ordinary.select(overshot.select(quotient - 1, quotient), a * b), overshot.select(
        remainder + b, remainder
    )


def _multiply_high(extend: str) -> Callable[[Value, Value], Value]:
    def emit(a: Value, b: Value) -> Value:
        wide = f"i{2 * _bits(a)}"
        return (a.convert(extend, wide) * b.convert(extend, wide) >> _bits(a)).convert(
            "trunc", f"i{_bits(a)}"
        )

    return emit


#: For each operation, its emitter by the kinds of dtype that it serves. The math library has the rest.
_NATIVE: dict[str, dict[str, Callable[..., Value]]] = {
    "add": {"f": _instruction("fadd"), "iu": _instruction("add")},
    "subtract": {"f": _instruction("fsub"), "iu": _instruction("sub")},
    "multiply": {"f": _instruction("fmul"), "iu": _instruction("mul")},
    "divide": {"f": _instruction("fdiv")},
    "fma": {"f": _intrinsic("fma")},
    "floor_divide": {"i": lambda a, b: _signed_divmod(a, b)[0], "u": _unsigned_division("udiv")},
    "remainder": {"i": lambda a, b: _signed_divmod(a, b)[1], "u": _unsigned_division("urem")},
    "negative": {"f": _instruction("fneg"), "iu": lambda a: a * -1},
    "abs": {"f": _intrinsic("fabs"), "i": lambda a: (a < 0).select(a * -1, a), "u": lambda a: a},
    "maximum": {
        "f": _float_extreme("fcmp ogt"),
        "i": _intrinsic("smax"),
        "u": _intrinsic("umax"),
        "b": _instruction("or"),
    },
    "minimum": {
        "f": _float_extreme("fcmp olt"),
        "i": _intrinsic("smin"),
        "u": _intrinsic("umin"),
        "b": _instruction("and"),
    },
    "sqrt": {"f": _intrinsic("sqrt")},
    "floor": {"f": _intrinsic("floor")},
    "ceil": {"f": _intrinsic("ceil")},
    "trunc": {"f": _intrinsic("trunc")},
    "round": {"f": _intrinsic("rint")},
    "copysign": {"f": _intrinsic("copysign")},
    "equal": {"f": _compare("fcmp oeq"), "biu": _compare("icmp eq")},
    "not_equal": {"f": _compare("fcmp une"), "biu": _compare("icmp ne")},
    "less": {"f": _compare("fcmp olt"), "i": _compare("icmp slt"), "bu": _compare("icmp ult")},
    "less_equal": {"f": _compare("fcmp ole"), "i": _compare("icmp sle"), "bu": _compare("icmp ule")},
    "and": {"biu": _instruction("and")},
    "or": {"biu": _instruction("or")},
    "xor": {"biu": _instruction("xor")},
    "invert": {"biu": Value.__invert__},
    "shift_left": {"iu": _shift("shl")},
    "shift_right": {"i": _arithmetic_shift, "u": _shift("lshr")},
    "popcount": {"iu": _intrinsic("ctpop")},
    "leading_zeros": {"iu": lambda a: a.fn.intrinsic("ctlz", a, a.fn.constant(0, "i1"))},
    "rotate_left": {"iu": lambda a, count: a.fn.intrinsic("fshl", a, a, count)},
    "rotate_right": {"iu": lambda a, count: a.fn.intrinsic("fshr", a, a, count)},
    "multiply_high": {"i": _multiply_high("sext"), "u": _multiply_high("zext")},
    "where": {"b": Value.select},
    "copy": {"biuf": lambda a: a},
}
_BY_KIND = {
    (name, kind): emit for name, forms in _NATIVE.items() for kinds, emit in forms.items() for kind in kinds
}


def native(name: str, operand: DType, result: DType) -> Callable[..., Value] | None:
    """The emitter of an operation whose first operand is an `operand`, if LLVM has it."""
    if name == "cast":
        return lambda value: _cast(value, operand, result)
    if name == "bitcast":
        return lambda value: value.convert("bitcast", type_of(result))
    return _BY_KIND.get((name, operand.kind))


def _cast(value: Value, source: DType, target: DType) -> Value:
    if target is bool_:
        return _BY_KIND["not_equal", source.kind](value, literal(value.fn, 0, source, lanes_of(value.type)))
    if source.kind == "f":
        if target.kind != "f":
            return _saturate(value, source, target)
        instruction = "fpext" if target.bits > source.bits else "fptrunc"
    elif target.kind == "f":
        instruction = "sitofp" if source.kind == "i" else "uitofp"
    else:
        instruction = "trunc" if target.bits < source.bits else "sext" if source.kind == "i" else "zext"
    return value.convert(instruction, type_of(target))


def _saturate(value: Value, source: DType, target: DType) -> Value:
    """LLVM's own saturating conversion goes lane by lane on x86."""
    low, high = integer_range(target)
    floor, beyond = (
        literal(value.fn, float(bound), source, lanes_of(value.type)) for bound in (low, high + 1)
    )
    clamped = _compare("fcmp ogt")(value, floor).select(value, floor)
    converted = clamped.convert("fptosi" if target.kind == "i" else "fptoui", type_of(target))
    inside = _compare("fcmp olt")(value, beyond).select(converted, high)
    return _compare("fcmp ord")(value, value).select(inside, 0)
