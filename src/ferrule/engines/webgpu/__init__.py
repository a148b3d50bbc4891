"""Any GPU with a Vulkan, Metal or Direct3D driver: kernel IR as WGSL, run through wgpu."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.engines.devices import Device
    from ferrule.engines.gpu.queue import Queue
    from ferrule.graph import Graph
    from ferrule.options import Options


def count() -> int:
    from ferrule.engines.webgpu.adapters import adapters

    return len(adapters())


def open_queue(device: Device, options: Options) -> Queue:
    from ferrule.engines.webgpu.queue import WebGpuQueue

    return WebGpuQueue(device, options)


def emit(graph: Graph) -> list[str]:
    """For an adapter that has the 64-bit types, and whose rounding is not trusted."""
    from ferrule.engines.webgpu.shader import emit_shader
    from ferrule.engines.webgpu.target import DESKTOP
    from ferrule.schedule import gpu

    return [emit_shader(kernel, DESKTOP).text for kernel in gpu.plan(graph, DESKTOP.machine).kernels]
