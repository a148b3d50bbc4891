"""Running a program that spans devices: its segments in turn, with the transfers between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.array.core import Array
from ferrule.array.tracing import Traced
from ferrule.dtypes.packing import Packed
from ferrule.engines.base import Box, Executable
from ferrule.engines.devices import CPU, Device, as_device, compiler_lock
from ferrule.engines.resident import Resident, device_of, transfer
from ferrule.errors import Error
from ferrule.graph import Graph, Node
from ferrule.graph.transfers import Place
from ferrule.shapes import Symbol
from ferrule.transforms.binding import bind, check_placement, conform, failed_guard

if TYPE_CHECKING:
    from ferrule.schedule.segments import Segment
    from ferrule.transforms.program import Program


class Unplaced(Executable):
    """Stands for a program that can't be cut before it is known where its arguments are. It serves no call."""

    from_disk = False

    def entry(
        self, box: type[Box], fixed: Sequence[object] = (), *, bare: bool = False
    ) -> Callable[..., Any]:
        return lambda *args: None


class Relay(Executable):
    def __init__(
        self, graph: Graph, places: Sequence[Place], default: Device, build: Callable[..., Program]
    ) -> None:
        self._graph = graph
        self._devices = [as_device(place) for place in places]
        with compiler_lock:
            from ferrule.schedule.segments import cut
        self._segments, self._outputs = cut(graph, places, default)
        self._programs = [
            build(s.graph, (), as_device(s.device)) if s.graph else None for s in self._segments
        ]
        self._last_use = {node: i for i, segment in enumerate(self._segments) for node in segment.takes}
        self.from_disk = all(program._executable.from_disk for program in self.programs)

    @property
    def programs(self) -> list[Program]:
        return [program for program in self._programs if program]

    def describe(self) -> Iterator[str]:
        for segment, program in zip(self._segments, self._programs, strict=True):
            if program:
                yield from (f"on {segment.device}:", program.explain())
            else:
                yield f"transfer {segment.takes[0].type} to {segment.device}"

    def entry(
        self, box: type[Box], fixed: Sequence[object] = (), *, bare: bool = False
    ) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            if (bound := self._bound([*args, *fixed])) is None:
                return None
            outputs = tuple(map(Array, self._run(*bound)))
            return outputs[0] if bare else outputs

        return call

    def _bound(self, args: Sequence[Any]) -> tuple[dict[Node, Any], dict[Symbol, int]] | None:
        """The inputs' values and the sizes, or None if they don't fit. The caller finds out why."""
        if any(type(arg) not in _TAKEN or type(getattr(arg, "_data", None)) is Traced for arg in args):
            return None
        try:
            values = [*map(conform, args)]
            sizes = bind(self._graph.inputs, values)
            check_placement(self._graph.inputs, values, self._devices)
            failed = failed_guard(self._graph.guards, sizes)
        except Error:
            return None
        return None if failed else (dict(zip(self._graph.inputs, values, strict=True)), sizes)

    def _run(self, values: dict[Node, Any], sizes: dict[Symbol, int]) -> list[Any]:
        for position, (segment, program) in enumerate(zip(self._segments, self._programs, strict=True)):
            found = _results(segment, program, [values[node] for node in segment.takes], sizes)
            values.update(zip(segment.gives, found, strict=True))
            sizes |= {symbol: int(transfer(values[node], CPU)) for symbol, node in segment.defines.items()}
            for node in segment.takes:
                if self._last_use[node] == position and node not in self._outputs:
                    del values[node]
        return [values[node] for node in self._outputs]


_TAKEN = (Array, np.ndarray, Packed, Resident, bool, int, float, complex)


def _results(segment: Segment, program: Program | None, operands: list[Any], sizes: dict[Symbol, int]) -> Any:
    device = as_device(segment.device)
    data = [np.asarray(x) if isinstance(x, int | float | complex) else x for x in operands]
    if program is None:
        return [transfer(data[0], device)]
    # A single number on the host travels with the call.
    ready = [x if device_of(x) == CPU and not x.ndim else transfer(x, device) for x in data]
    return [x._data for x in program._run([*map(sizes.__getitem__, segment.sizes), *ready])]
