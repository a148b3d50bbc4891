"""The two routines that LLVM calls to convert `half` on an x86 without F16C. No library is sure to have them."""

from __future__ import annotations

from ferrule.dtypes import float32
from ferrule.engines.llvm.operations import literal
from ferrule.engines.llvm.text import Function, Module, Value

#: `float` has this many more bits of fraction, and this much more bias, in the place of its exponent.
_SHIFT, _REBIAS = 13, (127 - 15) << 23
_INFINITY, _HALF_INFINITY = 0x7F800000, 0x7C00
#: Floats from 0.5 to 1 are as far apart as subnormal halves, so adding 0.5 lines their bits up.
_ALIGNER, _ALIGNER_BITS = 0.5, 0x3F000000


def conversions() -> str:
    module = Module()
    _extend(module.function("__extendhfsf2", "float", ["half"], "internal"))
    _truncate(module.function("__truncsfhf2", "half", ["float"], "internal"))
    return str(module)


def _aligned(bits: Value, instruction: str) -> Value:
    fn = bits.fn
    moved = fn.emit(
        "float", f"{instruction} {bits.convert('bitcast', 'float')}, {literal(fn, _ALIGNER, float32).ref}"
    )
    return moved.convert("bitcast", "i32")


def _extend(fn: Function) -> None:
    bits = fn.args[0].convert("bitcast", "i16").convert("zext", "i32")
    size = bits & 0x7FFF
    finite = (size < 0x400).select(_aligned(size + _ALIGNER_BITS, "fsub"), (size << _SHIFT) + _REBIAS)
    wide = (size < _HALF_INFINITY).select(finite, size << _SHIFT | _INFINITY)
    fn.ret((wide | (bits & 0x8000) << 16).convert("bitcast", "float"))


def _truncate(fn: Function) -> None:
    bits = fn.args[0].convert("bitcast", "i32")
    size = bits & 0x7FFFFFFF
    # Just under half a step, and the rest of it if the result would be odd: ties go to even.
    normal = (size - _REBIAS + ((1 << _SHIFT - 1) - 1) + (size >> _SHIFT & 1)) >> _SHIFT
    is_subnormal = size < _REBIAS + (1 << 23)
    number = is_subnormal.select(_aligned(size, "fadd") - _ALIGNER_BITS, normal.min(_HALF_INFINITY))
    narrow = (size <= _INFINITY).select(number, _HALF_INFINITY | 0x200) | (bits >> 16 & 0x8000)
    fn.ret(narrow.convert("trunc", "i16").convert("bitcast", "half"))
