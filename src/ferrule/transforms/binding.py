"""Matching a call's values to a graph's inputs, and saying exactly what doesn't match.

Native code accepts the common case by itself. This is the slow way round, for everything else.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.array.conversion import is_weak, to_numpy
from ferrule.array.core import Array
from ferrule.dtypes import as_dtype, int64
from ferrule.dtypes.packing import Packed
from ferrule.engines.devices import CPU, Device
from ferrule.engines.resident import Resident, device_of
from ferrule.errors import (
    Error,
    InputBoundError,
    InputCountError,
    InputDTypeError,
    InputPlacementError,
    InputRankError,
    InputShapeError,
    NoInputIngress,
    Phase,
)
from ferrule.graph import Graph, Node, shown
from ferrule.graph.computed import is_computed, waits_for_data
from ferrule.graph.node import sizes_in
from ferrule.shapes import Guard, Symbol, Values, evaluate, evaluate_size
from ferrule.shapes.evaluate import INT64_MAX
from ferrule.shapes.guards import number_overflow


def conform(value: Any) -> Any:
    """An argument in the form that native code takes: a Python number, or contiguous, aligned data."""
    if is_weak(value):
        if isinstance(value, int) and not -INT64_MAX - 1 <= value <= INT64_MAX:
            error = number_overflow(value, int64)
            error.fix = "name the argument in static=, or pass it as an array"
            raise error
        return value
    data = value._stored("calling a program", "pass data") if isinstance(value, Array) else value
    return (
        data if isinstance(data, Packed | Resident) else np.require(to_numpy(data), requirements=("C", "A"))
    )


def bind(inputs: Sequence[Node], values: Sequence[Any]) -> dict[Symbol, int]:
    """The sizes that conformed `values` give. Raises if they don't fit `inputs`."""
    if len(values) != len(inputs):
        names = ", ".join(node.attrs["name"] for node in inputs)
        raise InputCountError(
            f"the program takes {len(inputs)} input{'s' * (len(inputs) != 1)}, but got {len(values)}",
            expected=len(inputs),
            actual=len(values),
            fix=f"pass ({names})",
        )
    sizes: dict[Symbol, int] = {}
    origins: dict[Symbol, str] = {}
    for node, value in zip(inputs, values, strict=True):
        _check_type(node, value)
        if node.attrs.get("symbol") is not None:
            sizes[node.attrs["symbol"]] = value
        for axis, size in enumerate(node.shape):
            if isinstance(size, Symbol) and size not in sizes:
                sizes[size], origins[size] = value.shape[axis], f"axis {axis} of {node.attrs['name']}"
                _check_bound(node, size, sizes[size])
    for node, value in zip(inputs, values, strict=True):
        for axis in range(len(node.shape)):
            _check_axis(node, axis, value.shape, sizes, origins)
    return sizes


def _check_type(node: Node, value: Any) -> None:
    name, number = node.attrs["name"], node.attrs.get("number")
    expected: Any = number or node.dtype
    actual: Any = as_dtype(value.dtype) if isinstance(value, np.ndarray | Packed | Resident) else type(value)
    if actual is not expected:
        want, have = (
            f"a Python {kind.__name__}" if isinstance(kind, type) else kind for kind in (expected, actual)
        )
        fix = (
            f"pass {number.__name__}({name})"
            if number
            else f"convert it with fr.asarray({name}, dtype=fr.{expected})"
        )
        raise InputDTypeError(
            f"{name} must be {want}, but is {have}", name=name, expected=expected, actual=actual, fix=fix
        )
    if number is None:
        check_rank(name, node.shape, value.shape)


def check_placement(inputs: Sequence[Node], values: Sequence[Any], devices: Sequence[Device]) -> None:
    """A single number on the host is the only thing that travels with a call."""
    for position, (node, value, device) in enumerate(zip(inputs, values, devices, strict=True)):
        if (actual := device_of(value)) != device and (actual != CPU or np.ndim(value)):
            name = node.attrs["name"]
            raise InputPlacementError(
                f"the program takes {name} on {device}, and can't take it from {actual}",
                name=name,
                expected=device,
                actual=actual,
                reason=NoInputIngress(position, actual),
                fix=f'pass fr.asarray({name}, device="{device}")',
            )


def check_rank(name: str, declared: tuple[Any, ...], shape: tuple[int, ...]) -> None:
    if len(shape) != len(declared):
        raise InputRankError(
            f"{name} must have shape {shown(declared)}, of rank {len(declared)}, but has shape {shown(shape)}",
            name=name,
            expected=len(declared),
            actual=len(shape),
            fix="reshape it, or declare as many axes as it has",
        )


def _check_bound(node: Node, symbol: Symbol, size: int) -> None:
    if size > (bound := symbol.interval[1]):
        name = node.attrs["name"]
        raise InputBoundError(
            f"{name} has {symbol} = {size}, above its declared bound of {bound}",
            name=name,
            expected=bound,
            actual=size,
            fix=f'pass a smaller array, or raise bounds={{"{symbol}": ...}}',
        )


def _check_axis(
    node: Node, axis: int, shape: tuple[int, ...], sizes: Values, origins: dict[Symbol, str]
) -> None:
    name, size = node.attrs["name"], node.shape[axis]
    if evaluate(size, sizes) == shape[axis]:
        return
    if isinstance(size, int):
        raise InputShapeError(
            f"{name} must have shape {shown(node.shape)}, but has shape {shown(shape)}",
            name=name,
            expected=tuple(dim if isinstance(dim, int) else str(dim) for dim in node.shape),
            actual=shape,
            fix=f"give axis {axis} a size of {size}, or declare it by a name so that it may vary",
        )
    actual = Symbol(f"{name}.shape[{axis}]")
    taken = ", ".join(
        f"{symbol} comes from {origins[symbol]}" for symbol in origins if symbol in size.symbols
    )
    why = f"{name} is declared as {shown(node.shape)}, and {taken}"
    guard = Guard(
        actual,
        "==",
        size,
        why,
        "pass sizes that agree, or give the axes different names",
        instruction="input",
    )
    raise guard.error({**sizes, actual: shape[axis]})


def failed_guard(guards: Sequence[Guard], sizes: Values) -> Guard | None:
    """The first guard that fails. Raises if a size that it needs has no value."""
    for guard in (guard for guard in guards if not waits_for_data(guard)):
        try:
            if not guard.holds(sizes):
                return guard
        except Error as error:
            error.site, error.phase = guard.site, Phase.EXECUTION
            raise
    return None


def check_sizes(graph: Graph, sizes: Values) -> None:
    """Raise if the size of some array in the graph has no value."""
    for node in (
        node for node in graph.nodes if not is_computed(sizes_in((node.shape, *node.attrs.values())))
    ):
        try:
            for size in (*node.shape, node.size):
                evaluate_size(size, sizes)
            evaluate(node.attrs.get("size", 0), sizes)
        except Error as error:
            error.site, error.phase = node.site, Phase.EXECUTION
            raise
