"""What the GPU schedules need to know about a device."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    #: The lanes of a subgroup, or 1 if generated kernels shouldn't use subgroups.
    subgroup: int = 1
    max_workgroup: int = 256
    shared_bytes: int = 16 << 10
    #: The widest load, in bytes.
    vector_bytes: int = 16
    has_blas: bool = False
    float64: bool = False
    atomics64: bool = False
    #: About how many invocations it takes to keep the device busy. It is fixed for a family of devices, so that
    #: sums have the same bits on all of them.
    saturation: int = 1 << 17
