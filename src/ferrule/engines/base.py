"""What every engine offers."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ferrule.errors import Error, Phase
from ferrule.graph import Graph

if TYPE_CHECKING:
    from ferrule.engines.cache import DiskCache
    from ferrule.schedule import Plan
    from ferrule.schedule.choices import Method


class Box:
    """An object that holds an array's data in its first slot, where native code reads and fills it."""

    __slots__ = ("_data",)

    _data: Any


class Executable(abc.ABC):
    #: It was found in the disk cache, not compiled.
    from_disk: bool

    @abc.abstractmethod
    def entry(
        self, box: type[Box], fixed: Sequence[object] = (), *, bare: bool = False
    ) -> Callable[..., Any]:
        """A function of the graph's inputs, of which `fixed` are the last and are read anew at each call.

        It gives a tuple of boxes, or if `bare` the only one. It gives None if an argument doesn't fit as it
        stands, a guard fails or a size has no value.
        """


class Engine(abc.ABC):
    """Each method takes a graph that `ferrule.schedule.prepare` has made."""

    #: The name under which its measurements are kept, and its ways to run a matrix product.
    processor: str
    methods: Sequence[Method]

    @abc.abstractmethod
    def plan(self, graph: Graph) -> Plan: ...

    @abc.abstractmethod
    def emit(self, graph: Graph) -> list[str]:
        """One text for each kernel."""

    @abc.abstractmethod
    def load(self, graph: Graph, cache: DiskCache) -> Executable: ...

    @abc.abstractmethod
    def memory_stats(self) -> dict[str, int]:
        """The `bytes`, `limit`, `hits` and `misses` of the pool of freed buffers."""

    @abc.abstractmethod
    def release_memory(self) -> None: ...


def trap_error(graph: Graph, number: int, first: int, second: int) -> Error:
    """The error for a check that failed in compiled code, at the line that built it."""
    check = next(node for node in graph.checks if node.attrs["check"] == number)
    error = check.primitive.failure(check, first, second)
    error.site, error.phase = error.site or check.site, Phase.EXECUTION
    return error
