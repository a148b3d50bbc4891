"""The buffer pool. Fresh pages cost more than most kernels do, so freed blocks are kept, up to a limit.

Sizes are rounded up to one of four classes for each power of two, and each class has a free list.
"""

from __future__ import annotations

import mmap

from ferrule.engines.cpu.runtime import abi
from ferrule.engines.llvm.text import Function, Module, Value, Variable

STATE = "ferrule_memory"
LOCK, LIMIT, KEPT, REUSED, FRESH, _LISTS = range(6)
_CLASSES = 256
WORDS = _LISTS + _CLASSES

# The words just before a block's data.
_ALLOCATION, _CAPACITY, _CLASS, _NEXT = range(-4, 0)
_HUGE_PAGES_FROM = 4 << 20


def define(module: Module) -> None:
    _define_trim(module.function("ferrule_trim", "void", ()))
    _define_acquire(module.function("ferrule_acquire", "ptr", ("i64",)))
    _define_release(module.function("ferrule_release", "void", ("ptr",)))
    _define_reserve(module.function("ferrule_reserve", "i64", ("ptr", "ptr", "i64")))


def _state(fn: Function) -> Value:
    return abi.global_words(fn, STATE, WORDS)


def _define_trim(fn: Function) -> None:
    """Give every kept block back to the system."""
    state = _state(fn)
    with abi.locked(state.at(LOCK)):
        with fn.range(_LISTS, WORDS) as head, fn.forever() as empty:
            block = state.pointer(head)
            fn.jump_if(block.eq(0), empty)
            state[head] = block[_NEXT]
            fn.call("void", "free", block.pointer(_ALLOCATION))
        state[KEPT] = 0


def _define_acquire(fn: Function) -> None:
    [size], state = fn.args, _state(fn)
    with fn.when(~size.below(1 << 60)):
        fn.ret(0)
    last = size.max(abi.ALIGNMENT) - 1
    shift = fn.constant(61) - fn.intrinsic("ctlz", last, fn.constant(1, "i1"))
    steps = (last >> shift) + 1  # from 5 to 8
    capacity, size_class = steps << shift, shift * 4 + steps - 5
    with abi.locked(state.at(LOCK)):
        block = state.pointer(size_class + _LISTS)
        counter = block.eq(0).select(fn.constant(FRESH), REUSED)
        state[counter] += 1
        with fn.when(block.ne(0)):
            state[size_class + _LISTS] = block[_NEXT]
            state[KEPT] -= capacity
    with fn.when(block.ne(0)):
        fn.ret(block)
    _allocate(fn, capacity, size_class)


def _allocate(fn: Function, capacity: Value, size_class: Value) -> None:
    allocation = Variable(fn.call("ptr", "malloc", capacity + 2 * abi.ALIGNMENT))
    with fn.when(allocation.get().eq(0)):
        fn.call("void", "ferrule_trim")
        allocation.set(fn.call("ptr", "malloc", capacity + 2 * abi.ALIGNMENT))
    start = allocation.get()
    with fn.when(start.eq(0)):
        fn.ret(0)
    address = start.convert("ptrtoint", "i64")
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with fn.when(capacity >= _HUGE_PAGES_FROM):
            page = start.at((address * -1) & mmap.PAGESIZE - 1, "i8")
            fn.call("i32", "madvise", page, capacity - mmap.PAGESIZE, fn.constant(mmap.MADV_HUGEPAGE, "i32"))
    block = start.at(((address * -1) & abi.ALIGNMENT - 1) + abi.ALIGNMENT, "i8")
    block[_ALLOCATION], block[_CAPACITY], block[_CLASS] = start, capacity, size_class
    fn.ret(block)


def _define_release(fn: Function) -> None:
    [block], state = fn.args, _state(fn)
    with fn.when(block.eq(0)):
        fn.ret()
    capacity = block[_CAPACITY]
    with fn.when(capacity <= state[LIMIT]), fn.forever():
        with abi.locked(state.at(LOCK)), fn.when(room := state[KEPT] + capacity <= state[LIMIT]):
            head = block[_CLASS] + _LISTS
            block[_NEXT], state[head] = state[head], block
            state[KEPT] += capacity
        with fn.when(room):
            fn.ret()
        # Start afresh, so that sizes which are no longer asked for don't hold the pool for ever.
        fn.call("void", "ferrule_trim")
    fn.call("void", "free", block.pointer(_ALLOCATION))


def _define_reserve(fn: Function) -> None:
    """Make a slot hold a block of at least `size` bytes. Gives the status code."""
    status, slot, size = fn.args
    block = slot.pointer(0)
    with fn.when(block.ne(0)), fn.when(size <= block[_CAPACITY]):
        fn.ret(abi.OK)
    abi.release(fn, block)
    slot[0] = fresh = abi.acquire(fn, size)
    with fn.when(fresh.eq(0)):
        abi.fail(fn, status, abi.OUT_OF_MEMORY, size, 0)
    fn.ret(status[0])
