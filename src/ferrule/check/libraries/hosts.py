"""What lists do in both languages. A change gives the new list, and the result of the call."""

from __future__ import annotations

from functools import reduce

from ferrule.check.machine import scalars, sequences
from ferrule.check.machine.facts import Context
from ferrule.check.machine.values import Axes, Many, Seq, Unclear, Unknown, Value, flow_of, is_dim


def _list(value: Value) -> Value:
    if type(value) not in (Seq, Many, Axes):
        raise Unclear
    return value


def extend(cx: Context, value: Value, more: Value) -> tuple[Value, None]:
    return sequences.concatenated(cx.facts, [_list(value), more], "list"), None


def append(cx: Context, value: Value, item: Value) -> tuple[Value, None]:
    return extend(cx, value, Seq((item,)))


def insert(cx: Context, value: Value, index: Value, item: Value) -> tuple[Value, None]:
    items = sequences.listed(cx.facts, _list(value))
    if items is None or not isinstance(index, int):
        return sequences.summary(cx.facts, append(cx, sequences.summary(cx.facts, value), item)[0]), None
    return Seq((*items[:index], item, *items[index:]), "list"), None


def _combined(operator: str, start: int, cx: Context, value: Value) -> Value:
    items = sequences.listed(cx.facts, value, 64)
    if items is None or not all(is_dim(item) or isinstance(item, float) for item in items):
        return Unknown(flow=flow_of([value]))
    return reduce(lambda a, b: scalars.apply(cx.facts, operator, [a, b]), items, start)


def total(cx: Context, value: Value) -> Value:
    return _combined("+", 0, cx, value)


def product(cx: Context, value: Value) -> Value:
    return _combined("*", 1, cx, value)
