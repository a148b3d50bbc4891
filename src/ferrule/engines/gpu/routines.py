"""Extensions that a GPU runs through its maker's libraries, driven from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ferrule.engines.devices import Device
from ferrule.engines.resident import Resident, on_host, transfer
from ferrule.graph import ArrayType, Node
from ferrule.graph.extension import definition

#: From a node, its operands and the types of its results, to the results. It may wait for the device.
Routine: TypeAlias = Callable[[Node, Sequence[Resident], Sequence[ArrayType]], Sequence[Resident]]

#: By the family of devices, and the id of a family of operations.
ROUTINES: dict[tuple[str, str], Routine] = {}


def routine_for(node: Node, device: Device) -> Routine | None:
    if definition(**node.attrs).communicates:
        return _through_host
    return ROUTINES.get((device.family, node.attrs["family"]))


def _through_host(node: Node, operands: Sequence[Resident], types: Sequence[ArrayType]) -> list[Any]:
    """MPI is given host memory. This is the only operation that leaves a device without being told to."""
    results = node.primitive.run(*map(on_host, operands), **node.attrs)
    return [transfer(result, operands[0].device) for result in results]
