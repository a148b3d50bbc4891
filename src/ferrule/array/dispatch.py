"""Applying a primitive: in NumPy at once, or as a node when a graph is being built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ferrule.array import core
from ferrule.array.tracing import Trace, Traced, active, check_owner
from ferrule.errors import Phase
from ferrule.errors.sites import public
from ferrule.graph import Node, Primitive, sources
from ferrule.graph.literal import Literal
from ferrule.graph.node import sizes_in

P = ParamSpec("P")
R = TypeVar("R")


def apply(primitive: Primitive, *arrays: core.Array, **attrs: Any) -> core.Array:
    trace = active.get()
    if trace is None:
        data = [array._data for array in arrays]
        if all(type(item) is np.ndarray for item in data) and not sizes_in(tuple(attrs.values())):
            return core.Array(primitive.run(*data, **attrs))
    node = primitive(*(node_of(array, trace) for array in arrays), **attrs)
    return core.Array(Traced(trace.record(node) if trace else node, trace))


def node_of(array: core.Array, trace: Trace | None) -> Node:
    data = array._data
    if isinstance(data, Traced):
        check_owner(data.trace, "an array")
        return data.node
    return trace.capture(array) if trace else sources.constant(value=Literal(data))


def operation(fn: Callable[P, R], name: str | None = None) -> Callable[P, R]:
    """Make `fn` a public operation on arrays."""
    return public(fn, name, _phase)


def _phase(args: tuple[Any, ...]) -> Phase:
    operands = [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
    building = active.get() or any(isinstance(getattr(arg, "_data", None), Traced) for arg in operands)
    return Phase.GRAPH_BUILD if building else Phase.EXECUTION
