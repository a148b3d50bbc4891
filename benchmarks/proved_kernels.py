"""The verifier's times, and three library kernels against Numba's parallel code. Run it on a quiet machine."""

from __future__ import annotations

import statistics
import sys
import time
import timeit

import numba
import numpy as np

import ferrule as fr
from ferrule import kernels as k
from ferrule.ir.verify import verify
from ferrule.kernels import library
from ferrule.kernels.library.catalogue import examples
from ferrule.kernels.library.text import automaton

COUNT = 1 << 24
PIECES = 64


@numba.njit(parallel=True)
def numba_histogram(x, bins):
    counts = np.zeros((PIECES, bins), np.int64)
    for piece in numba.prange(PIECES):
        for value in x[piece * len(x) // PIECES : (piece + 1) * len(x) // PIECES]:
            counts[piece, value] += 1
    return counts.sum(axis=0)


@numba.njit(parallel=True)
def numba_scan(x, out):
    """It is given its output, since page faults in a new one would take most of its time."""
    sums = np.zeros(PIECES + 1, x.dtype)
    for piece in numba.prange(PIECES):
        sums[piece + 1] = x[piece * len(x) // PIECES : (piece + 1) * len(x) // PIECES].sum()
    before = sums.cumsum()
    for piece in numba.prange(PIECES):
        total = before[piece]
        for i in range(piece * len(x) // PIECES, (piece + 1) * len(x) // PIECES):
            total += x[i]
            out[i] = total
    return out


@numba.njit(parallel=True)
def numba_matches(text, moves, accepting, longest, starts, states):
    visits = np.zeros((PIECES, len(moves) // 256), np.int64)
    for piece in numba.prange(PIECES):
        start, state = piece * len(text) // PIECES, 0
        for i in range(max(start - longest + 1, 0), (piece + 1) * len(text) // PIECES):
            state = np.int64(moves[state + text[i]])
            if state >= accepting and i >= start:
                visits[piece, state >> 8] += 1
    total = visits.sum(axis=0)
    return np.array([total[states[starts[p] : starts[p + 1]]].sum() for p in range(len(starts) - 1)])


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def best_seconds(*works):
    """They take turns, so that a slow moment falls on all alike. A pause lets the last one's threads stop spinning."""
    turns = [[timeit.timeit(work, lambda: time.sleep(0.1), number=5) / 5 for work in works] for _ in range(7)]
    return np.min(turns, axis=0)


def straight_line(statements):
    builder = k.Builder()
    value = builder.let(fr.ir.nodes.Id("local"))
    for _ in range(statements // 4 - 1):
        total = builder.variable(value + 1)
        with builder.when(builder.constant(True, fr.bool)):
            total.assign(value)
        value = total
    return builder.kernel("long", 64)


def verification():
    k.verify(k.parse(library.text.crc_kernel.text))  # so that importing z3 isn't counted
    times = {name: cpu_seconds(lambda kernel=kernel: k.verify(kernel)) for name, kernel in examples().items()}
    for name, seconds in {**times, "median": statistics.median(times.values())}.items():
        print(f"verify {name:20} {seconds:6.3f} s of CPU")
    for statements in (25_000, 50_000, 100_000):
        kernel = straight_line(statements)
        seconds = cpu_seconds(lambda kernel=kernel: verify(kernel))
        print(f"structure, {statements:7,} statements {seconds:6.3f} s of CPU")


def speed():
    rng = np.random.default_rng(0)
    data, numbers = rng.integers(0, 256, COUNT, np.uint8), rng.integers(0, 100, COUNT, np.int32)
    floats, out = numbers.astype(np.float64), np.empty_like(numbers)
    float_out = np.empty_like(floats)
    text = rng.integers(97, 123, COUNT, np.uint8)
    patterns = tuple(rng.integers(97, 123, rng.integers(4, 9), np.uint8).tobytes() for _ in range(100))
    machine = automaton(patterns)
    longest = max(map(len, patterns))
    pairs = {
        "histogram, uint8": (lambda: library.histogram(data, 256), lambda: numba_histogram(data, 256)),
        "histogram, int32": (lambda: library.histogram(numbers, 100), lambda: numba_histogram(numbers, 100)),
        "scan, int32": (lambda: library.prefix_scan(numbers), lambda: numba_scan(numbers, out)),
        "scan, float64": (lambda: library.prefix_scan(floats), lambda: numba_scan(floats, float_out)),
        "matching": (
            lambda: library.count_matches(text, patterns),
            lambda: numba_matches(
                text, machine.moves, machine.accepting, longest, machine.starts, machine.states
            ),
        ),
    }
    for name, (ours, theirs) in pairs.items():
        np.testing.assert_array_equal(np.asarray(ours()), theirs())
        mine, other = best_seconds(ours, theirs)
        print(
            f"{name:17} Ferrule {mine * 1e3:7.2f} ms, Numba {other * 1e3:7.2f} ms: {other / mine:.2f}x as fast"
        )


PARTS = {"verification": verification, "speed": speed}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
