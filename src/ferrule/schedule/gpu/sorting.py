"""`sort` and `argsort` on a GPU: a stable merge sort.

The first launch sorts tiles in shared memory. A tile is several short rows, or a piece of a long one. Each
further launch doubles the sorted runs. Any stretch of a merge can be made by itself, once a bisection has found
how much of each run comes before it, so both a workgroup and a thread take a stretch of fixed length.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ferrule.dtypes import DType, int32, int64
from ferrule.graph import Node, ordering
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Value
from ferrule.ir.verify import Verified
from ferrule.schedule.gpu.workgroups import THREADS, Workgroup, divide, machine_of, whole_word
from ferrule.schedule.plan import Loop
from ferrule.schedule.planner import Planner
from ferrule.schedule.sorting import bit_length
from ferrule.shapes import Dim, Symbol, ceildiv, floordiv, maximum, minimum, product

#: Shared memory has this many banks. A gap after as many elements keeps the threads of a warp on different ones.
_BANK_BITS = 5


class _Order(NamedTuple):
    dtype: DType
    descending: bool
    has_positions: bool
    #: The elements that one thread holds.
    each: int

    def precedes(self, a: Value, b: Value) -> Value:
        if a.dtype.kind != "f":
            return b < a if self.descending else a < b
        return ~(a <= b if self.descending else b <= a) & a.eq(a)


def lower_sort(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    keys = [planner.buffer(node.args[0].type)] if node.primitive is ordering.argsort else []
    sort_rows(planner, operands[0], [*keys, *results], descending=node.attrs["descending"])


def sort_rows(planner: Planner, source: int, targets: Sequence[int], *, descending: bool = False) -> None:
    """Fill the first target with the sorted rows, and the second, if there is one, with where each key was."""
    (*leading, length), dtype = planner.types[targets[0]]
    fits = _with_gaps(8 * THREADS) * (whole_word(dtype).itemsize + 4) < machine_of(planner).shared_bytes
    order = _Order(dtype, descending, len(targets) == 2, 8 if fits else 4)
    rows, tile = product(leading), order.each * THREADS
    tiles, team = ceildiv(length, tile), maximum(minimum(ceildiv(length, order.each), THREADS), 1)
    groups = ceildiv(rows, maximum(floordiv(THREADS, team), 1)) * tiles
    planner.launch(_tile_kernel(order), (source, *targets), (rows, length, team), groups, rows * length)
    if (turns := _doublings(length, tile)) == 0:
        return
    counter = Symbol(f"?merge{len(planner.types)}")
    with planner.block() as steps:
        merged = [planner.buffer(planner.types[target]) for target in targets]
        pairs = [buffer for pair in zip(targets, merged, strict=True) for buffer in pair]
        planner.launch(_merge_kernel(order), pairs, (length, counter), rows * tiles, rows * length)
        for buffer, target in zip(merged, targets, strict=True):
            planner.copy(buffer, target)
    planner.steps.append(Loop(tuple(targets), tuple(steps), counter, turns))


def _doublings(length: Dim, tile: int) -> Dim:
    """How often `tile` must double to reach `length`. Sizes have no logarithm, so this counts the powers."""
    last = floordiv(maximum(length - 1, 0), tile)
    return sum(minimum(floordiv(last, 1 << bits), 1) for bits in range(ir.GROUP_LIMIT.bit_length() - 1))


def _with_gaps(slot: int) -> int:
    return slot + (slot >> _BANK_BITS)


class _Tile(Workgroup):
    """Keys in shared memory, each perhaps with the slot that it started in. Slots are `int32`."""

    def __init__(self, order: _Order) -> None:
        super().__init__()
        self.order, self.size = order, order.each * THREADS
        self.keys = self.shares("keys", whole_word(order.dtype), _with_gaps(self.size))
        self.origins = self.shares("origins", int32, _with_gaps(self.size)) if order.has_positions else None

    def get(self, buffer: ir.Buffer, slot: Value) -> Value:
        return self.load(buffer, slot + (slot >> _BANK_BITS))

    def put(self, buffer: ir.Buffer, slot: Value, value: Value) -> None:
        self.store(buffer, slot + (slot >> _BANK_BITS), [value.cast(buffer.dtype)])

    def fill(self, source: ir.Buffer, count: Value, place: Callable[[Value], Value]) -> None:
        """Slots past `count` repeat the last key, so that every load is under way before the first is needed."""
        slots = [self.lane + i * THREADS for i in range(self.order.each)]
        keys = [self.load(source, place(slot.min(count - 1))) for slot in slots]
        for slot, key in zip(slots, keys, strict=True):
            self.put(self.keys, slot.cast(int32), key)
        self.barrier()

    def drain(self, target: ir.Buffer, start: Value, count: Value) -> Iterator[tuple[Value, Value]]:
        """Store the keys. Gives the place and the origin of each, if origins are kept."""
        for slot in (self.lane + i * THREADS for i in range(self.order.each)):
            with self.when(slot < count):
                self.store(target, start + slot, [self.get(self.keys, slot.cast(int32)).cast(target.dtype)])
                if self.origins:
                    yield start + slot, self.get(self.origins, slot.cast(int32)).cast(int64)

    def key(self, slot: Value) -> Value:
        return self.get(self.keys, slot.min(self.size - 1))

    def split(self, key: Callable[[Value], Value], runs: Sequence[Value], taken: Value) -> Value:
        """Where the first run stands once `taken` elements are merged. `runs` are their start, middle and end."""
        start, middle, end = runs
        low = self.variable(start + (taken - (end - middle)).max(0))
        high, across = self.variable(middle.min(start + taken)), start + middle + taken - 1
        with self.until() as stop:
            stop(low >= high)
            probe = (low + high) >> 1
            is_left_out = self.order.precedes(key(across - probe), key(probe))
            low.assign(is_left_out.select(low, probe + 1))
            high.assign(is_left_out.select(probe, high))
        return low

    def merge(self, runs: Sequence[Value], first: Value) -> tuple[list[Value], list[Value]]:
        """The keys that belong in the slots from `first` on, and the slots that they are in."""
        start, middle, end = runs
        left = self.split(self.key, runs, first.min(end) - start)
        right = middle + first.min(end) - left
        a, b, keys, slots = self.key(left), self.key(right), [], []
        for _ in range(self.order.each):
            takes_right = (right < end) & ((left >= middle) | self.order.precedes(b, a))
            keys.append(takes_right.select(b, a))
            slots.append(takes_right.select(right, left))
            after = slots[-1] + 1
            following = self.key(after)
            left, a = takes_right.select(left, after), takes_right.select(a, following)
            right, b = takes_right.select(after, right), takes_right.select(following, b)
        return keys, slots

    def replace(self, first: Value, end: Value, keys: Sequence[Value], origins: Sequence[Value]) -> None:
        self.barrier()
        for i, key in enumerate(keys):
            with self.when(first + i < end):
                self.put(self.keys, first + i, key)
                if self.origins:
                    self.put(self.origins, first + i, origins[i])
        self.barrier()

    def sort_own(self, first: Value, end: Value, position: Value) -> None:
        """Each thread sorts its elements in registers. Only neighbours are exchanged, so ties keep their order."""
        each = self.order.each
        keys, origins = [self.key(first + i) for i in range(each)], [position + i for i in range(each)]
        for i in (i for turn in range(each) for i in range(turn % 2, each - 1, 2)):
            swaps = (first + (i + 1) < end) & self.order.precedes(keys[i + 1], keys[i])
            for values in (keys, origins) if self.origins else (keys,):
                a, b = values[i : i + 2]
                values[i : i + 2] = swaps.select(b, a), swaps.select(a, b)
        self.replace(first, end, keys, origins)


@functools.cache
def _tile_kernel(order: _Order) -> Verified:
    """A `team` of threads takes each row of the tile."""
    tile = _Tile(order)
    source, target = tile.reads("source", order.dtype), tile.writes("target", order.dtype)
    positions = tile.writes("positions", int64) if order.has_positions else None
    rows, length, team = tile.sizes(3)
    block, piece = divide(tile.group, (length + (tile.size - 1)) // tile.size)
    height, offset = divide(tile.constant(THREADS), team)[0], piece * tile.size
    width = (length - offset).min(tile.size)
    base, count = block * height * length + offset, (rows - block * height).min(height) * width
    tile.fill(source, count, lambda slot: base + slot)

    row, member = divide(tile.lane, team)
    start, end = ((r * width).min(count).cast(int32) for r in (row, row + 1))
    position = member.cast(int32) * order.each
    tile.sort_own(start + position, end, position)
    with tile.loop(0, bit_length(tile, team - 1)) as level:
        run = tile.constant(order.each, int32) << level.cast(int32)
        pair = start + (position & -2 * run)
        keys, slots = tile.merge([(pair + run * i).min(end) for i in range(3)], start + position)
        origins = (
            [tile.get(tile.origins, s.min(count.cast(int32) - 1)) for s in slots] if tile.origins else []
        )
        tile.replace(start + position, end, keys, origins)
    for place, origin in tile.drain(target, base, count):
        assert positions
        tile.store(positions, place, [offset + origin])
    return tile.finish("sort_tiles")


@functools.cache
def _merge_kernel(order: _Order) -> Verified:
    tile = _Tile(order)
    source, target = tile.reads("source", order.dtype), tile.writes("target", order.dtype)
    positions = [tile.reads("before", int64), tile.writes("after", int64)] if order.has_positions else []
    splits, (length, level) = tile.shares("splits", int64, 2), tile.sizes(2)
    row, piece = divide(tile.group, (length + (tile.size - 1)) // tile.size)
    offset, run = piece * tile.size, tile.constant(tile.size) << level
    runs = [row * length + ((offset & -2 * run) + run * i).min(length) for i in range(3)]
    base, count = row * length + offset, (length - offset).min(tile.size)
    with tile.when(tile.lane < 2):
        taken = base - runs[0] + tile.lane * count
        split = tile.split(lambda at: tile.load(source, at).cast(tile.keys.dtype), runs, taken)
        tile.store(splits, tile.lane, [split])
    tile.barrier()
    left = tile.load(splits, 0)
    middle, right = tile.load(splits, 1) - left, runs[1] + base - left

    def place(slot: Value) -> Value:
        return (slot < middle).select(left, right - middle) + slot

    tile.fill(source, count, place)
    first, end = tile.lane.cast(int32) * order.each, count.cast(int32)
    tile.replace(first, end, *tile.merge([end.lift(0), middle.cast(int32), end], first))
    for at, origin in tile.drain(target, base, count):
        tile.store(positions[1], at, [tile.load(positions[0], place(origin))])
    return tile.finish("sort_merge")
