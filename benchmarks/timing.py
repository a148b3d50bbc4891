"""Running the workloads in one library."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from answers import Reference, Sample, sample
from runners import RUNNERS, Function, Runner, torch_runner
from workloads import Array, Calls, Workload

#: Run before anything is timed, so that imports and a runtime's start-up stay out of the first call.
WARM_UP = Workload("warm-up", lambda xp, a: xp.cos(a @ a), lambda draw, k: [(np.ones((3, 3)),)])


@dataclass(frozen=True)
class Measurement:
    #: Seconds.
    first: float
    time: float
    outputs: list[Sample]


def arguments(work: Workload, seed: int, device: str, put: Callable[[np.ndarray], Array]) -> Calls:
    """The calls of one pass. An array that several of them share is placed once."""
    rng = np.random.default_rng(seed)

    def draw(dtype: str, *shape: int) -> np.ndarray:
        if dtype[0] == "c":
            return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)
        return rng.standard_normal(shape, dtype=np.dtype(dtype))

    calls = work.make(draw, 1 if device == "cpu" else 8)
    distinct = {id(a): a for call in calls for a in call}
    placed = {key: put(a) for key, a in distinct.items()}
    return [tuple(placed[id(a)] for a in call) for call in calls]


def timed(runner: Runner, fn: Function, calls: Calls) -> float:
    start = time.perf_counter()
    for args in calls:
        result = fn(*args)
    runner.wait(result)
    return time.perf_counter() - start


def median_call(runner: Runner, fn: Function, calls: Calls) -> float:
    """Short calls are timed in batches of about 10 ms."""
    fastest = min(timed(runner, fn, calls) for _ in range(3))
    batch = max(1, min(2000, int(0.01 / fastest)))
    return statistics.median(timed(runner, fn, calls * batch) / batch for _ in range(21))


def measure(runner: Runner, work: Workload, calls: Calls) -> Measurement | None:
    fn = runner.build(work)
    if fn is None:
        return None
    first = timed(runner, fn, calls[:1])
    whole_pass = work.group == "changing"
    seconds = first + timed(runner, fn, calls[1:]) if whole_pass else median_call(runner, fn, calls)
    return Measurement(first, seconds, sample(runner, fn, calls))


def measure_all(name: str, works: dict[str, Workload], seed: int, device: str) -> dict[str, Measurement]:
    """A workload that the runner can't express, or fails on, is left out."""
    runner, results = RUNNERS[name](device), {}
    if warm_up := runner.build(WARM_UP):
        timed(runner, warm_up, arguments(WARM_UP, seed, device, runner.put))
    for key, work in works.items():
        try:
            if result := measure(runner, work, arguments(work, seed, device, runner.put)):
                results[key] = result
        except Exception as error:
            print(f"{name} failed on {key}: {error!r:.300}", file=sys.stderr)
    return results


def reference(work: Workload, seed: int, device: str) -> Reference:
    """PyTorch's answer, from the same inputs widened to double precision."""
    runner, bits = torch_runner(device), set()

    def widen(a: np.ndarray) -> Array:
        bits.add(np.finfo(a.dtype).bits)
        return runner.put(a.astype(np.result_type(a, "f8")))

    fn = runner.build(work)
    assert fn is not None
    outputs = sample(runner, fn, arguments(work, seed, device, widen))
    return Reference(max(bits), outputs)
