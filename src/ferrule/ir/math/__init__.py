"""The math library: operations that engines get as kernel IR rather than as instructions."""

from __future__ import annotations

from ferrule.ir.math import exponential
from ferrule.ir.math.registry import library_function

__all__ = ["exponential", "library_function"]
