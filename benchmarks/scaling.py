"""How compile time and memory grow with the length of a program: the gradient of an unrolled integrator.

    python benchmarks/scaling.py [STEPS ...]

Each length is compiled in a process of its own, with no disk cache.
"""

import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ferrule as fr


def energy(angle: fr.Array, speed: fr.Array, steps: int) -> fr.Array:
    """A chain of coupled pendulums, after some steps of the semi-implicit Euler method."""
    for _ in range(steps):
        speed = speed - 0.01 * (fr.sin(angle) + 0.1 * (angle - fr.mean(angle)))
        angle = angle + 0.01 * speed
    return fr.sum(speed * speed - fr.cos(angle))


def measure(steps: int) -> tuple[float, float]:
    """The seconds and the megabytes that compiling adds."""
    os.environ["FERRULE_CACHE_MB"] = "0"
    state = np.linspace(0, 1, 64)
    gradient = fr.jit(fr.grad(energy), static="steps")
    gradient(state, state, 1)
    memory, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    gradient(state, state, steps)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024


def main() -> None:
    print(f"{'steps':>6} {'seconds':>8} {'MB':>6} {'ms a step':>10}")
    for steps in map(int, sys.argv[1:] or (250, 500, 1000, 2000)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, megabytes = pool.submit(measure, steps).result()
        print(f"{steps:6} {seconds:8.2f} {megabytes:6.0f} {1e3 * seconds / steps:10.1f}")


if __name__ == "__main__":
    main()
