"""Buffers as the interpreter holds them, with a record of who has touched each element and when."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ferrule.dtypes import DType
from ferrule.graph import Data

#: For each kind of access, the kinds that it can race with.
CONFLICTS = {"read": ("write", "atomic"), "write": ("write", "read", "atomic"), "atomic": ("write", "read")}

#: An accessor is `invocation * STATEMENTS + statement`, with invocations counted through the whole run.
STATEMENTS = 1 << 22
_DENSE = 1 << 16
_NOBODY = np.iinfo(np.int64).max


class Clock(NamedTuple):
    """Accesses are unordered if they have one `grid` time and, within a workgroup, one `group` time."""

    grid: int
    group: int


class Conflict(NamedTuple):
    #: Which of the present accesses, and the other accessor with the kind of its access.
    number: int
    accessor: int
    kind: str


class Memory:
    """Elements are kept in slots. These are their positions, unless the buffer is too large to hold whole."""

    def __init__(self, data: Data, shape: tuple[int, ...], *, blank: bool = False) -> None:
        self.data = data
        self.shape = shape
        self.written = np.zeros(len(data), bool) if blank else None
        self._slots: dict[int, int] | None = None
        # For each kind of access: the grid time and the first accessor at it, then the group time and the
        # least and the greatest accessor at it. If anyone else has been there, one of these shows it.
        self._shadows: dict[str, Data] = {}

    @classmethod
    def holding(cls, values: Mapping[int, Any], shape: tuple[int, ...], dtype: DType) -> Memory:
        """A buffer of any size at all, with zeros wherever `values` has nothing."""
        memory = cls(np.zeros(min(math.prod(shape), _DENSE), dtype.numpy), shape)
        if math.prod(shape) > _DENSE:
            memory._slots = {}
        slots = memory.slots(np.array(list(values), np.int64))
        memory.data[slots] = list(values.values())
        return memory

    def slots(self, positions: Data) -> Data:
        if self._slots is None:
            return positions
        slots = [self._slots.setdefault(position, len(self._slots)) for position in positions.tolist()]
        if len(self._slots) > len(self.data):
            room = len(self._slots)
            self.data = np.pad(self.data, (0, room))
            self._shadows = {
                kind: np.pad(shadow, ((0, 0), (0, room))) for kind, shadow in self._shadows.items()
            }
        return np.array(slots, np.int64)

    def watch(self, kind: str, slots: Data, accessors: Data, clock: Clock, size: int) -> Conflict | None:
        """Record the accesses of one workgroup of `size`, and give one that races, if any does."""
        if kind not in self._shadows:
            self._shadows[kind] = np.zeros((5, len(self.data)), np.int64)
        grid_time, first, group_time, least, greatest = self._shadows[kind]
        new = grid_time[slots] != clock.grid
        grid_time[slots], first[slots[new]] = clock.grid, accessors[new]
        stale = slots[group_time[slots] != clock.group]
        group_time[stale], least[stale], greatest[stale] = clock.group, _NOBODY, -1
        np.minimum.at(least, slots, accessors)
        np.maximum.at(greatest, slots, accessors)
        invocations = accessors // STATEMENTS
        for other in CONFLICTS[kind]:
            if other in self._shadows:
                grid_time, first, group_time, least, greatest = self._shadows[other][:, slots]
                for found, others in (
                    ((group_time == clock.group) & (least // STATEMENTS != invocations), least),
                    ((group_time == clock.group) & (greatest // STATEMENTS != invocations), greatest),
                    ((grid_time == clock.grid) & (first // STATEMENTS // size != invocations // size), first),
                ):
                    if found.any():
                        return Conflict(int(found.argmax()), int(others[found.argmax()]), other)
        return None
