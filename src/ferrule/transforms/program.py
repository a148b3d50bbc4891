"""A compiled graph."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.array.core import Array
from ferrule.engines.cache import DiskCache
from ferrule.engines.devices import CPU, engine_for
from ferrule.errors import Error, InternalError, OutOfMemoryError, Phase
from ferrule.errors.sites import public
from ferrule.graph import Graph
from ferrule.options import Options
from ferrule.schedule import prepare
from ferrule.shapes import Values
from ferrule.transforms.binding import bind, check_sizes, conform, failed_guard
from ferrule.transforms.collector import collector_paused
from ferrule.transforms.explain import explain


class Program:
    """Native code for one graph, at every size that its guards allow. Call it to run it."""

    #: Set by `ferrule.saved`, which stands above all that a program may hold.
    _writer: Callable[[Program, str | os.PathLike[str]], None]

    @collector_paused()
    def __init__(self, graph: Graph, captured: Sequence[Array] = ()) -> None:
        """`captured` are the values of the graph's last inputs."""
        self._source = graph
        self._arguments = graph.inputs[: len(graph.inputs) - len(captured)]
        self._engine = engine_for(CPU)
        try:
            self._graph, constants = prepare(graph)
            self._executable = self._engine.load(self._graph, DiskCache(Options.from_environment()))
        except Error as error:
            error.phase = error.phase or Phase.COMPILE
            raise
        except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as cause:
            raise InternalError(
                f"the compiler failed: {cause!r:.200}",
                phase=Phase.COMPILE,
                fix="this is a fault in Ferrule: report it, with the traceback",
            ) from cause
        self._fixed = (*captured, *constants)
        self._entry = self._executable.entry(Array, self._fixed)

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError

    @public
    def emit(self, language: str = "llvm") -> list[str]:
        """The source of each kernel."""
        return self._engine.emit(self._graph, language)

    @public
    def explain(self) -> str:
        """The graph, its guards with the lines that made them, and the kernels."""
        return explain(self._graph, self._engine.plan(self._graph))

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program and the arrays that it has captured, atomically, for `fr.load_program`."""
        Program._writer(self, path)

    @functools.cached_property
    def _unbound_entry(self) -> Callable[..., Any]:
        return self._executable.entry(Array)

    def _bind(self, values: Sequence[Any]) -> Values:
        """The sizes for conformed arguments. A captured NumPy array, too, may have changed its shape."""
        sizes = bind(self._arguments, values)
        bind(self._graph.inputs[len(values) :], [np.asarray(x) for x in self._fixed])
        return sizes

    def _attempt(self, values: Sequence[Any]) -> tuple[Array, ...] | None:
        """The outputs for conformed values, or None if this program doesn't serve them."""
        return self._unbound_entry(*values, *map(conform, self._fixed))  # type: ignore[no-any-return]

    def _run(self, values: Sequence[Any]) -> tuple[Array, ...]:
        """The outputs, or the error that says why there are none."""
        outputs: tuple[Array, ...] | None = self._entry(*values)
        if outputs is None:
            values = [conform(value) for value in values]
            sizes = self._bind(values)
            outputs = self._attempt(values)
        if outputs is not None:
            return outputs
        if (guard := failed_guard(self._graph.guards, sizes)) is not None:
            raise guard.error(sizes)
        check_sizes(self._source, sizes)
        raise OutOfMemoryError("an array would need more than 2**63 bytes", fix="use smaller arrays")
