"""Einstein summation, as a decomposition into matrix products, sums and views.

`notation` reads the subscripts and `operands` matches them with the arrays. `order` picks the pairs to
contract, `layouts` how each result lies in memory, and `forms` how each pair runs. `tensors` applies them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import apply, operation
from ferrule.array.tracing import active, value_of
from ferrule.dtypes import as_dtype
from ferrule.dtypes.promotion import promote
from ferrule.einsum.forms import Step
from ferrule.einsum.layouts import plain_steps, tuned_steps
from ferrule.einsum.notation import resolve, split_arguments
from ferrule.einsum.operands import Operands
from ferrule.einsum.order import Network, Strategy, as_path, as_strategy, choose_order
from ferrule.einsum.report import PathCost, path_cost
from ferrule.einsum.tensors import contract
from ferrule.graph import views

__all__ = ["einsum", "einsum_path"]


@operation
def einsum(*operands: Any, optimize: Any = "auto", dtype: Any = None) -> Array:
    """The product of the operands, summed over the labels that the output lacks.

    Call it as `einsum("ij,jk->ik", a, b)` or as `einsum(a, [0, 1], b, [1, 2], [0, 2])`. `optimize` is the
    name of one of opt_einsum's searches, a path as `einsum_path` gives it, or False for left to right.
    """
    matched = _match(operands, dtype)
    network, arrays = matched.network(), matched.arrays
    steps = _plan(network, as_strategy(optimize), _runs_in_numpy(arrays), arrays[0].dtype.kind == "c")
    tensors = [matched.tensor(position, labels) for position, labels in enumerate(network.inputs)]
    result = contract(tensors, steps).embedded(matched.equation.output)
    # Arrays are values: the result must not be the very object that was passed in.
    return apply(views.reshape, result, shape=result._shape)


@operation
def einsum_path(*operands: Any, optimize: Any = "auto") -> tuple[list[tuple[int, ...]], PathCost]:
    """The order in which `einsum` contracts these operands, as opt_einsum writes it, and what that costs."""
    matched = _match(operands, None)
    network = matched.network()
    pairs = choose_order(network, as_strategy(optimize))
    return as_path(pairs), path_cost(network, pairs, matched.equation.names)


def _match(arguments: Sequence[Any], dtype: Any) -> Operands:
    subscripts, values = split_arguments(arguments)
    arrays = [as_array(value) for value in values]
    common = promote(tuple({x.dtype: None for x in arrays})) if dtype is None else as_dtype(dtype)
    return Operands(resolve(subscripts, [x.ndim for x in arrays]), [as_array(x, common) for x in arrays])


def _runs_in_numpy(arrays: Sequence[Array]) -> bool:
    trace = active.get()
    return (trace is None or trace.values is not None) and all(value_of(x._data) is not None for x in arrays)


@functools.lru_cache(maxsize=256)
def _plan(network: Network, strategy: Strategy, in_numpy: bool, is_complex: bool) -> list[Step]:
    pairs = choose_order(network, strategy)
    return plain_steps(network, pairs) if in_numpy else tuned_steps(network, pairs, is_complex=is_complex)
