"""What a workload should give, and whether a runner gave it."""

from dataclasses import dataclass

import numpy as np
from runners import Function, Runner
from workloads import Calls

#: The error allowed, relative to the norm of an output, by the inputs' precision in bits.
TOLERANCE = {32: 1e-4, 64: 1e-10}


@dataclass(frozen=True)
class Sample:
    """An output's shape, and about 100,000 of its elements."""

    shape: tuple[int, ...]
    values: np.ndarray

    @classmethod
    def of(cls, output: np.ndarray) -> "Sample":
        step = output.size // 100_000 | 1  # odd, so that it doesn't keep to the same columns
        return cls(output.shape, output.ravel()[::step].copy())


@dataclass(frozen=True)
class Reference:
    #: The precision of the inputs, which an answer must keep.
    bits: int
    #: Computed in double precision.
    outputs: list[Sample]

    def accepts(self, outputs: list[Sample]) -> bool:
        return len(outputs) == len(self.outputs) and all(map(self._close, outputs, self.outputs))

    def _close(self, got: Sample, want: Sample) -> bool:
        if got.shape != want.shape or np.finfo(got.values.dtype).bits != self.bits:
            return False
        error = np.linalg.norm(got.values - want.values)
        return bool(error <= TOLERANCE[self.bits] * np.linalg.norm(want.values))


def sample(runner: Runner, fn: Function, calls: Calls) -> list[Sample]:
    """Every output of each distinct call. A longer pass repeats its first 40."""
    samples = []
    for args in calls[:40]:
        result = fn(*args)
        outputs = result if isinstance(result, tuple | list) else [result]
        samples += [Sample.of(runner.get(output)) for output in outputs]
    return samples
