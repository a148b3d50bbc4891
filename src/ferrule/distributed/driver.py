"""The native code of the collectives, which calls MPI's C interface. Eager calls and programs both run it.

Each function has the form of an `extend.Native`. It is linked once for each channel, whose words it reads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ferrule.distributed import deadlocks
from ferrule.engines.llvm.text import Function, Module, Operand, Value, Variable

CHANNEL = "ferrule_channel"
# A channel's words. PROGRESS is the address of its group's words in `deadlocks`.
COMMUNICATOR, RANKS, RANK, PROGRESS, DATATYPE, ITEM_BYTES, OP, INT64, MAX, STATUS = range(10)
# These describe a failed call, and RECORD is a copy of its sizes.
TOTAL, FINGERPRINT, RECORD = range(10, 13)
#: A call's sizes. The whole array has COUNT elements, in rows of ROW, and this rank's part has OWN rows. The ranks
#: must agree on LABEL, COUNT and the AXES sizes from SHAPE on.
LABEL, COUNT, ROW, OWN, SOURCE, TARGET, AXES, SHAPE = range(8)
MAX_AXES = 64
WORDS = RECORD + SHAPE + MAX_AXES

#: What is added to a channel's STATUS to say why a call failed.
DISAGREED, WRONG_TOTAL = range(1, 3)
REASONS = 3

#: Up to this many bytes, a collective starts without blocking and is waited for here, which leaves the core to
#: others. MPI's blocking calls spin, but they have the algorithms that are tuned for large messages.
_SMALL_BYTES = 1 << 16
#: A wait offers its core this many times, and then sleeps between looks.
_YIELDS, _SLEEP_MICROSECONDS = 20_000, 100
_MIXER = 0x5851F42D4C957F2D


class Abi(NamedTuple):
    """What differs between MPI libraries."""

    #: The LLVM type of a handle.
    handle: str
    status_bytes: int


class _Call:
    def __init__(self, fn: Function, abi: Abi) -> None:
        self.fn = fn
        self.abi = abi
        buffers, self.sizes, *_ = fn.args
        self.operand, self.result = buffers.pointer(0), buffers.pointer(1)
        self.channel = fn.symbol(CHANNEL)
        self.count = self.integer(self.sizes[COUNT])
        self.bytes = self.sizes[COUNT] * self.channel[ITEM_BYTES]
        self.datatype, self.op = self.handle(DATATYPE), self.handle(OP)

    def handle(self, word: int) -> Value:
        return self.channel[word].convert("trunc", self.abi.handle)

    def integer(self, value: Operand) -> Value:
        return self.fn.value(value).convert("trunc", "i32")

    def start(self, name: str, *args: Value) -> Value:
        request = self.fn.stack("i64")
        self.fn.call("i32", f"MPI_I{name}", *args, self.handle(COMMUNICATOR), request)
        return request

    def wait(self, request: Value) -> None:
        self.fn.call("void", "await_request", request)

    def collective(self, name: str, *args: Value) -> None:
        """The ranks agree on the count, so they all choose the same form."""
        self.fn.branch(
            self.bytes <= _SMALL_BYTES,
            lambda: self.wait(self.start(name, *args)),
            lambda: self.fn.call("i32", f"MPI_{name.capitalize()}", *args, self.handle(COMMUNICATOR)),
        )

    def fail_if(self, condition: Value, reason: int) -> None:
        fn = self.fn
        with fn.when(condition):
            fn.call("ptr", "memcpy", self.channel.at(RECORD), self.sizes, (self.sizes[AXES] + SHAPE) * 8)
            fn.ret(self.channel[STATUS] + reason)

    def agree(self) -> None:
        fn, digest = self.fn, Variable(self.sizes[LABEL])

        def mix(word: Value) -> None:
            mixed = (digest.get() + word) * _MIXER
            digest.set(mixed ^ fn.emit("i64", f"lshr {mixed}, 32"))

        mix(self.sizes[COUNT])
        with fn.range(AXES, self.sizes[AXES] + SHAPE) as position:
            mix(self.sizes[position])
        own, greatest = fn.stack("i64", 2), fn.stack("i64", 2)
        own[0] = self.channel[FINGERPRINT] = digest.get() | 1
        own[1] = ~own[0]
        progress = self.channel.pointer(PROGRESS)
        progress[deadlocks.LABEL] = self.sizes[LABEL]
        progress[deadlocks.TURN] += 1
        self.wait(
            self.start("allreduce", own, greatest, self.integer(2), self.handle(INT64), self.handle(MAX))
        )
        progress[deadlocks.TURN] += 1
        self.fail_if(greatest[0].ne(~greatest[1]), DISAGREED)

    def parts(self) -> tuple[Value, Value]:
        """For each rank, how many elements it has of the whole array, and where they start."""
        fn, ranks, total = self.fn, self.channel[RANKS], Variable(self.fn.constant(0))
        lengths, counts, starts = (
            fn.emit("ptr", f"alloca {word}, {ranks}") for word in ("i64", "i32", "i32")
        )
        one = (self.integer(1), self.handle(INT64))
        self.wait(self.start("allgather", self.sizes.at(OWN), *one, lengths, *one))
        with fn.range(0, ranks) as rank:
            starts.at(rank, "i32").store(self.integer(total.get() * self.sizes[ROW]))
            counts.at(rank, "i32").store(self.integer(lengths[rank] * self.sizes[ROW]))
            total.set(total.get() + lengths[rank])
        self.channel[TOTAL] = total.get()
        self.fail_if(total.get().ne(self.sizes[SHAPE]), WRONG_TOTAL)
        return counts, starts


def _all_reduce(call: _Call) -> None:
    call.collective("allreduce", call.operand, call.result, call.count, call.datatype, call.op)


def _all_gather(call: _Call) -> None:
    own = call.integer(call.sizes[OWN] * call.sizes[ROW])
    call.collective("allgatherv", call.operand, own, call.datatype, call.result, *call.parts(), call.datatype)


def _reduce_scatter(call: _Call) -> None:
    call.collective("reduce_scatter", call.operand, call.result, call.parts()[0], call.datatype, call.op)


def _broadcast(call: _Call) -> None:
    root = call.sizes[SOURCE]
    with call.fn.when(root.eq(call.channel[RANK])):
        call.fn.call("ptr", "memcpy", call.result, call.operand, call.bytes)
    call.collective("bcast", call.result, call.count, call.datatype, call.integer(root))


def _shift(call: _Call) -> None:
    """SOURCE and TARGET are MPI_PROC_NULL at an open end, and then nothing is received or sent."""
    source, target, tag = call.integer(call.sizes[SOURCE]), call.integer(call.sizes[TARGET]), call.integer(0)
    with call.fn.when(call.sizes[SOURCE] < 0):
        call.fn.call("ptr", "memset", call.result, call.integer(0), call.bytes)
    receiving = call.start("recv", call.result, call.count, call.datatype, source, tag)
    call.wait(call.start("send", call.operand, call.count, call.datatype, target, tag))
    call.wait(receiving)


COLLECTIVES: dict[str, Callable[[_Call], None]] = {
    "all_reduce": _all_reduce,
    "all_gather": _all_gather,
    "reduce_scatter": _reduce_scatter,
    "broadcast": _broadcast,
    "shift": _shift,
}

#: MPI doesn't say what its own minimum and maximum make of NaN. These, for `MPI_Op_create`, keep it.
EXTREMES = {
    f"{op}_float{bits}": (f"{op}imum", element)
    for op in ("min", "max")
    for bits, element in ((32, "float"), (64, "double"))
}


def _define_wait(fn: Function, abi: Abi) -> None:
    done, status, looks = fn.stack("i32"), fn.stack("i8", abi.status_bytes, 8), Variable(fn.constant(0))
    with fn.forever() as finished:
        fn.call("i32", "MPI_Test", fn.args[0], done, status)
        fn.jump_if(done.load("i32").ne(0), finished)
        looks.set(looks.get() + 1)
        fn.branch(
            looks.get() < _YIELDS,
            lambda: fn.call("i32", "sched_yield"),
            lambda: fn.call("i32", "usleep", fn.constant(_SLEEP_MICROSECONDS, "i32")),
        )


def _define_extreme(fn: Function, intrinsic: str, element: str) -> None:
    incoming, kept, count, _ = fn.args
    with fn.range(0, count.load("i32").convert("sext", "i64")) as i:
        place = kept.at(i, element)
        place.store(fn.intrinsic(intrinsic, incoming.at(i, element).load(element), place.load(element)))


def source(abi: Abi) -> str:
    module = Module()
    module.declare(CHANNEL, f"@{CHANNEL} = external global [{WORDS} x i64]")
    _define_wait(module.function("await_request", "void", ("ptr",), "internal"), abi)
    for name, (intrinsic, element) in EXTREMES.items():
        _define_extreme(module.function(name, "void", ("ptr",) * 4), intrinsic, element)
    for name, transfer in COLLECTIVES.items():
        call = _Call(module.function(name, "i64", ("ptr", "ptr", "i64", "i64")), abi)
        call.agree()
        transfer(call)
        call.fn.ret(0)
    return str(module)
