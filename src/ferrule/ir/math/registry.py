"""Which operations the library defines, and for which dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from ferrule.dtypes import DType
from ferrule.ir.builder import Builder, Value
from ferrule.ir.nodes import Function
from ferrule.ir.operations import OPERATIONS

Definition = TypeVar("Definition", bound=Callable[..., Value])

_DEFINITIONS: dict[tuple[str, str], Callable[..., Value]] = {}


def defines(name: str, kinds: str = "f") -> Callable[[Definition], Definition]:
    """Register the decorated function as the operation `name` for dtypes of these kinds."""

    def register(definition: Definition) -> Definition:
        _DEFINITIONS.update({(name, kind): definition for kind in kinds})
        return definition

    return register


@functools.cache
def library_function(name: str, dtype: DType) -> Function | None:
    """The operation on operands of `dtype`, or None if engines emit it themselves."""
    definition = _DEFINITIONS.get((name, dtype.kind))
    if definition is None:
        return None
    builder = Builder()
    parameters = [builder.scalar(dtype, "x") for _ in range(OPERATIONS[name].arity)]
    return builder.function(f"{name}_{dtype.label}", definition(*parameters))
