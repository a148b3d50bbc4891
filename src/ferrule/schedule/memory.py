"""The memory plan: temporaries whose lifetimes don't overlap share a slot."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from ferrule.graph import ArrayType
from ferrule.schedule.plan import Allocate, Step, Work
from ferrule.shapes import Dim, product


def byte_count(buffer: ArrayType) -> Dim:
    return product(buffer.shape) * buffer.dtype.itemsize


def allocate(
    work: Sequence[tuple[Work, Sequence[int]]],
    buffers: Sequence[ArrayType],
    inputs: int,
    outputs: Sequence[int],
) -> list[Step]:
    """Put an `Allocate` before each buffer's first use. `work` pairs each step with the buffers it touches."""
    last_use = {buffer: time for time, (_, touched) in enumerate(work) for buffer in touched}
    numbers = itertools.count()
    slots = {buffer: next(numbers) for buffer in outputs}
    steps: list[Step] = [Allocate(buffer, slot) for buffer, slot in slots.items() if buffer not in last_use]
    pending, results = set(range(inputs, len(buffers))), set(outputs)
    free: dict[Dim, list[int]] = defaultdict(list)
    for time, (step, touched) in enumerate(work):
        for buffer in (buffer for buffer in touched if buffer in pending):
            if buffer not in results:
                # A slot of the same size is best; any other will grow if it has to.
                spare = free.get(byte_count(buffers[buffer])) or next(filter(None, free.values()), None)
                slots[buffer] = spare.pop() if spare else next(numbers)
            steps.append(Allocate(buffer, slots[buffer]))
            pending.remove(buffer)
        steps.append(step)
        for buffer in touched:
            if buffer >= inputs and buffer not in results and last_use[buffer] == time:
                free[byte_count(buffers[buffer])].append(slots[buffer])
    return steps
