"""What threads do together: shuffles, barriers, atomics and the report of a trap."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from ferrule.dtypes import DType
from ferrule.engines.llvm.text import Function, Value, Variable
from ferrule.errors import UnsupportedError, UnsupportedOperation
from ferrule.ir import nodes as ir

Combine: TypeAlias = Callable[[Value, Value], Value]

WARP = 32
#: The 64-bit status words: the first trap, and the count of workgroups at a grid barrier.
TAG, FIRST, SECOND, ARRIVED, GENERATION, STATUS_WORDS = range(6)

_DEVICE = 'syncscope("device")'
_BITS = {"half": 16, "float": 32, "double": 64}
_ATOMICS = {
    "add": {"f": "fadd", "i": "add", "u": "add"},
    "minimum": {"i": "min", "u": "umin"},
    "maximum": {"i": "max", "u": "umax"},
    "exchange": dict.fromkeys("fiu", "xchg"),
    **{name: dict.fromkeys("iu", name) for name in ("and", "or", "xor")},
}


def _integer(type: str) -> str:
    return f"i{_BITS[type]}" if type in _BITS else type


class Warp:
    """Subgroups, each of which is a warp or an aligned part of one. The workgroup's last may be shorter."""

    def __init__(self, number: Value, kernel: ir.Kernel) -> None:
        self.fn, self.number, self.kernel = number.fn, number, kernel
        self.size = min(kernel.subgroup, kernel.size)
        self.is_even = kernel.size % self.size == 0 and WARP % self.size == 0

    def place(self) -> tuple[Value, Value, Value]:
        """This thread's lane in its subgroup, the subgroup's first lane in the warp, and its number of lanes."""
        if WARP % self.size and not self.size == self.kernel.size < WARP:
            why = f"subgroups of {self.size}"
            raise UnsupportedError(f"CUDA has no {why}", reason=UnsupportedOperation(why), fix="use 32")
        lane = self.number.urem(self.size)
        first, whole = self.number - lane, self.fn.constant(self.size, "i32")
        return lane, first & WARP - 1, whole if self.is_even else whole.min(first * -1 + self.kernel.size)

    def members(self) -> Value:
        if self.is_even and self.size == WARP:
            return self.fn.constant(-1, "i32")
        _, first, count = self.place()
        return ((self.fn.constant(1) << count.convert("zext", "i64")) - 1).convert("trunc", "i32") << first

    def fetch(self, value: Value, lane: Value) -> Value:
        """`value` in a lane of this subgroup. The hardware moves 32 bits at a time."""
        source, members, fn = self.place()[1] + lane, self.members(), self.fn

        def word(bits: Value) -> Value:
            return fn.call(
                "i32", "llvm.nvvm.shfl.sync.idx.i32", members, bits, source, fn.constant(31, "i32")
            )

        bits = value.convert("bitcast", _integer(value.type))
        if bits.type == "i64":
            halves = fn.emit("<2 x i32>", f"bitcast {bits} to <2 x i32>")
            moved = fn.pack([word(fn.extract(halves, i)) for i in range(2)])
            return fn.emit(value.type, f"bitcast {moved} to {value.type}")
        return word(bits.convert("zext", "i32")).convert("trunc", bits.type).convert("bitcast", value.type)

    def shuffle(self, value: Value, lane: Value) -> Value:
        if self.is_even:
            return self.fetch(value, lane.convert("trunc", "i32") & self.size - 1)
        count = self.place()[2].convert("zext", "i64")
        rest = self.fn.emit("i64", f"srem {lane}, {count.ref}")
        return self.fetch(value, (rest < 0).select(rest + count, rest).convert("trunc", "i32"))

    def ballot(self, flag: Value) -> Value:
        members = self.members()
        votes = self.fn.call("i32", "llvm.nvvm.vote.ballot.sync", members, flag) & members
        return self.fn.emit("i32", f"lshr {votes}, {self.place()[1].ref}")

    def scan(self, value: Value, combine: Combine) -> Value:
        lane = self.place()[0]
        for bit in range((self.size - 1).bit_length()):
            before = self.fetch(value, (lane - (1 << bit)).max(0))
            value = (lane >= 1 << bit).select(combine(before, value), value)
        return value

    def reduce(self, value: Value, combine: Combine) -> Value:
        """Every lane gets the very bits that the last has found."""
        return self.fetch(self.scan(value, combine), self.place()[2] - 1)


def barrier(fn: Function) -> None:
    """Not the aligned form, for which no thread of a warp may have left the kernel."""
    fn.call("void", "llvm.nvvm.barrier.cta.sync.all", fn.constant(0, "i32"))


def count_at_barrier(fn: Function) -> Value:
    """A barrier that gives the number of threads that came to it."""
    code = "{ .reg .pred yes; setp.eq.u32 yes, 0, 0; barrier.red.popc.u32 $0, 0, yes; }"
    return fn.emit("i32", f'call i32 asm sideeffect "{code}", "=r,~{{memory}}"() convergent')


def _word(status: Value, index: int) -> Value:
    return status.fn.emit(status.type, f"getelementptr i64, {status}, i64 {index}")


def meet_other_groups(status: Value, groups: Value) -> None:
    """The last workgroup to come starts the next generation. All must be running, as a cooperative launch has it."""
    fn, arrived, generation = status.fn, _word(status, ARRIVED), _word(status, GENERATION)

    def now() -> Value:
        return fn.emit("i64", f"load atomic i64, {generation} {_DEVICE} acquire, align 8")

    fn.do(f"fence {_DEVICE} seq_cst")
    mine = now()
    with fn.when((fn.emit("i64", f"atomicrmw add {arrived}, i64 1 {_DEVICE} monotonic") + 1).eq(groups)):
        fn.emit("i64", f"atomicrmw xchg {arrived}, i64 0 {_DEVICE} monotonic")
        fn.do(f"fence {_DEVICE} seq_cst")
        fn.emit("i64", f"atomicrmw add {generation}, i64 1 {_DEVICE} monotonic")
    with fn.forever() as released:
        fn.jump_if(now().ne(mine), released)
    fn.do(f"fence {_DEVICE} seq_cst")


def _compare_exchange(address: Value, expected: Value, new: Value) -> Value:
    fn, pair = address.fn, f"{{ {new.type}, i1 }}"
    both = fn.emit(pair, f"cmpxchg {address}, {expected}, {new} {_DEVICE} monotonic monotonic")
    return fn.emit(new.type, f"extractvalue {both}, 0")


def atomic(operation: str, dtype: DType, address: Value, *values: Value) -> Value:
    if operation == "compare_exchange":
        return _compare_exchange(address, *values)
    name = _ATOMICS[operation][dtype.kind]
    return address.fn.emit(values[0].type, f"atomicrmw {name} {address}, {values[0]} {_DEVICE} monotonic")


def update(address: Value, type: str, change: Callable[[Value], Value]) -> Value:
    """Apply any change in one step. Gives the old value."""
    fn = address.fn
    seen = Variable(fn.constant(0, _integer(type)))
    with fn.forever() as done:
        expected = seen.get()
        new = change(expected.convert("bitcast", type)).convert("bitcast", expected.type)
        seen.set(_compare_exchange(address, expected, new))
        fn.jump_if(seen.get().eq(expected), done)
    return seen.get().convert("bitcast", type)


def trap(status: Value, tag: Value, first: Value, second: Value) -> None:
    """Only the first is kept. The kernel carries on, so the device stays usable."""
    with status.fn.when(_compare_exchange(_word(status, TAG), status.fn.constant(0), tag).eq(0)):
        _word(status, FIRST).store(first)
        _word(status, SECOND).store(second)
