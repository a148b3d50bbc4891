"""The math library: operations that engines get as kernel IR rather than as instructions."""

from __future__ import annotations

from ferrule.ir.math import arithmetic, error_function, exponential, logarithm, power, trigonometric
from ferrule.ir.math.registry import library_function

__all__ = [
    "arithmetic",
    "error_function",
    "exponential",
    "library_function",
    "logarithm",
    "power",
    "trigonometric",
]
