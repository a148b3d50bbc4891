"""The check behind `k.distinct`: every position goes into a hash table, where equal elements meet."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ferrule.array import namespace
from ferrule.array.core import Array
from ferrule.dtypes import DType, int64, uint64
from ferrule.kernels.declarations import In, InOut
from ferrule.kernels.frontend.intrinsics import atomic_compare_exchange, global_id, multiply_high, requires
from ferrule.kernels.objects import Kernel, kernel

_GROUP = 256
_GOLDEN = 0x9E3779B97F4A7C15


@functools.cache
def _finder(dtype: DType, name: str) -> Kernel:
    message = f"the elements of {name} aren't distinct"

    @kernel(workgroup=_GROUP)
    def distinct(values: In[dtype], table: InOut[int64]) -> None:
        i = global_id(0)
        if i < len(values):
            mixed = uint64(values[i]) * _GOLDEN
            slot = int64(multiply_high((mixed ^ mixed >> 32) * _GOLDEN, uint64(len(table))))
            while True:
                taken = atomic_compare_exchange(table, slot, 0, i + 1)
                if taken == 0:
                    break
                requires(values[taken - 1] != values[i], message)
                slot = slot + 1 if slot + 1 < len(table) else 0

    return distinct


def check_distinct(values: Array, name: str, run: Callable[..., Any]) -> None:
    [count] = values.shape
    table = namespace.zeros(2 * count, dtype=int64)
    run(_finder(values.dtype, name), values, table, groups=(count + _GROUP - 1) // _GROUP)
