"""Whole derivatives and second derivatives, from the first-order transforms and `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.creation import arange, zeros_like
from ferrule.array.dispatch import operation
from ferrule.array.manipulation import moveaxis, reshape
from ferrule.shapes import estimate, product, total
from ferrule.transforms.derivatives import ArgNums, grad, jvp, transformed, vjp, with_arguments
from ferrule.transforms.staging import take_apart
from ferrule.transforms.vmap import vmap


@operation
def jacobian(fn: Callable[..., Any], argnums: ArgNums = 0) -> Callable[..., Any]:
    """A function that gives, for each output and then each argument, an array of their two shapes joined.

    A complex output is differentiated along the real axis, which is the derivative if `fn` is holomorphic.
    """

    @transformed(fn, "jacobian")
    def derivative(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = with_arguments(fn, argnums, args, kwargs)
        values, arguments = take_apart(chosen)
        inputs = [as_array(value) for value in values]
        result, pullback = vjp(lambda *leaves: partial(*arguments.fill(leaves)), *values)
        outputs, nesting = take_apart(result)
        if _forward_is_better(inputs, outputs):
            columns = _mapped(lambda t: take_apart(jvp(partial, chosen, arguments.fill(t))[1])[0], inputs)
            blocks = [[moveaxis(column[i], 0, -1) for column in columns] for i in range(len(outputs))]
        else:
            blocks = _mapped(lambda c: list(pullback(nesting.fill(c))), outputs)
        rows = (
            arguments.fill([reshape(block, y.shape + x.shape) for block, x in zip(row, inputs, strict=True)])
            for row, y in zip(blocks, outputs, strict=True)
        )
        return nesting.fill([row[0] if isinstance(argnums, int) else row for row in rows])

    return derivative


def _forward_is_better(inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    """Where the two modes mean different things, the choice goes by dtypes and never by sizes."""
    complex_in, complex_out = (any(x.dtype.kind == "c" for x in side) for side in (inputs, outputs))
    if complex_in or complex_out:
        return complex_out
    columns, rows = (estimate(total(product(x._shape) for x in side)) for side in (inputs, outputs))
    return columns <= rows


def _mapped(linear: Callable[[list[Array]], list[Array]], arrays: Sequence[Array]) -> list[list[Array]]:
    """For each array, `linear` applied to each unit vector of it, with zeros for the others."""
    found = []
    for position, x in enumerate(arrays):
        units = reshape(as_array(arange(x.size)[:, None] == arange(x.size), x.dtype), (x.size, *x.shape))

        def on_unit(unit: Array, position: int = position) -> list[Array]:
            return linear([unit if i == position else zeros_like(other) for i, other in enumerate(arrays)])

        found.append(vmap(on_unit)(units))
    return found


@operation
def hessian(fn: Callable[..., Any], argnums: ArgNums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fn`, by forward mode over reverse mode for a scalar."""
    return jacobian(jacobian(fn, argnums), argnums)


@operation
def hvp(fn: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """The Hessian of `fn` at `primals` times `tangents`. Tuples of arguments give a tuple, and one gives one."""
    if isinstance(primals, tuple):
        return jvp(grad(fn, tuple(range(len(primals)))), primals, tangents)[1]
    return jvp(grad(fn), (primals,), (tangents,))[1]
