"""NumPy, PyTorch and JAX as the namespaces that the solver of examples/dmrg.py is written against."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from workloads import Array, Namespace

SHARED = ("arange", "asarray", "clip", "diag", "reshape", "sqrt", "sum", "where", "zeros_like")


def adapted(library: Namespace, **own: Callable[..., Any]) -> Namespace:
    """By default nothing is compiled, and each order of contraction is planned once for its shapes."""
    import opt_einsum

    planned = functools.cache(opt_einsum.contract_expression)

    def einsum(subscripts: str, *arrays: Array) -> Array:
        return planned(subscripts, *(tuple(x.shape) for x in arrays))(*arrays)

    def scan(body: Callable[..., Any], state: Any, xs: Array) -> tuple[Any, tuple[Array, ...]]:
        rows = []
        for x in xs:
            state, row = body(state, x)
            rows.append(row)
        return state, tuple(map(library.stack, zip(*rows, strict=True)))

    def truncated_svd(a: Array, max_rank: int, rtol: float) -> tuple[Array, Array, Array]:
        u, s, vh = library.linalg.svd(a, full_matrices=False)
        rank = min(max_rank, int(library.sum(s > rtol * s[0])))
        return u[:, :rank], s[:rank], vh[:rank]

    return SimpleNamespace(
        **{name: getattr(library, name) for name in SHARED},
        **{"einsum": einsum, "scan": scan, "jit": lambda fn, shapes: fn, **own},
        linalg=SimpleNamespace(eigh=library.linalg.eigh, truncated_svd=truncated_svd),
    )


def ferrule_namespace() -> Namespace:
    import ferrule

    return ferrule


def numpy_namespace() -> Namespace:
    import numpy

    return adapted(numpy)


def torch_namespace() -> Namespace:
    import torch

    torch.set_grad_enabled(False)
    return adapted(torch)


def jax_namespace() -> Namespace:
    import jax

    jax.config.update("jax_enable_x64", True)

    def jit(fn: Callable[..., Any], shapes: Any) -> Callable[..., Any]:
        """JAX can't compile a size that depends on the data."""
        return fn if "max_rank" in inspect.signature(fn).parameters else jax.jit(fn)

    return adapted(jax.numpy, einsum=jax.numpy.einsum, scan=jax.lax.scan, jit=jit)


LIBRARIES: dict[str, Callable[[], Namespace]] = {
    "ferrule": ferrule_namespace,
    "numpy": numpy_namespace,
    "torch": torch_namespace,
    "jax": jax_namespace,
}
