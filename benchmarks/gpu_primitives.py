"""Sorts, scans, scatters, searches and quantized products on a GPU, against PyTorch in the same run.

    python benchmarks/gpu_primitives.py [--device cuda] [--peer-device cuda] [--bits 24]

PyTorch has no block formats, so its side of a quantized product is the `float32` matrix. "Of copy" is the bytes
of the operands and the result each second, as a share of what an elementwise kernel moves.
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from runners import Function, Runner, ferrule_runner, torch_runner
from timing import median_call

import ferrule as fr


class Case(NamedTuple):
    name: str
    ours: Function
    peer: Function
    args: list[np.ndarray]
    peer_args: list[np.ndarray] | None = None


def cases(size: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(size, np.float32)
    yield Case("copy", lambda x: x + 1, lambda x: x + 1, [x])
    for length in (size, 1024, 32):
        rows, label = [x.reshape(-1, length)], f"rows of {length}"
        yield Case(f"sort, {label}", fr.sort, lambda x: x.sort(stable=True).values, rows)
        yield Case(f"argsort, {label}", fr.argsort, lambda x: x.argsort(stable=True), rows)
        yield Case(f"cumsum, {label}", lambda x: fr.cumulative_sum(x, axis=1), lambda x: x.cumsum(1), rows)
    columns = [x.reshape(-1, 1024)]
    yield Case("cumsum, columns", lambda x: fr.cumulative_sum(x, axis=0), lambda x: x.cumsum(0), columns)
    yield Case("nonzero", lambda x: fr.nonzero(x > 0)[0], lambda x: (x > 0).nonzero()[:, 0], [x])
    yield Case("searchsorted", fr.searchsorted, torch.searchsorted, [np.sort(x[::16]), x])
    for values in (x, x.reshape(-1, 256)):
        target = values[::8].copy()
        args = [target, rng.integers(0, len(target), len(values)), values]
        name = f"scatter_add, rows of {values[0].size}"
        yield Case(name, fr.scatter_add, lambda x, i, values: x.index_add(0, i, values), args)
    matrix = rng.standard_normal((max(size // 1024, 1), 4096), np.float32)
    for format in ("q8_0", "q4_0"):
        yield from products(fr.quantize(matrix, format), rng)


def products(weights: fr.QuantizedArray, rng: np.random.Generator) -> Iterator[Case]:
    data, values = np.array(weights.data), np.array(fr.dequantize(weights))
    for height in (1, 128):
        x = rng.standard_normal((height, values.shape[1]), np.float32)
        yield Case(
            f"{weights.format} times {height}",
            lambda x, data: x @ fr.QuantizedArray(data, weights.format).T,
            lambda x, values: x @ values.T,
            [x, data],
            [x, values],
        )


def measure(runner: Runner, fn: Function, args: list[np.ndarray]) -> tuple[float, np.ndarray]:
    placed = tuple(map(runner.put, args))
    result = runner.get(fn(*placed))
    return median_call(runner, fn, [placed]), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--peer-device", default="cuda")
    parser.add_argument("--bits", type=int, default=24, help="arrays have 2**bits elements")
    options = parser.parse_args()
    ours, peer, copying = ferrule_runner(options.device), torch_runner(options.peer_device), None
    print("| Program | Ferrule, µs | PyTorch, µs | Speed-up | Of copy |\n|---|---|---|---|---|")
    for case in cases(1 << options.bits):
        time, got = measure(ours, fr.jit(case.ours), case.args)
        peer_time, expected = measure(peer, case.peer, case.peer_args or case.args)
        slack = 1e-3 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, expected, 0, slack, err_msg=case.name)
        rate = sum(a.nbytes for a in (*case.args, got)) / time
        copying = copying or rate
        times = f"{time * 1e6:.0f} | {peer_time * 1e6:.0f} | {peer_time / time:.2f}"
        print(f"| {case.name} | {times} | {rate / copying:.0%} |", flush=True)


if __name__ == "__main__":
    main()
