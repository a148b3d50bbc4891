"""The calls to wgpu: buffers, pipelines, and commands that are gathered and submitted in batches."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import wgpu

from ferrule.engines.webgpu.adapters import FEATURES
from ferrule.engines.webgpu.shader import STATUS_BYTES, Shader
from ferrule.graph import Data

_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
#: A batch ends at this many commands, or once uploads have this many bytes waiting in staging memory.
_BATCH, _STAGED_BYTES = 64, 64 << 20
_RECORDS_BYTES = 1 << 18


class Pipeline(NamedTuple):
    shader: Shader
    layout: Any
    compiled: Any


class Status(NamedTuple):
    trapped: int
    #: The mark of a kernel whose loops were cut short, or 0.
    cut_short: int
    tag: int
    first: int
    second: int


def padded(size: int, unit: int = 16) -> int:
    """No binding may be empty, and copies go by whole words."""
    return max(-(-size // unit), 1) * unit


class Stream:
    """One thread at a time may use it."""

    def __init__(self, adapter: Any) -> None:
        self.device = adapter.request_device_sync(
            required_features=[f for f in FEATURES if f in adapter.features]
        )
        self.alignment = self.device.limits["min-storage-buffer-offset-alignment"]
        self.status = self.buffer(STATUS_BYTES)
        #: The records of the batch's launches, and where the device will find them.
        self.records = bytearray()
        self.ledger = self.buffer(_RECORDS_BYTES)
        self.encoder = self.device.create_command_encoder()
        self.compute_pass: Any = None
        self.commands = self.staged = 0
        self.layouts = functools.cache(self._layouts)

    def buffer(self, size: int) -> Any:
        return self.device.create_buffer(size=size, usage=_USAGE)

    def fill(self, buffer: Any, data: Data) -> None:
        """This goes ahead of the whole batch, so the buffer must be one that no command of it uses."""
        whole = data.size // 4 * 4
        for start, part in ((0, data[:whole]), (whole, np.pad(data[whole:], (0, -data.size % 4)))):
            if part.size:
                self.device.queue.write_buffer(buffer, start, part)
        self.staged += data.size
        if self.staged > _STAGED_BYTES:
            self.flush()

    def _layouts(self, written: tuple[bool, ...]) -> tuple[Any, Any]:
        kinds = ["storage" if is_written else "read-only-storage" for is_written in (False, True, *written)]
        entries = [
            {"binding": slot, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for slot, kind in enumerate(kinds)
        ]
        layout = self.device.create_bind_group_layout(entries=entries)
        return layout, self.device.create_pipeline_layout(bind_group_layouts=[layout])

    def compile(self, shader: Shader) -> Pipeline:
        layout, whole = self.layouts(tuple(binding.is_written for binding in shader.bindings))
        stage = {"module": self.device.create_shader_module(code=shader.text), "entry_point": "main"}
        return Pipeline(shader, layout, self.device.create_compute_pipeline(layout=whole, compute=stage))

    def dispatch(
        self, pipeline: Pipeline, buffers: Sequence[Any], record: bytes, grid: tuple[int, int]
    ) -> None:
        size = pipeline.shader.record_bytes
        if len(self.records) + size > _RECORDS_BYTES:
            self.flush()
        resources = [
            {"buffer": self.ledger, "offset": len(self.records), "size": size},
            self.status,
            *buffers,
        ]
        entries = [{"binding": slot, "resource": resource} for slot, resource in enumerate(resources)]
        bound = self.device.create_bind_group(layout=pipeline.layout, entries=entries)
        self.records += record.ljust(padded(size, self.alignment), b"\0")
        if self.compute_pass is None:
            self.compute_pass = self.encoder.begin_compute_pass()
        self.compute_pass.set_pipeline(pipeline.compiled)
        self.compute_pass.set_bind_group(0, bound)
        self.compute_pass.dispatch_workgroups(*grid)
        self._count()

    def copy(self, source: Any, start: int, destination: Any, offset: int, size: int) -> None:
        self._end_pass()
        self.encoder.copy_buffer_to_buffer(source, start, destination, offset, size)
        self._count()

    def _count(self) -> None:
        self.commands += 1
        if self.commands >= _BATCH:
            self.flush()

    def _end_pass(self) -> None:
        if self.compute_pass is not None:
            self.compute_pass.end()
            self.compute_pass = None

    def flush(self) -> None:
        self._end_pass()
        encoder, self.encoder = self.encoder, self.device.create_command_encoder()
        records, self.records, self.commands, self.staged = self.records, bytearray(), 0, 0
        if records:
            self.device.queue.write_buffer(self.ledger, 0, records)
        self.device.queue.submit([encoder.finish()])

    def read(self, buffer: Any, out: Data) -> Status:
        """Wait for all commands, and fill an array of bytes from the buffer. The status comes in the same trip."""
        size = padded(out.size, 4)
        staging = self.device.create_buffer(size=STATUS_BYTES + size, usage="MAP_READ | COPY_DST")
        self.copy(self.status, 0, staging, 0, STATUS_BYTES)
        self.copy(buffer, 0, staging, STATUS_BYTES, size)
        self.flush()
        staging.map_sync("READ_NOSYNC")
        mapped = staging.read_mapped(copy=False)
        out[:] = np.frombuffer(mapped, np.uint8, out.size, STATUS_BYTES)
        status = Status(*struct.unpack_from("<IIqqq", mapped))
        staging.unmap()
        return status

    def clear_status(self) -> None:
        self._end_pass()
        self.encoder.clear_buffer(self.status)
