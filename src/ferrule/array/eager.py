"""Running one primitive at once: by its NumPy reference, or with `FERRULE_EAGER=compiled` by generated code."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.dtypes import DType, as_dtype, int64
from ferrule.engines.base import Box
from ferrule.engines.cache import DiskCache
from ferrule.engines.devices import CPU, engine_for
from ferrule.errors import Error, OutOfMemoryError
from ferrule.graph import ArrayType, Data, Graph, Primitive, Rules, elementwise, indexing, sources, views
from ferrule.graph.construction import Construction, parameter
from ferrule.graph.opaque import Opaque, results
from ferrule.options import Options
from ferrule.schedule import prepare
from ferrule.schedule.custom import LOWERINGS
from ferrule.shapes import Symbol

_MAX_PROGRAMS = 2048

#: The attributes that hold sizes or positions. Programs take these as inputs, and so serve all their values.
_RUN_TIME: dict[Primitive, tuple[str, ...]] = {
    views.broadcast: ("shape",),
    views.reshape: ("shape",),
    views.slice_: ("starts", "shape"),
    views.update_slice: ("starts",),
    views.pick: ("position",),
    indexing.check_index: ("size",),
    sources.iota: ("size",),
    sources.size_value: ("size",),
}
_SIGNED = ("starts", "position")


class _Signature(NamedTuple):
    """All that one program fixes. None stands for an integer that it takes at run time."""

    primitive: Primitive
    operands: tuple[tuple[tuple[int | None, ...], DType], ...]
    attrs: tuple[tuple[str, Any], ...]


@functools.cache
def is_compiled() -> bool:
    return Options.from_environment().eager == "compiled"


def run(primitive: Primitive, args: Sequence[Data], attrs: dict[str, Any]) -> Any:
    """The result, or the tuple of results of a primitive that has several."""
    if not (is_compiled() and _has_lowering(primitive, attrs)):
        return primitive.run(*args, **attrs)
    # The shape rule sees the real sizes first, so that errors are those of the reference.
    types, rules = [ArrayType(arg.shape, as_dtype(arg.dtype)) for arg in args], Rules(primitive.name)
    if isinstance(primitive, Opaque):
        primitive.infer_all(rules, *types, **attrs)
        return tuple(_launch(primitive, args, attrs))
    shape = primitive.infer(rules, *types, **attrs).shape
    if isinstance(primitive, elementwise.Elementwise | elementwise.Cast | views.Reshape):
        # These treat every rank alike.
        flat = {"shape": (math.prod(shape),)} if primitive is views.reshape else attrs
        return _launch(primitive, [arg.reshape(-1) for arg in args], flat)[0].reshape(shape)
    return _launch(primitive, args, attrs)[0]


def _has_lowering(primitive: Primitive, attrs: dict[str, Any]) -> bool:
    if any(isinstance(value, Graph) for value in attrs.values()):
        return False  # a body was traced for fixed sizes
    return primitive in LOWERINGS if isinstance(primitive, Opaque) else primitive is not sources.constant


def _launch(primitive: Primitive, args: Sequence[Data], attrs: dict[str, Any]) -> list[Data]:
    integers: list[int] = []
    fixed = dict(attrs)
    for name in sorted(_RUN_TIME.get(primitive, ())):
        value = attrs[name]
        integers += value if isinstance(value, tuple) else [value]
        fixed[name] = (None,) * len(value) if isinstance(value, tuple) else None
    literal = 1 if primitive is views.broadcast else None  # only a literal 1 stretches
    operands = tuple((tuple(n if n == literal else None for n in a.shape), as_dtype(a.dtype)) for a in args)
    program = _program(_Signature(primitive, operands, tuple(sorted(fixed.items()))))
    try:
        boxes = program(*(np.require(arg, requirements=("C", "A")) for arg in args), *integers)
    except Error as error:
        error.site = None  # it names the line that first needed this program
        raise
    if boxes is None:
        raise OutOfMemoryError("an array would need more than 2**63 bytes", fix="use smaller arrays")
    return [box._data for box in boxes]


@functools.lru_cache(maxsize=_MAX_PROGRAMS)
def _program(signature: _Signature) -> Callable[..., Any]:
    graph, constants = prepare(_graph(signature))
    executable = engine_for(CPU).load(graph, DiskCache(Options.from_environment()))
    entry = executable.entry(Box, constants)
    return lambda *args, _loaded=executable: entry(*args)  # the code is unloaded when that is dropped


def _graph(signature: _Signature) -> Graph:
    primitive, names = signature.primitive, map("n{}".format, itertools.count())
    operands = [
        parameter(ArrayType(tuple(n or Symbol(next(names)) for n in shape), dtype))
        for shape, dtype in signature.operands
    ]
    inputs, attrs = list(operands), dict(signature.attrs)

    def integer(low: float) -> Symbol:
        symbol = Symbol(next(names), low)
        inputs.append(sources.input_(name=symbol.name, shape=(), dtype=int64, number=int, symbol=symbol))
        return symbol

    for name in sorted(_RUN_TIME.get(primitive, ())):
        low = -math.inf if name in _SIGNED or primitive is sources.size_value else 0
        attrs[name] = integer(low) if attrs[name] is None else tuple(integer(low) for _ in attrs[name])
    node = primitive(*operands, **attrs)
    work = Construction(node.guards)
    work.keep(node)
    return work.graph(inputs, results(node) if node.results else [node])
