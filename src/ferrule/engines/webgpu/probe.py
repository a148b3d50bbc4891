"""Measuring how an adapter rounds, which WebGPU leaves open and gives no way to ask."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferrule.dtypes import DType, float32, float64
from ferrule.engines.webgpu.launches import launch
from ferrule.engines.webgpu.memory import Pool, as_bytes
from ferrule.engines.webgpu.shader import emit_shader
from ferrule.engines.webgpu.target import Target
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder
from ferrule.ir.verify import Verified

_GROUPS, _LANES = 16, 64


def measured_target(pool: Pool) -> Target:
    dtypes = [float32, float64] if pool.target.float64 else [float32]
    found = {dtype.bits: _measure(pool, dtype) for dtype in dtypes}
    return replace(
        pool.target,
        fused=tuple(bits for bits, (fused, _) in found.items() if fused),
        rounded=tuple(bits for bits, (_, rounded) in found.items() if rounded),
    )


def _measure(pool: Pool, dtype: DType) -> tuple[bool, bool]:
    """Whether `fma` is fused, and whether `/` and `sqrt` round as NumPy's do."""
    trusting = replace(pool.target, fused=(dtype.bits,), rounded=(dtype.bits,))
    pipeline = pool.stream.compile(emit_shader(_kernel(dtype), trusting))
    data = np.random.default_rng(0).uniform(1, 4, (_GROUPS * _LANES, 3)).astype(dtype.numpy)
    block, found = pool.upload(data), np.empty_like(data)
    launch(pool, pipeline, [block], [], _GROUPS, 0)
    pool.stream.read(block.buffer, as_bytes(found))
    (a, b, _), (lost, quotient, root) = data.T, found.T
    return bool(lost.any()), np.array_equal(quotient, a / b) and np.array_equal(root, np.sqrt(a))


def _kernel(dtype: DType) -> Verified:
    builder = Builder()
    data = builder.buffer(ir.Buffer("data", dtype, "read_write"))
    at = (builder.let(ir.Id("group")) * _LANES + builder.let(ir.Id("local"))) * 3
    a, b = builder.load_run(data, at, 2)
    builder.store(data, at, [a.fma(b, -(a * b)), a / b, a.apply("sqrt")])
    return Verified(builder.kernel("probe", _LANES))
