"""The collectives as operations of the graph, with their rules. Parts are joined and cut along the first axis.

Each takes the name of its `group`, and a `text` that says what the user asked for. Ranks must agree on the
text, so a derivative says that it is one, and can't be mistaken for another rank's plain call.

A derivative is that of the sum of all the ranks' results, so each transpose is again a collective.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ferrule import extend
from ferrule.array import namespace as xp
from ferrule.array.core import Array
from ferrule.distributed.groups import group_named
from ferrule.errors import Error, RuntimeStateError
from ferrule.extend import ArrayType, Native
from ferrule.graph.extension import DEFINITIONS
from ferrule.transforms.derivatives import jvp

Require = Callable[..., None]

_family = extend.Family("ferrule.distributed", version=1)
#: MPI counts elements in C's `int`.
_COUNT_LIMIT = 1 << 31
_DERIVATIVE = "the derivative of "


def _native(collective: str, whole: ArrayType, **facts: Any) -> Native:
    from ferrule.distributed import channels  # which starts MPI

    return channels.native(collective, whole, **facts)


def _failure(status: int) -> Error:
    from ferrule.distributed import channels

    return channels.error_for(status)


def _collective(inference: Callable[..., ArrayType]) -> extend.Operation:
    """It is linear, and acts on each element alone, unless it is given other rules."""
    made = _family.operation(inference)
    DEFINITIONS[_family.id, inference.__name__].communicates = True
    made.failure(_failure)
    made.jvp(lambda _, __, tangents, **attributes: made(*tangents, **_derived(attributes)))
    made.maps_leading_axes()
    return made


def _derived(attributes: dict[str, Any]) -> dict[str, Any]:
    return attributes | {"text": _DERIVATIVE + attributes["text"]}


def _transposed(text: str) -> str:
    return "the gradient of " + text.removeprefix(_DERIVATIVE)


def _countable(require: Require, kind: ArrayType) -> ArrayType:
    why = "a collective moves fewer than 2**31 elements"
    require(math.prod(kind.shape), "<", _COUNT_LIMIT, why, "send the array in pieces")
    return kind


def _with_length(x: ArrayType, length: Any) -> ArrayType:
    return ArrayType((length, *x.shape[1:]), x.dtype)


@_collective
def all_reduce(
    require: Require, x: ArrayType, *, group: str, text: str, op: str = "sum", rank: int | None = None
) -> ArrayType:
    """A `rank` says that the graph around it is right for that member alone."""
    return _countable(require, x)


@all_reduce.native
def _(x: ArrayType, *, group: str, text: str, op: str = "sum", rank: int | None = None) -> Native:
    if rank not in (None, own := group_named(group).rank):
        raise RuntimeStateError(
            f"this is rank {own} of its group, but the program was made for rank {rank}, in {text}",
            fix="let each rank save and load a program of its own",
        )
    return _native("all_reduce", x, group=group, text=text, op=op)


@all_reduce.jvp
def _(
    operands: Sequence[Array],
    result: Array,
    tangents: Sequence[Array],
    *,
    group: str,
    text: str,
    op: str = "sum",
    rank: int | None = None,
) -> Any:
    attributes = _derived({"group": group, "text": text})
    if op == "sum":
        return all_reduce(*tangents, **attributes)
    # The same reduction in one process knows what to do at ties, zeros and NaN.
    ranks = group_named(group).size
    stacks = [all_gather(x[None], length=ranks, axis=0, **attributes) for x in (*operands, *tangents)]
    return jvp(lambda stack: getattr(xp, op)(stack, axis=0), stacks[:1], stacks[1:])[1]


@all_reduce.transpose
def _(cotangent: Array, x: ArrayType, *, group: str, text: str, **others: Any) -> Any:
    return all_reduce(cotangent, group=group, text=_transposed(text))


@_collective
def total_length(
    require: Require, length: ArrayType, *, group: str, text: str, axis: int, others: tuple[Any, ...]
) -> ArrayType:
    """The sum of the ranks' lengths, for arrays whose `others` sizes they must agree on."""
    return length


@total_length.native
def _(length: ArrayType, *, others: tuple[Any, ...], **attributes: Any) -> Native:
    return _native("all_reduce", length, shape=(-1, *others), **attributes)


@_collective
def all_gather(require: Require, x: ArrayType, *, group: str, text: str, axis: int, length: Any) -> ArrayType:
    """`length` is that of all the ranks' parts together. `axis` is where the user has the first axis."""
    return _countable(require, _with_length(_countable(require, x), length))


@all_gather.native
def _(x: ArrayType, *, length: Any, **attributes: Any) -> Native:
    return _native("all_gather", _with_length(x, length), own=x.shape[0], **attributes)


@_collective
def reduce_scatter(
    require: Require, x: ArrayType, *, group: str, text: str, axis: int, length: Any
) -> ArrayType:
    """`length` is that of this rank's part of the sum."""
    return _countable(require, _with_length(_countable(require, x), length))


@reduce_scatter.native
def _(x: ArrayType, *, length: Any, **attributes: Any) -> Native:
    return _native("reduce_scatter", x, own=length, **attributes)


def _rules_for_parts(operation: extend.Operation, adjoint: extend.Operation) -> None:
    @operation.transpose
    def transpose(cotangent: Array, x: ArrayType, *, text: str, length: Any, **attributes: Any) -> Any:
        return adjoint(cotangent, text=_transposed(text), length=x.shape[0], **attributes)

    @operation.batching
    def batching(mapped: Sequence[bool], x: Array, *, axis: int, **attributes: Any) -> Array:
        return xp.moveaxis(operation(xp.moveaxis(x, 0, 1), axis=axis + 1, **attributes), 1, 0)


_rules_for_parts(all_gather, reduce_scatter)
_rules_for_parts(reduce_scatter, all_gather)


@_collective
def broadcast(require: Require, x: ArrayType, *, group: str, text: str, root: int) -> ArrayType:
    return _countable(require, x)


@broadcast.native
def _(x: ArrayType, *, root: int, **attributes: Any) -> Native:
    return _native("broadcast", x, source=root, **attributes)


@broadcast.transpose
def _(cotangent: Array, x: ArrayType, *, group: str, text: str, root: int) -> Array:
    rank = group_named(group).rank
    return xp.where(rank == root, all_reduce(cotangent, group=group, text=_transposed(text), rank=rank), 0)


@_collective
def shift(require: Require, x: ArrayType, *, group: str, text: str, offset: int, wrap: bool) -> ArrayType:
    return _countable(require, x)


@shift.native
def _(x: ArrayType, *, group: str, text: str, offset: int, wrap: bool) -> Native:
    members = group_named(group)
    places = (members.rank - offset, members.rank + offset)
    source, target = (n % members.size if wrap or 0 <= n < members.size else None for n in places)
    return _native("shift", x, group=group, text=text, source=source, target=target)


@shift.transpose
def _(cotangent: Array, x: ArrayType, *, text: str, offset: int, **attributes: Any) -> Any:
    return shift(cotangent, text=_transposed(text), offset=-offset, **attributes)
