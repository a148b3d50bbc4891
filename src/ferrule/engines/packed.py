"""Calling a program whose packed inputs and outputs `ferrule.schedule.packing` has each made into two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.dtypes import as_dtype, uint8
from ferrule.dtypes.packing import Packed, is_unpacked
from ferrule.engines.base import Box, Executable
from ferrule.engines.devices import Device
from ferrule.engines.resident import Resident, layout, transfer
from ferrule.graph import Graph


def with_packing(executable: Executable, graph: Graph, device: Device) -> Executable:
    """The executable of a prepared graph, made to take and give arrays as they were before that."""
    has_packed = any(node.dtype.is_packed for node in (*graph.inputs, *graph.outputs))
    return _Packing(executable, device) if has_packed else executable


class _Packing(Executable):
    def __init__(self, inner: Executable, device: Device) -> None:
        self.inner = inner
        self.device = device
        self.from_disk = inner.from_disk

    def entry(
        self, box: type[Box], fixed: Sequence[object] = (), *, bare: bool = False
    ) -> Callable[..., Any]:
        run = self.inner.entry(box)

        def call(*args: Any) -> Any:
            results = run(*(part for value in (*args, *fixed) for part in self._split(value)))
            if results is None:
                return None
            remaining, joined = iter(results), []
            for result in remaining:
                if as_dtype(result._data.dtype).is_packed:
                    result._data = _joined(result._data, next(remaining)._data)
                joined.append(result)
            return joined[0] if bare else tuple(joined)

        return call

    def _split(self, value: Any) -> tuple[Any, ...]:
        """The outline and the bytes of a packed argument. Any other stays as it is."""
        data = value._data if isinstance(value, Box) else value
        if is_unpacked(data):
            data = Packed.of(data)
        if type(data) is Packed and not data.ndim:  # a single number goes wherever it is needed
            data = transfer(data, self.device)
        if type(data) is Packed:
            return np.empty((0, *data.shape), data.dtype), data.bytes
        if type(data) is Resident and as_dtype(data.dtype).is_packed:
            flat = layout((data.layout.nbytes,), uint8.numpy, data.device)
            return data.reshape((0, *data.shape)), Resident(flat, data.memory)
        return (value,)


def _joined(outline: Any, data: Any) -> Packed | Resident:
    if type(data) is Resident:
        return Resident(layout(outline.shape[1:], outline.dtype, data.device), data.memory)
    return Packed(data, outline.shape[1:], as_dtype(outline.dtype))
