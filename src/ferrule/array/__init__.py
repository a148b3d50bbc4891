"""`Array`, and the functions of the Array API namespace."""

# `core` and the modules behind its methods import each other, and `core` has to start.
from ferrule.array import core

__all__ = ["core"]
