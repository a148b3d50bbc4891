"""An adapter as a `Queue`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import wgpu

from ferrule.dtypes import DType
from ferrule.dtypes.status import StorageStatus
from ferrule.engines.devices import Device
from ferrule.engines.gpu.queue import Command, CopyBytes, Queue, Run, Trap
from ferrule.engines.webgpu.adapters import adapters, declared_target
from ferrule.engines.webgpu.launches import launch
from ferrule.engines.webgpu.memory import Block, Period, Pool, as_bytes
from ferrule.engines.webgpu.probe import measured_target
from ferrule.engines.webgpu.shader import Shader, emit_shader, mark_of
from ferrule.engines.webgpu.stream import Pipeline, Status, Stream, padded
from ferrule.engines.webgpu.target import Target, refusal
from ferrule.errors import InternalError, NoDeviceError, Phase
from ferrule.graph import Data
from ferrule.ir.verify import Verified
from ferrule.options import Options


class WebGpuQueue(Queue):
    def __init__(self, device: Device, options: Options, target: Target | None = None) -> None:
        """A `target` makes it do without something that the adapter has."""
        self.adapter = adapters()[device.number]
        try:
            self.stream = Stream(self.adapter)
        except RuntimeError as error:
            message = f"{device} can't be opened: {error}"
            raise NoDeviceError(message, device=device, fix="check the GPU's driver") from error
        self.pool = Pool(self.stream, target or declared_target(self.adapter), options.pool_limit)
        self.target = target or measured_target(self.pool)
        self.names: dict[int, str] = {}
        self.period = Period()
        super().__init__(device, self.target.machine, self.target)

    def describe(self) -> dict[str, Any]:
        info = self.adapter.info
        names = {"name": "device", "driver": "description", "backend": "backend_type", "kind": "adapter_type"}
        return {ours: info[theirs] for ours, theirs in names.items()} | asdict(self.target)

    def storage_status(self, dtype: DType) -> StorageStatus:
        return self.target.storage_status(dtype)

    def allocate(self, size: int) -> Block:
        self.check_usable()
        with self.lock:
            return self.pool.allocate(size)

    def upload(self, data: Data) -> Block:
        self.check_usable()
        with self.lock:
            return self.pool.upload(data)

    def download(self, memory: Block, out: Data) -> None:
        with self.lock:
            self._check_sound(memory.period)
            self._read(memory.buffer, as_bytes(out))

    def translate(self, kernel: Verified) -> str:
        return emit_shader(kernel, self.target).text

    def load(self, source: str, kernel: Verified) -> Pipeline:
        self.check_usable()
        shader = Shader.from_text(source)
        self.names[mark_of(shader.name)] = shader.name
        try:
            with self.lock:
                return self.stream.compile(shader)
        except wgpu.GPUError as error:
            raise InternalError(f"wgpu can't compile {shader.name}: {error}", phase=Phase.COMPILE) from error

    def submit(self, command: Command, memories: Sequence[Block]) -> None:
        self.check_usable()
        with self.lock:
            for block in memories:
                self._check_sound(block.period)
            if isinstance(command, Run):
                launch(self.pool, command.kernel, memories, command.scalars, command.groups, command.tag)
                written = [memories[number] for number in command.kernel.shader.written]
            else:
                assert isinstance(command, CopyBytes), "no other is asked of a device without libraries"
                source, *written = memories
                if source is not written[0]:
                    self.stream.copy(source.buffer, 0, written[0].buffer, 0, padded(command.size, 4))
            for block in written:
                block.period = self.period

    def wait(self) -> Trap | None:
        with self.lock:
            status = self._read(self.stream.status, np.empty(0, np.uint8))
            if not status.trapped:
                return None
            self.stream.clear_status()
        return Trap(status.tag, status.first, status.second)

    def _read(self, buffer: Any, out: Data) -> Status:
        """Any kernel with a loop can be cut short, checks or none, so every trip to the host looks for that."""
        try:
            status = self.stream.read(buffer, out)
        except RuntimeError as error:  # mapping fails only on a device that is lost
            raise self.lose(str(error)) from error
        ended, self.period = self.period, Period()
        if status.cut_short:
            self.stream.clear_status()
            ended.spoiled_by = self.names[status.cut_short]
        self._check_sound(ended)
        return status

    def _check_sound(self, period: Period | None) -> None:
        if period is not None and period.spoiled_by is not None:
            raise refusal(
                "long loop",
                f"the driver of {self.device} cut short a loop in {period.spoiled_by}, which spoiled the results "
                "of that time; lavapipe allows an invocation 65,535 turns in all",
                "spread the loop over more invocations or launches, or use a hardware adapter",
                Phase.EXECUTION,
            )

    def memory_stats(self) -> dict[str, int]:
        with self.lock:
            return self.pool.stats()

    def release_memory(self) -> None:
        if not self.is_lost:
            with self.lock:
                self.pool.release()
