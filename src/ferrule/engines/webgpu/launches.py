"""A launch, fitted to WebGPU's rules for bindings and grids."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any

from ferrule.engines.webgpu.memory import Block, Pool
from ferrule.engines.webgpu.stream import Pipeline, Stream, padded
from ferrule.engines.webgpu.target import refusal
from ferrule.errors import InternalError, Phase


def launch(
    pool: Pool, pipeline: Pipeline, blocks: Sequence[Block], scalars: Sequence[int], groups: int, tag: int
) -> None:
    stream, bindings = pool.stream, pipeline.shader.bindings
    grid, blocks = _grid(groups, pool.target.groups_an_axis), _unaliased(pool, pipeline, blocks)
    bound, starts, returns = [], list[int](), list[tuple[Any, ...]]()
    for numbers, is_written, word_bytes in bindings:
        if len(numbers) == 1:
            bound.append(blocks[numbers[0]])
            continue
        sizes = [padded(blocks[number].size) for number in numbers]
        bound.append(bank := pool.allocate(sum(sizes)))
        for number, start, size in zip(numbers, itertools.accumulate(sizes, initial=0), sizes, strict=False):
            stream.copy(blocks[number].buffer, 0, bank.buffer, start, size)
            starts.append(start // word_bytes)
            returns += [(bank.buffer, start, blocks[number].buffer, 0, size)] * is_written
    record = struct.pack(f"<IIq{len(scalars) + len(starts)}q", 0, groups, tag, *scalars, *starts)
    stream.dispatch(pipeline, [block.buffer for block in bound], record, grid)
    for copy in returns:
        stream.copy(*copy)


def _grid(groups: int, limit: int) -> tuple[int, int]:
    """Rows of equal length. The few groups past the count return at once."""
    rows = -(-groups // limit)
    if rows > limit:
        message = f"a launch of {groups:,} workgroups is more than WebGPU's {limit**2:,}"
        raise refusal("workgroups a launch", message, "use fewer groups", Phase.EXECUTION)
    return -(-groups // rows), rows


def _unaliased(pool: Pool, pipeline: Pipeline, blocks: Sequence[Block]) -> list[Block]:
    """A buffer that a dispatch writes may be bound only once, so whoever reads it too gets a copy."""
    written = {n: id(blocks[n]) for n in pipeline.shader.written}
    taken = set(written.values())
    if len(taken) < len(written):
        raise InternalError(f"{pipeline.shader.name} is given one buffer to write as two")
    return [
        _copy(pool.stream, block, pool.allocate(block.size))
        if id(block) in taken and n not in written
        else block
        for n, block in enumerate(blocks)
    ]


def _copy(stream: Stream, source: Block, destination: Block) -> Block:
    stream.copy(source.buffer, 0, destination.buffer, 0, padded(source.size))
    return destination
