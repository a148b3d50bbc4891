"""Compiling, caching and loading programs for a GPU."""

from __future__ import annotations

from ferrule.engines.base import Engine
from ferrule.engines.cache import DiskCache
from ferrule.engines.gpu.executable import GpuExecutable
from ferrule.engines.gpu.queue import Queue
from ferrule.engines.gpu.routines import routine_for
from ferrule.engines.profiles import chooser_for
from ferrule.engines.proofs import prove_plan
from ferrule.graph import Graph
from ferrule.options import Options
from ferrule.schedule import Plan, gpu
from ferrule.schedule.plan import Foreign, walk


class GpuEngine(Engine):
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.processor, self.methods = (
            f"{queue.device.family} {queue.describe()['name']}",
            gpu.methods(queue.machine),
        )

    def plan(self, graph: Graph) -> Plan:
        return gpu.plan(graph, self.queue.machine, chooser_for(self.processor))

    def emit(self, graph: Graph) -> list[str]:
        return [self.queue.translate(kernel) for kernel in self.plan(graph).kernels]

    def load(self, graph: Graph, cache: DiskCache) -> GpuExecutable:
        queue = self.queue
        queue.check_usable()
        plan = gpu.plan(graph, queue.machine, chooser := chooser_for(self.processor))
        self._check_support(plan)
        if Options.from_environment().prove:
            prove_plan(plan)
        key = cache.key(graph.fingerprint(), queue.identity, chooser)
        cached = cache.get(key)
        # Each kernel is loaded as soon as it is translated, since a driver may compile it meanwhile.
        texts = (part.decode() for part in cached) if cached else map(queue.translate, plan.kernels)
        loaded = {k: (text, queue.load(text, k)) for k, text in zip(plan.kernels, texts, strict=True)}
        if cached is None:
            cache.put(key, [text.encode() for text, _ in loaded.values()])
        kernels = {kernel: handle for kernel, (_, handle) in loaded.items()}
        return GpuExecutable(queue, plan, kernels, from_disk=cached is not None)

    def _check_support(self, plan: Plan) -> None:
        # Its inputs are on the device already, and whether a kernel can compute a value is for `translate` to say.
        for dtype in {node.dtype for node in plan.graph.outputs}:
            self.queue.require(dtype)
        for step in walk(plan.steps):
            if isinstance(step, Foreign) and routine_for(step.node, self.queue.device) is None:
                attrs = step.node.attrs
                error = self.queue.unsupported(
                    f"{attrs['operation']} of {attrs['family']}", 'move its operands with x.to_device("cpu")'
                )
                error.site = step.node.site
                raise error

    def memory_stats(self) -> dict[str, int]:
        """A lost device holds nothing, and mustn't keep the process from managing its other caches."""
        if self.queue.is_lost:
            return dict.fromkeys(("bytes", "limit", "hits", "misses"), 0)
        return self.queue.memory_stats()

    def release_memory(self) -> None:
        if not self.queue.is_lost:
            self.queue.release_memory()
