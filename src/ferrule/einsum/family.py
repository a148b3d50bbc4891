"""Einsum as an extension: a shape rule, and a decomposition that is planned once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrule import extend
from ferrule.array.core import Array
from ferrule.array.dispatch import apply
from ferrule.array.tracing import active, value_of
from ferrule.einsum.forms import Step
from ferrule.einsum.layouts import plain_steps, tuned_steps
from ferrule.einsum.notation import Equation
from ferrule.einsum.operands import SIZE_FIX, match
from ferrule.einsum.order import Network, Strategy, choose_order
from ferrule.einsum.tensors import contract
from ferrule.extend import ArrayType
from ferrule.graph import views

_family = extend.Family("ferrule.einsum", version=1)


@_family.operation
def contraction(
    require: Callable[..., None], *types: ArrayType, equation: Any, strategy: Strategy
) -> ArrayType:
    """Of operands that have one dtype."""
    equation = Equation(*equation)
    operands = match(equation, tuple(x.shape for x in types))
    for label, left, right in operands.equalities:
        require(left, "==", right, f"the axes labelled {equation.names[label]} must have one size", SIZE_FIX)
    return ArrayType(tuple(operands.sizes[label] for label in equation.output), types[0].dtype)


@contraction.decomposition
def _(*arrays: Array, equation: Equation, strategy: Strategy) -> Array:
    operands = match(equation, tuple(x._shape for x in arrays))
    steps = _plan(operands.network, strategy, _runs_in_numpy(arrays), arrays[0].dtype.kind == "c")
    result = contract([operands.tensor(*numbered) for numbered in enumerate(arrays)], steps)
    x = result.embedded(equation.output)
    # Arrays are values: the result must not be the very object that was passed in.
    return apply(views.reshape, x, shape=x._shape) if x is arrays[0] else x


def _runs_in_numpy(arrays: Sequence[Array]) -> bool:
    trace = active.get()
    return (trace is None or trace.values is not None) and all(value_of(x._data) is not None for x in arrays)


@functools.lru_cache(maxsize=256)
def _plan(network: Network, strategy: Strategy, in_numpy: bool, is_complex: bool) -> list[Step]:
    pairs = choose_order(network, strategy)
    return plain_steps(network, pairs) if in_numpy else tuned_steps(network, pairs, is_complex=is_complex)
