"""Einstein summation, as a decomposition into matrix products, sums and views.

`notation` reads the subscripts and `operands` matches them with the shapes. `order` picks the pairs to
contract, `layouts` how each result lies in memory, and `forms` how each pair runs. `tensors` applies the
steps, and `family` joins all this into one operation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.dtypes import as_dtype
from ferrule.dtypes.promotion import contracted, promote
from ferrule.einsum.family import contraction
from ferrule.einsum.notation import Equation, resolve, split_arguments
from ferrule.einsum.operands import match
from ferrule.einsum.order import as_path, as_strategy, choose_order
from ferrule.einsum.report import PathCost, path_cost

__all__ = ["einsum", "einsum_path"]


@operation
def einsum(*operands: Any, optimize: Any = "auto", dtype: Any = None) -> Array:
    """The product of the operands, summed over the labels that the output lacks.

    Call it as `einsum("ij,jk->ik", a, b)` or as `einsum(a, [0, 1], b, [1, 2], [0, 2])`. `optimize` is the
    name of one of opt_einsum's searches, a path as `einsum_path` gives it, or False for left to right.
    """
    equation, arrays = _read(operands)
    common = promote(tuple(dict.fromkeys(x.dtype for x in arrays)))
    common = contracted(common) if dtype is None else as_dtype(dtype)
    arrays = [as_array(x, common) for x in arrays]
    result: Array = contraction(*arrays, equation=equation, strategy=as_strategy(optimize))
    return result


@operation
def einsum_path(*operands: Any, optimize: Any = "auto") -> tuple[list[tuple[int, ...]], PathCost]:
    """The order in which `einsum` contracts these operands, as opt_einsum writes it, and what that costs."""
    equation, arrays = _read(operands)
    network = match(equation, tuple(x._shape for x in arrays)).network
    pairs = choose_order(network, as_strategy(optimize))
    return as_path(pairs), path_cost(network, pairs, equation.names)


def _read(arguments: Sequence[Any]) -> tuple[Equation, list[Array]]:
    subscripts, values = split_arguments(arguments)
    arrays = [as_array(value) for value in values]
    return resolve(subscripts, tuple(x.ndim for x in arrays)), arrays
