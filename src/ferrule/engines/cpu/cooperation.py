"""What lanes do together or in turn: subgroup operations and atomics."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.dtypes import DType
from ferrule.engines.cpu.access import Memory
from ferrule.engines.cpu.lanes import (
    Lanes,
    Mask,
    as_integer,
    as_vector,
    first_active,
    is_uniform,
    lane_reader,
)
from ferrule.engines.llvm.operations import literal, native
from ferrule.engines.llvm.text import Value, Variable, element_of, vector
from ferrule.ir import nodes as ir
from ferrule.ir.operations import identity

#: LLVM's `atomicrmw` on integers, as signed and as unsigned.
_INSTRUCTIONS = {"minimum": ("min", "umin"), "maximum": ("max", "umax"), "exchange": ("xchg", "xchg")}
#: An exchange whose result nobody reads. It needs no lock on the bus.
STORE = "store"
#: So many indices are read before their updates, since a load may wait for the addresses of all earlier stores.
_BATCH = 8


def across_lanes(expr: ir.Subgroup, operands: Sequence[Lanes], lanes: int, mask: Mask | None) -> Value:
    data = as_vector(operands[0], lanes)
    fn = data.fn
    if isinstance(expr, ir.SubgroupBallot):
        bits = as_integer(data & mask.bits if mask else data)
        return bits.convert("zext" if lanes < 32 else "trunc", "i32")
    if isinstance(expr, ir.SubgroupShuffle):
        return _shuffle(data, operands[1], lanes)
    combine = native(expr.combine, expr.dtype, expr.dtype)
    assert combine is not None
    neutral = literal(fn, identity(expr.combine, expr.dtype), expr.dtype, lanes)
    if mask is not None:
        data = mask.bits.select(data, neutral)
    distances = [1 << k for k in range(lanes.bit_length() - 1)]
    if isinstance(expr, ir.SubgroupScan):
        for distance in distances:
            data = combine(fn.shuffle(neutral, data, range(lanes - distance, 2 * lanes - distance)), data)
        return data
    for half in reversed(distances):
        data = combine(*(fn.shuffle(data, None, range(start, start + half)) for start in (0, half)))
    return fn.extract(data, 0)


def _shuffle(data: Value, lane: Lanes, lanes: int) -> Value:
    fn = data.fn
    if is_uniform(lane):
        return fn.extract(data, first_active(lane, None) & lanes - 1)
    if element_of(data.type) == "i1":
        return _shuffle(data.convert("zext", "i8"), lane, lanes).ne(0)
    # Through memory, since LLVM would store the vector anew for each lane.
    table, element, picks = fn.stack(data.type), element_of(data.type), as_vector(lane, lanes) & lanes - 1
    table.store(data)
    return fn.pack([table.at(fn.extract(picks, k), element).load(element) for k in range(lanes)])


def atomic(
    memory: Memory,
    operation: str,
    index: Lanes,
    operands: Sequence[Value],
    mask: Mask | None,
    contended: bool,
) -> Value:
    """Each running lane in its turn. Memory that isn't `contended` is this thread's alone."""
    fn, lanes = memory.fn, memory.lanes
    update = _atomic_update if contended else _plain_update
    position = lane_reader(as_vector(index, lanes))

    def turn(lane: Value | int, place: Value) -> Value:
        values = [fn.extract(operand, lane) for operand in operands]
        return update(memory.address(place), operation, values, memory.dtype)

    if mask is None:
        olds = []
        for batch in (range(first, min(first + _BATCH, lanes)) for first in range(0, lanes, _BATCH)):
            olds += [*map(turn, batch, [*map(position, batch)])]
        return fn.pack(olds)
    old = Variable(Value(fn, vector(memory.element, lanes), "zeroinitializer"))
    waiting = Variable(as_integer(mask.bits).convert("zext", "i64"))
    with fn.forever() as done:
        lane = fn.intrinsic("cttz", bits := waiting.get(), fn.constant(1, "i1"))
        old.address.at(lane, memory.element).store(turn(lane, position(lane)))
        waiting.set(rest := bits & bits - 1)
        fn.jump_if(rest.eq(0), done)
    return old.get()


def _updated(old: Value, operation: str, values: Sequence[Value], dtype: DType) -> Value:
    if operation == "compare_exchange":
        return old.eq(values[0]).select(values[1], old)
    combine = native(operation, dtype, dtype)
    return combine(old, values[0]) if combine else values[0]


def _plain_update(address: Value, operation: str, values: Sequence[Value], dtype: DType) -> Value:
    old = address.load(values[0].type)
    address.store(_updated(old, operation, values, dtype))
    return old


def _atomic_update(address: Value, operation: str, values: Sequence[Value], dtype: DType) -> Value:
    fn, type = address.fn, values[0].type
    if operation == "compare_exchange":
        return _swap(address, *values)
    if operation == STORE:
        fn.do(f"store atomic {values[0]}, {address} monotonic, align {dtype.itemsize}")
        return values[0]
    if dtype.kind != "f":
        instruction = _INSTRUCTIONS.get(operation, (operation, operation))[dtype.kind == "u"]
        return fn.emit(type, f"atomicrmw {instruction} {address}, {values[0]} monotonic")
    word = f"i{dtype.bits}"
    with fn.forever() as done:
        seen = fn.emit(word, f"load atomic {word}, {address} monotonic, align {dtype.itemsize}")
        old = seen.convert("bitcast", type)
        new = _updated(old, operation, values, dtype).convert("bitcast", word)
        fn.jump_if(_swap(address, seen, new).eq(seen), done)
    return old


def _swap(address: Value, expected: Value, new: Value) -> Value:
    fn = address.fn
    pair = fn.emit(f"{{ {new.type}, i1 }}", f"cmpxchg {address}, {expected}, {new} monotonic monotonic")
    return fn.emit(new.type, f"extractvalue {pair}, 0")
