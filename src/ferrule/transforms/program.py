"""A compiled graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ferrule.array.core import Array
from ferrule.array.placement import leading_device, moved, tied_to
from ferrule.array.tracing import active
from ferrule.engines.base import Executable
from ferrule.engines.deferred import load, prepare
from ferrule.engines.devices import CPU, GPU_LANGUAGES, Device, compiler_lock, engine_for, family_package
from ferrule.engines.resident import transfer
from ferrule.errors import (
    Error,
    InternalError,
    OutOfMemoryError,
    Phase,
    UnsupportedError,
    UnsupportedOperation,
)
from ferrule.errors.sites import public
from ferrule.forks import cached_property
from ferrule.graph import Data, Graph, transfers
from ferrule.ir.collector import collector_paused
from ferrule.shapes import Values
from ferrule.transforms.binding import bind, check_placement, check_sizes, conform, failed_guard
from ferrule.transforms.relay import Relay, Unplaced

if TYPE_CHECKING:
    from ferrule.transforms.explain import Explanation

_FAMILIES = {"llvm": "cpu", **{language: family for family, language in GPU_LANGUAGES.items()}}


class Program:
    """Native code for one graph, at every size that its guards allow. Call it to run it."""

    #: Set by `ferrule.saved`, which stands above all that a program may hold.
    _writer: Callable[[Program, str | os.PathLike[str]], None]

    @collector_paused()
    def __init__(
        self,
        graph: Graph,
        captured: Sequence[Array] = (),
        device: Device | None = None,
        places: Sequence[Device | None] = (),
    ) -> None:
        """`captured` are the values of the graph's last inputs.

        With no `device` it is compiled for the CPU, and again for any other devices that its arguments are on.
        `places` has the device of each input that is tied to one, if they may not all be `device`.
        """
        self._source = graph
        self._captured = captured
        self._device = device or CPU
        self._twins: dict[tuple[Device | None, ...], Program] | None = None if device else {}
        self._arguments = graph.inputs[: len(graph.inputs) - len(captured)]
        self._devices = [self._device] * len(graph.inputs)
        places = places or [*(device if x.shape else None for x in self._arguments), *map(tied_to, captured)]
        named = transfers.targets([graph])
        #: Its parts run on several devices, or may if it is given arrays that aren't on the CPU.
        self._spans = bool({*named, *filter(None, places)} - {device} if device else named)
        try:
            constants = self._load_parts(places) if self._spans else self._load()
        except Error as error:
            error.phase = error.phase or Phase.COMPILE
            raise
        except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as cause:
            raise InternalError(
                f"the compiler failed: {cause!r:.200}",
                phase=Phase.COMPILE,
                fix="this is a fault in Ferrule: report it, with the traceback",
            ) from cause
        self._fixed = (*captured, *(transfer(constant, self._device) for constant in constants))
        self._entry = self._executable.entry(Array, self._fixed)

    def _load(self) -> Sequence[Data]:
        self._engine = engine_for(self._device)
        self._graph, constants = prepare(self._source, self._device.family)
        self._executable: Executable = load(self._graph, self._device)
        return constants

    def _load_parts(self, places: Sequence[Device | None]) -> Sequence[Data]:
        self._graph, self._devices = self._source, [place or CPU for place in places]
        waits = self._twins is not None  # for arguments, which say where its parts run
        self._executable = Unplaced() if waits else Relay(self._source, places, self._device, Program)
        return []

    def _parts(self) -> Sequence[Relay]:
        """Of a program that spans devices: one for each placing of its arguments that it has met."""
        programs = [self, *(self._twins or {}).values()]
        return [program._executable for program in programs if isinstance(program._executable, Relay)]

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError

    @public
    def emit(self, language: str = "llvm") -> list[str]:
        """The source of each kernel, as "llvm" for the CPU, "ptx" or "wgsl". No GPU is needed."""
        family = _FAMILIES.get(language)
        if family is None:
            raise UnsupportedError(
                f"kernels have no {language!r} text",
                fix=f"use one of {[*_FAMILIES]}",
                reason=UnsupportedOperation("emit"),
            )
        if family == self._device.family and not self._spans:
            return self._engine.emit(self._graph)
        graph, _ = prepare(self._source, family)
        return (engine_for(CPU) if family == CPU else family_package(family)).emit(graph)

    @public
    def explain(self) -> Explanation:
        """The graph, its guards with the lines that made them, and the kernels. Its `svg()` draws them."""
        with compiler_lock:
            from ferrule.transforms.explain import Explanation, explain, joined
        if self._spans:
            pieces = [piece for relay in self._parts() for piece in relay.describe()]
            return joined(pieces) if pieces else Explanation(str(self._source))
        return explain(self._graph, self._engine.plan(self._graph))

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program and the arrays that it has captured, atomically, for `fr.load_program`."""
        Program._writer(self, path)

    @cached_property
    def _unbound_entry(self) -> Callable[..., Any]:
        return self._executable.entry(Array)

    def _take_turn(self) -> None:
        """A program runs at once, whatever records the code around it. Its collectives must keep their place."""
        if self._source.communicates and (trace := active.get()) is not None and not trace.catch_up():
            raise UnsupportedError(
                "a program with collectives would run only while the function that calls it is traced",
                reason=UnsupportedOperation("run"),
                fix="call the function that the program was compiled from",
            )

    def _bind(self, values: Sequence[Any]) -> Values:
        """The sizes for conformed arguments. A captured NumPy array, too, may have changed its shape."""
        sizes = bind(self._arguments, values)
        captured = [conform(x) for x in self._captured]
        bind(self._source.inputs[len(values) :], captured)
        check_placement(self._source.inputs, [*values, *captured], self._devices)
        return sizes

    def _attempt(self, values: Sequence[Any]) -> tuple[Array, ...] | None:
        """The outputs for conformed values, or None if this program doesn't serve them."""
        return self._unbound_entry(*values, *map(conform, self._fixed))  # type: ignore[no-any-return]

    def _twin(self, values: Sequence[Any], twins: dict[tuple[Device | None, ...], Program]) -> Program | None:
        """The program for where these values are, unless that is this one."""
        device = leading_device(values) or CPU
        if device == CPU and not self._spans:
            return None
        if (key := tuple(map(tied_to, values))) not in twins:
            bind(self._arguments, values)
            captured = self._captured if self._spans else [moved(x, device) for x in self._captured]
            twins[key] = Program(self._source, captured, device, [*key, *map(tied_to, captured)])
        return twins[key]

    def _run(self, values: Sequence[Any]) -> tuple[Array, ...]:
        """The outputs, or the error that says why there are none."""
        outputs: tuple[Array, ...] | None = self._entry(*values)
        if outputs is None:
            values = [conform(value) for value in values]
            if self._twins is not None and (twin := self._twin(values, self._twins)):
                return twin._run(values)
            sizes = self._bind(values)
            outputs = self._attempt(values)
        if outputs is not None:
            return outputs
        if (guard := failed_guard(self._graph.guards, sizes)) is not None:
            raise guard.error(sizes)
        check_sizes(self._source, sizes)
        raise OutOfMemoryError("an array would need more than 2**63 bytes", fix="use smaller arrays")
