"""The types and operations that WGSL has. `routines` builds the rest from them.

WGSL lets a driver reassociate floats, fuse them, and assume that none is infinite or NaN. Drivers do: they turn
`(x + c) - c` into `x`, which the math library relies on to round. So every float constant and result passes
through `hide`, which adds to its bits a zero that is known only at run time. No two operations can then be merged.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.dtypes import DType, as_dtype, bool_, float32, float64, int32, int64, uint32, uint64
from ferrule.engines.webgpu.target import Target

#: The type of a 64-bit integer on an adapter that has none, with the low word first.
PAIR = "vec2<u32>"
_NATIVE = {bool_: "bool"} | {d: d.token for d in (int32, uint32, int64, uint64, float32, float64)}

#: For each float, its `hide`, and its constants from their bits.
HIDE = {
    "f32": """\
fn float_f32(a: u32) -> f32 { return bitcast<f32>(a + zero); }
fn hide_f32(a: f32) -> f32 { return float_f32(bitcast<u32>(a)); }""",
    "f64": """\
fn float_f64(a: u64) -> f64 { return bitcast<f64>(a + u64(zero)); }
fn hide_f64(a: f64) -> f64 { return float_f64(bitcast<u64>(a)); }""",
}


def is_pair(dtype: DType, target: Target) -> bool:
    return dtype in (int64, uint64) and not target.int64


def is_soft(dtype: DType, target: Target) -> bool:
    """Whether it is a float that the adapter lacks, which is then held as the integer of its bits."""
    return dtype is float64 and not target.float64


def is_small(dtype: DType) -> bool:
    """Whether it is held in a wider word: an integer as its value, and a float as its bits."""
    return dtype not in _NATIVE


def word_of(dtype: DType) -> DType:
    """The dtype that holds a value in a register."""
    return (int32 if dtype.kind == "i" else uint32) if is_small(dtype) else dtype


def unsigned(dtype: DType) -> DType:
    return as_dtype(f"uint{dtype.bits}")


def type_of(dtype: DType, target: Target) -> str:
    dtype = uint64 if is_soft(dtype, target) else dtype
    return PAIR if is_pair(dtype, target) else str(_NATIVE[word_of(dtype)])


def literal(value: Any, dtype: DType, target: Target) -> str:
    if dtype is bool_:
        return "true" if value else "false"
    if dtype.kind == "f":  # as bits, since WGSL has no way to write an infinity or a NaN
        with np.errstate(all="ignore"):
            code = int(np.array(value, dtype.numpy).view(f"u{dtype.itemsize}"))
        if is_small(dtype) or is_soft(dtype, target):
            return literal(code, unsigned(dtype), target)
        return f"float_{dtype.token}({code:#x}{'lu' if dtype is float64 else 'u'} /* {value} */)"
    if is_pair(dtype, target):
        return f"{PAIR}({value & 0xFFFFFFFF}u, {value >> 32 & 0xFFFFFFFF}u)"
    if value == -(1 << 63):  # whose digits alone would overflow
        return f"bitcast<i64>({-value}lu)"
    return f"i32({value})" if word_of(dtype) is int32 else f"{value}{_SUFFIXES[word_of(dtype)]}"


_SUFFIXES = {uint32: "u", int64: "li", uint64: "lu"}

#: By operation and kind of operand, an expression in `a`, `b` and `c`. Those with an underscore first are only
#: for routines, which keep their operands where WGSL and NumPy agree.
_TEMPLATES: dict[str, dict[str, str]] = {
    "add": {"iu": "a + b", "f": "HIDE(a + b)"},
    # Hiding `b` keeps `x - x` and `x == x` from being folded.
    "subtract": {"iu": "a - b", "f": "HIDE(a - HIDE(b))"},
    "multiply": {"iu": "a * b", "f": "HIDE(a * b)"},
    "equal": {"biu": "a == b", "f": "a == HIDE(b)"},
    "less": {"b": "!a & b", "iu": "a < b", "f": "a < HIDE(b)"},
    "less_equal": {"b": "!a | b", "iu": "a <= b", "f": "a <= HIDE(b)"},
    "maximum": {"b": "a | b", "iu": "max(a, b)"},
    "minimum": {"b": "a & b", "iu": "min(a, b)"},
    "and": {"biu": "a & b"},
    "or": {"biu": "a | b"},
    "xor": {"b": "a != b", "iu": "a ^ b"},
    "invert": {"b": "!a", "iu": "~a"},
    "_shift_left": {"iu": "a << b"},
    "_shift_right": {"iu": "a >> b"},
    "_quotient": {"u": "a / b", "f": "HIDE(a / HIDE(b))"},
    "_root": {"f": "HIDE(sqrt(a))"},
    "_fma": {"f": "HIDE(fma(a, b, c))"},
    "_floor": {"f": "floor(a)"},
    "_popcount": {"u": "countOneBits(a)"},
    "_leading_zeros": {"u": "countLeadingZeros(a)"},
}
_BY_KIND = {
    (name, kind): text
    for name, forms in _TEMPLATES.items()
    for kinds, text in forms.items()
    for kind in kinds
}
#: The two words of a 64-bit integer: where it is native, and where it is a pair.
_WORDS = {
    "_low": ("u32(a)", "a.x"),
    "_high": ("u32(a >> 32u)", "a.y"),
    "_join": ("u64(a) | (u64(b) << 32u)", f"{PAIR}(a, b)"),
}


def instruction(name: str, operand: DType, result: DType, target: Target) -> str | None:
    """The operation as a WGSL expression, if there is one. `operand` is the dtype of the first."""
    source, goal = type_of(operand, target), type_of(result, target)
    hide = f"hide_{goal}({{}})" if goal in HIDE else "{}"
    if name == "where":
        return "select(c, b, a)"
    if name in _WORDS:
        return _WORDS[name][not target.int64]
    if name == "_reinterpret":
        return "a" if source == goal else hide.format(f"bitcast<{goal}>(a)")
    if any(is_pair(dtype, target) or is_soft(dtype, target) for dtype in (operand, result)):
        return None
    if name == "_convert":
        return hide.format(f"{goal}(a)")
    template = None if is_small(operand) else _BY_KIND.get((name, operand.kind))
    return template and template.replace("HIDE", f"hide_{source}")
