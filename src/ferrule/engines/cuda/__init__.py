"""NVIDIA GPUs: PTX from LLVM, run through the driver. Only what needs a card imports NVIDIA's packages."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.engines.devices import Device
    from ferrule.engines.gpu.queue import Queue
    from ferrule.graph import Graph
    from ferrule.options import Options


def count() -> int:
    from ferrule.engines.cuda.driver import device_count

    return device_count()


def open_queue(device: Device, options: Options) -> Queue:
    from ferrule.engines.cuda.queue import CudaQueue

    return CudaQueue(device, options)


def emit(graph: Graph) -> list[str]:
    """For the oldest cards that are served, which newer ones run too."""
    from ferrule.engines.cuda.ptx import MACHINE, OLDEST, to_ptx
    from ferrule.schedule import gpu

    return [to_ptx(kernel, OLDEST) for kernel in gpu.plan(graph, MACHINE).kernels]
