"""Compile a Gaussian kernel density estimate once, run it at many sizes, and check it against NumPy."""

import argparse
import math
import sys
import timeit
from collections.abc import Callable, Sequence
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


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", metavar="D", help="default: %(default)s")
    device = parser.parse_args(arguments).device
    with_numpy = partial(density, np)
    with_ferrule = fr.jit(partial(density, fr), shapes={"samples": "n", "points": "m"})
    rng = np.random.default_rng(0)

    def moved(*data: Any) -> list[fr.Array]:
        return [fr.asarray(x, device=device) for x in data]

    def on_device(*arrays: fr.Array) -> fr.Array:
        """The transfer waits for a GPU, and is nothing on the CPU."""
        return with_ferrule(*arrays).to_device("cpu")

    first = timeit.timeit(partial(on_device, *moved(np.zeros(3), np.zeros(2))), number=1)
    print(f"A Gaussian kernel density estimate. The first call took {first:.2f} s.\n")
    print(f"{'samples':>8}{'points':>8}{'NumPy ms':>12}{'Ferrule ms':>12}{'speed-up':>10}{'difference':>12}")
    for n, m in SIZES:
        data = rng.standard_normal(n), np.linspace(-3, 3, m)
        got, want = np.asarray(on_device(*moved(*data))), with_numpy(*data)
        if got.shape != want.shape or not np.allclose(got, want, rtol=1e-12, atol=0):
            sys.exit(f"Ferrule and NumPy disagree on {n} samples and {m} points")
        theirs, ours = best_time(partial(with_numpy, *data)), best_time(partial(on_device, *moved(*data)))
        difference = np.abs(got - want).max(initial=0)
        print(f"{n:8}{m:8}{theirs:12.4f}{ours:12.4f}{theirs / ours:9.1f}x{difference:12.0e}")

    stats = with_ferrule.stats
    print(f"\nAll {len(SIZES)} sizes agree with NumPy.")
    print(f"Compilations: {stats.compilations}. Programs loaded from an earlier run: {stats.disk_hits}.")


if __name__ == "__main__":
    main(sys.argv[1:])
