"""The parts of the compiler that upper layers call. They are imported on first use, since eager code needs none."""

from __future__ import annotations

import functools
from typing import Any

from ferrule.engines.base import Executable
from ferrule.engines.devices import Device, compiler_lock, engine_for
from ferrule.engines.packed import with_packing
from ferrule.graph import Data, Graph, Primitive
from ferrule.options import Options


def prepare(graph: Graph, family: str) -> tuple[Graph, list[Data]]:
    prepared: tuple[Graph, list[Data]] = _scheduler().prepare(graph, family)
    return prepared


def has_own_steps(primitive: Primitive) -> bool:
    return primitive in _scheduler().custom.LOWERINGS


def load(graph: Graph, device: Device) -> Executable:
    """The code for a prepared graph, from the disk cache if it is there."""
    engine = engine_for(device)
    from ferrule.engines.cache import DiskCache  # which came with the engine

    return with_packing(engine.load(graph, DiskCache(Options.from_environment())), graph, device)


@functools.cache
def _scheduler() -> Any:
    with compiler_lock:
        from ferrule import schedule
    return schedule
