"""What an adapter can do, and the refusals of what it can't."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ferrule.dtypes import DType, complex128, float64
from ferrule.dtypes.status import PRESENT, StorageState, StorageStatus
from ferrule.errors import Phase, UnsupportedError, UnsupportedOperation
from ferrule.schedule.gpu import Machine

#: Schedules keep to the standard's limits, so that sums are in the same order on all adapters.
MACHINE = Machine(subgroup=1, max_workgroup=256, shared_bytes=16384, vector_bytes=4)
_NO_FLOAT64 = StorageStatus(StorageState.IMPOSSIBLE, "its adapter has no 64-bit floats")


@dataclass(frozen=True)
class Target:
    """The defaults are what the WebGPU standard promises of every adapter."""

    #: Without it, a 64-bit integer is a pair of words.
    int64: bool = False
    #: Without it, no array has that dtype, and other values of it are computed with integers.
    float64: bool = False
    atomics64: bool = False
    #: The widths of the floats whose `fma` rounds once, and of those whose `/` and `sqrt` round to nearest.
    fused: tuple[int, ...] = ()
    rounded: tuple[int, ...] = ()
    invocations: int = 256
    shared_bytes: int = 16384
    storage_buffers: int = 8
    buffer_bytes: int = 1 << 27
    groups_an_axis: int = 65535

    @property
    def machine(self) -> Machine:
        return replace(MACHINE, float64=self.float64, atomics64=self.atomics64)

    def storage_status(self, dtype: DType) -> StorageStatus:
        return _NO_FLOAT64 if dtype in (float64, complex128) and not self.float64 else PRESENT


#: What WGSL is written for when no adapter is at hand.
DESKTOP = Target(True, True, True, invocations=1024, shared_bytes=32768, storage_buffers=31)


def refusal(operation: str, message: str, fix: str, phase: Phase = Phase.COMPILE) -> UnsupportedError:
    return UnsupportedError(message, reason=UnsupportedOperation(operation), fix=fix, phase=phase)
