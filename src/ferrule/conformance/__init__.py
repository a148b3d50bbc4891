"""What `ferrule conform` holds a device to: every primitive and library kernel, against NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ferrule.conformance import arithmetic, library, programs, structure
from ferrule.conformance.case import Batch
from ferrule.dtypes import DType

#: Each gives the cases for one dtype that are compiled as one program.
GROUPS = {
    "elementwise": arithmetic.elementwise_cases,
    "casts": arithmetic.cast_cases,
    "views": structure.view_cases,
    "indexing": structure.indexing_cases,
    "reductions": structure.reduction_cases,
    "control": programs.control_cases,
    "families": programs.family_cases,
    "libraries": programs.library_call_cases,
    "kernels": library.kernel_cases,
}


def batches(
    dtypes: Sequence[DType], held: Sequence[DType], groups: Sequence[str] = (*GROUPS,)
) -> Iterator[Batch]:
    """The programs for `dtypes`, on a device that stores only those that are `held`."""
    for dtype in dtypes:
        for group in groups:
            served = (case for case in GROUPS[group](dtype) if case.is_served(held))
            for _, cases in itertools.groupby(served, lambda case: case.eager):
                yield Batch(group, dtype, [*cases])
