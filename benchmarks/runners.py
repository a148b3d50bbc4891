"""How each library builds a workload, takes its inputs and gives back its results.

A library is imported only when its runner is made, so that a process holds just the one that it times.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from workloads import Array, Workload

Function = Callable[..., Any]


@dataclass(frozen=True)
class Runner:
    #: The workload as a function of its arrays, or None if the library can't express it.
    build: Callable[[Workload], Function | None]
    put: Callable[[np.ndarray], Array]
    wait: Callable[[Any], object]
    get: Callable[[Array], np.ndarray]


def ferrule_runner(device: str) -> Runner:
    import ferrule as fr

    def build(work: Workload) -> Function:
        fn = partial(work.fn, fr)
        return fr.jit(fr.grad(fn, argnums=work.grad) if work.grad else fn)

    return Runner(
        build,
        put=lambda a: fr.asarray(a, device=device),
        wait=lambda _: fr.synchronize(),
        get=lambda a: np.asarray(a.to_device("cpu")),
    )


def numpy_runner(device: str) -> Runner:
    import opt_einsum

    xp = SimpleNamespace(**{**vars(np), "einsum": opt_einsum.contract})

    def build(work: Workload) -> Function | None:
        return None if work.grad or device != "cpu" else partial(work.fn, xp)

    return Runner(build, put=lambda a: a, wait=lambda _: None, get=np.asarray)


def jax_runner(device: str) -> Runner:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")

    def build(work: Workload) -> Function:
        fn = partial(work.fn, jax.numpy)
        return jax.jit(jax.grad(fn, work.grad) if work.grad else fn)

    return Runner(
        build,
        put=lambda a: jax.device_put(a, jax.devices(device)[0]),
        wait=jax.block_until_ready,
        get=np.asarray,
    )


def torch_runner(device: str, compiled: bool = False) -> Runner:
    import torch

    class ArrayApi:
        max, min, permute_dims = map(staticmethod, (torch.amax, torch.amin, torch.permute))

        def __getattr__(self, name: str) -> Any:
            return getattr(torch, name)

    def build(work: Workload) -> Function:
        fn: Function = partial(work.native, torch) if work.native else partial(work.fn, ArrayApi())
        if compiled:
            torch.compiler.reset()  # or the ninth workload silently runs uncompiled
            fn = torch.compile(fn)

        def gradient(*args: Array) -> tuple[Array, ...]:
            leaves = [a.detach().requires_grad_(i in work.grad) for i, a in enumerate(args)]
            return torch.autograd.grad(fn(*leaves), [leaves[i] for i in work.grad])

        return gradient if work.grad else fn

    return Runner(
        build,
        put=lambda a: torch.from_numpy(a).to(device),
        wait=lambda _: device == "cpu" or torch.cuda.synchronize(),
        get=lambda a: a.cpu().numpy(),
    )


RUNNERS: dict[str, Callable[[str], Runner]] = {
    "ferrule": ferrule_runner,
    "numpy": numpy_runner,
    "torch": torch_runner,
    "torch.compile": partial(torch_runner, compiled=True),
    "jax": jax_runner,
}
