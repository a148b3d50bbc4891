"""Narrow dtypes under `jit`, against eager PyTorch and against NumPy with ml_dtypes.

    python benchmarks/dtypes.py [ROWS]

Times are the best of several calls, in milliseconds. The last column is the faster peer's time over Ferrule's.
"""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import ferrule as fr

DTYPES = (fr.float16, fr.bfloat16, fr.float8_e4m3fn, fr.float4_e2m1fn, fr.int4)

#: Of a function that casts, the narrow dtype, a narrow matrix, and the `float32` matrix that it was made from.
WORKLOADS: dict[str, Callable[..., Any]] = {
    "from float32": lambda to, dtype, x, wide: to(wide, dtype),
    "to float32": lambda to, dtype, x, wide: to(x, wide.dtype),
    "x * x + x": lambda to, dtype, x, wide: x * x + x,
    "times a float32 vector": lambda to, dtype, x, wide: to(x, wide.dtype) @ wide[0],
}


def best(function: Callable[..., Any], *args: Any) -> float:
    time.sleep(0.2)  # so that the last library's threads have stopped spinning
    times = []
    for _ in range(6):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def in_pytorch(work: Callable[..., Any], dtype: fr.DType, wide: np.ndarray) -> float:
    """NaN where it lacks the dtype or the operation."""
    with contextlib.suppress(AttributeError, RuntimeError):
        theirs, tensor = getattr(torch, dtype.name), torch.from_numpy(wide)
        return best(work, torch.Tensor.to, theirs, tensor.to(theirs), tensor)
    return math.nan


def report(name: str, ours: float, *peers: float) -> None:
    times = "".join(f"{'-' if math.isnan(t) else f'{t:.2f}':>10}" for t in (ours, *peers))
    print(f"{name:<40}{times}{np.nanmin(peers) / ours:>9.1f}x")


def main() -> None:
    rows = int(sys.argv[1]) if sys.argv[1:] else 2048
    wide = np.random.default_rng(0).uniform(-2, 2, (rows, 2048)).astype(np.float32)
    print(f"{'':<40}{'Ferrule':>10}{'PyTorch':>10}{'NumPy':>10}")
    for dtype in DTYPES:
        x = wide.astype(dtype.numpy)
        for name, work in WORKLOADS.items():
            compiled = fr.jit(lambda x, wide, work=work, dtype=dtype: work(fr.astype, dtype, x, wide))
            args, theirs = (fr.asarray(x), fr.asarray(wide)), (np.ndarray.astype, dtype.numpy, x, wide)
            got, want = (np.asarray(y, np.float64) for y in (compiled(*args), work(*theirs)))
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-2)
            report(
                f"{dtype} {name}", best(compiled, *args), in_pytorch(work, dtype, wide), best(work, *theirs)
            )
    # The peers' fastest way is a float32 product of signs, on data that is 32 times as large.
    signs, bits = np.where(wide > 0, 1, -1).astype(np.float32), fr.asarray(wide > 0, fr.uint1)
    distances = fr.jit(fr.xor_popcount)
    np.testing.assert_array_equal(2048 - 2 * np.asarray(distances(bits, bits)), signs @ signs.T)
    peers = (best(lambda s: s @ s.T, s) for s in (torch.from_numpy(signs), signs))
    report("uint1 xor_popcount", best(distances, bits, bits), *peers)


if __name__ == "__main__":
    main()
