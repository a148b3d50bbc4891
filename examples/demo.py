"""Compile a Gaussian kernel density estimate once, run it at many sizes, and check it against NumPy."""

import math
import sys
import timeit
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import ferrule as fr

#: How many samples there are, and at how many points their density is wanted.
SIZES = [(0, 0), (0, 5), (5, 0), (1, 1), (2, 3), (17, 7), (100, 31), (257, 100), (1000, 333), (3001, 1009)]
BANDWIDTH = 0.3


def density(xp: ModuleType, samples: Any, points: Any) -> Any:
    """The expected number of samples per unit length at each point. `xp` is NumPy or Ferrule."""
    z = (points[:, None] - samples) * (1 / BANDWIDTH)
    return xp.sum(xp.exp(-0.5 * z * z), axis=1) / (BANDWIDTH * math.sqrt(2 * math.pi))


def best_time(call: Callable[[], object]) -> float:
    """In milliseconds."""
    return 1e3 * min(timeit.repeat(call, number=1, repeat=9))


def main() -> None:
    with_numpy = partial(density, np)
    with_ferrule = fr.jit(partial(density, fr), shapes={"samples": "n", "points": "m"})
    rng = np.random.default_rng(0)

    first = timeit.timeit(lambda: with_ferrule(np.zeros(3), np.zeros(2)), number=1)
    print(f"A Gaussian kernel density estimate. The first call took {first:.2f} s.\n")
    print(f"{'samples':>8}{'points':>8}{'NumPy ms':>12}{'Ferrule ms':>12}{'speed-up':>10}{'difference':>12}")
    for n, m in SIZES:
        data = rng.standard_normal(n), np.linspace(-3, 3, m)
        got, want = np.asarray(with_ferrule(*data)), with_numpy(*data)
        if got.shape != want.shape or not np.allclose(got, want, rtol=1e-12, atol=0):
            sys.exit(f"Ferrule and NumPy disagree on {n} samples and {m} points")
        theirs, ours = (best_time(partial(fn, *data)) for fn in (with_numpy, with_ferrule))
        difference = np.abs(got - want).max(initial=0)
        print(f"{n:8}{m:8}{theirs:12.4f}{ours:12.4f}{theirs / ours:9.1f}x{difference:12.0e}")

    stats = with_ferrule.stats
    print(f"\nAll {len(SIZES)} sizes agree with NumPy.")
    print(f"Compilations: {stats.compilations}. Programs loaded from an earlier run: {stats.disk_hits}.")


if __name__ == "__main__":
    main()
