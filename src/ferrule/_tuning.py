"""Measuring the time and the error of each way to run a matrix product."""

from __future__ import annotations

import contextvars
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ferrule.array.conversion import asarray
from ferrule.dtypes import DType
from ferrule.engines import profiles
from ferrule.engines.devices import Device, engine_for, synchronize
from ferrule.schedule.choices import SIZE_CLASSES, Measurement, SizeClass
from ferrule.transforms.jit import jit

#: The size that stands for each class. None is a power of two, which caches treat unusually.
SIDES = (20, 120, 600)
#: A short call is repeated until it takes this long.
_SHORTEST = 5e-4
_CHECKED = 16


def measure(device: Device, dtype: DType, rounds: int, sides: Sequence[int] = SIDES) -> Iterator[Measurement]:
    """Each round runs every case once, in a new order, so that a busy moment or a warm cache favours none."""
    rng, operands = np.random.default_rng(0), {}
    for size_class in SIZE_CLASSES:
        m, n, k = (sides[number] for number in size_class)
        operands[size_class] = [
            asarray(_draw(rng, shape, dtype), device=device) for shape in ((m, k), (k, n))
        ]
    programs = {
        method.name: contextvars.copy_context().run(_compile, method.name, operands[SIZE_CLASSES[0]])
        for method in engine_for(device).methods
        if dtype.kind in method.kinds
    }
    times: dict[tuple[str, SizeClass], list[float]] = {
        case: [] for case in itertools.product(programs, operands)
    }
    for _ in range(rounds):
        for name, size_class in random.sample([*times], len(times)):
            times[name, size_class].append(_seconds(programs[name], operands[size_class], device))
    for (name, size_class), found in times.items():
        error = _error(programs[name], *operands[size_class])
        yield Measurement(dtype.name, size_class, name, min(found), error)


def _draw(rng: np.random.Generator, shape: tuple[int, int], dtype: DType) -> Any:
    real = rng.standard_normal(shape)
    return (real + 1j * rng.standard_normal(shape) if dtype.kind == "c" else real).astype(dtype.numpy)


def _compile(method: str, example: Sequence[Any]) -> Callable[..., Any]:
    profiles.forced.set(method)
    return jit(lambda a, b: a @ b, shapes={"a": "m k", "b": "k n"}).compile(*example)


def _seconds(program: Callable[..., Any], operands: Sequence[Any], device: Device) -> float:
    for calls in (1 << bits for bits in itertools.count(0, 2)):
        start = time.perf_counter()
        for _ in range(calls):
            program(*operands)
        synchronize(device)
        if (spent := time.perf_counter() - start) >= _SHORTEST:
            break
    return spent / calls


def _error(program: Callable[..., Any], a: Any, b: Any) -> float:
    """The root mean square over one corner, against sums in extended precision."""
    got = np.asarray(program(a, b))[:_CHECKED, :_CHECKED]
    left, right = np.asarray(a)[:_CHECKED].astype(np.clongdouble), np.asarray(b)[:, :_CHECKED]
    relative = abs(got - left @ right) / (abs(left) @ abs(right))
    return float(np.sqrt(np.mean(relative**2)) / np.finfo(got.dtype).eps)
