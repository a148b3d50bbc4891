"""The way from Python into any compiled program, as one native function driven by a table.

It checks the arguments, drops the GIL, runs the program and wraps the results. Arguments that don't fit
give None, and Python then works out whether to convert them, compile again or raise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.engines.cpu.runtime import abi
from ferrule.engines.cpu.runtime import cpython as py
from ferrule.engines.llvm.text import Function, Module, Value, Variable
from ferrule.graph import Graph

_RUN, _ON_FAULT, _BOX, _BARE, _ARGUMENTS, _INPUTS, _OUTPUTS, _SIZES, _RESULT_WORDS, _RECORDS = range(10)
# Then a record for each input and each output. An input's shape follows its record: -1 where it varies.
_FIXED, _KIND, _CLASS, _RANK, _RECORD_WORDS = range(5)
_ARRAY, _INTEGER, _FLOATING = range(3)


def table(
    graph: Graph, run: int, fixed: Sequence[object], on_fault: Callable[..., object], box: type, *, bare: bool
) -> Any:
    """The table for calling `run`. It holds addresses: the caller keeps the objects alive."""
    arguments = len(graph.inputs) - len(fixed)
    records: list[int] = []
    for position, node in enumerate(graph.inputs):
        number = node.attrs.get("number")
        kind = _ARRAY if number is None else _INTEGER if number in (bool, int) else _FLOATING
        source = id(fixed[position - arguments]) if position >= arguments else 0
        records += [source, kind, id(number or node.dtype.numpy), len(node.shape)]
        records += [size if isinstance(size, int) else -1 for size in node.attrs["shape"]]
    for node in graph.outputs:
        records += [0, _ARRAY, id(node.dtype.numpy), len(node.shape)]
    sizes = sum(len(node.shape) + 1 for node in graph.inputs)
    results = sum(len(node.shape) + 1 for node in graph.outputs)
    head = [
        run,
        id(on_fault),
        id(box),
        bare,
        arguments,
        len(graph.inputs),
        len(graph.outputs),
        sizes,
        results,
    ]
    return np.array([*head, *records], np.int64)


def define(module: Module) -> None:
    for name in ("PyArray_Type", "Py_None"):
        module.declare(name, f"@{name} = external global i8")
    module.declare("format", '@format = private constant [5 x i8] c"LLLL\\00"')
    module.declare("PyObject_CallFunction", "declare ptr @PyObject_CallFunction(ptr, ptr, ...)")
    free = module.function("free_capsule", "void", ("ptr",), "internal")
    abi.release(free, free.call("ptr", "PyCapsule_GetPointer", free.args[0], free.constant(0, "ptr")))
    _define_wrap(module.function("wrap", "ptr", ("ptr", "ptr", "ptr"), "internal"))
    _Entry(module.function("ferrule_entry", "ptr", ("ptr", "ptr", "i64"))).define()


def _define_wrap(fn: Function) -> None:
    """Hand one result's block to a new boxed ndarray. On failure the block is released, and null given."""
    record, result, box = fn.args
    null, block, descriptor = fn.constant(0, "ptr"), result.pointer(0), record.pointer(_CLASS)
    capsule = fn.call("ptr", "PyCapsule_New", block, null, fn.symbol("free_capsule"))
    with fn.when(capsule.eq(0)):
        abi.release(fn, block)
        fn.ret(0)
    fn.call("void", "Py_IncRef", descriptor)  # the array steals it
    rank, flags = (
        record[_RANK].convert("trunc", "i32"),
        fn.constant(py.CONTIGUOUS_AND_ALIGNED | py.WRITEABLE, "i32"),
    )
    array = fn.call(
        "ptr",
        "PyArray_NewFromDescr",
        fn.symbol("PyArray_Type"),
        descriptor,
        rank,
        result.at(1),
        null,
        block,
        flags,
        null,
    )
    with fn.when(array.eq(0)):
        fn.call("void", "Py_DecRef", capsule)
        fn.ret(0)
    fn.call("i32", "PyArray_SetBaseObject", array, capsule)
    boxed = fn.call("ptr", "PyType_GenericAlloc", box, 0)
    fn.branch(
        boxed.eq(0), lambda: fn.call("void", "Py_DecRef", array), lambda: boxed.at(py.HEAD).store(array)
    )
    fn.ret(boxed)


class _Entry:
    def __init__(self, fn: Function) -> None:
        self.fn = fn
        self.table = fn.call("ptr", "PyTuple_GetItem", fn.args[0], 0).pointer(py.DATA)
        inputs = self.table[_INPUTS]
        self.data, self.held, self.numbers, self.sizes, self.results = (
            fn.emit("ptr", f"alloca i64, {count}")
            for count in (inputs, inputs, inputs * 2, self.table[_SIZES], self.table[_RESULT_WORDS])
        )
        self.record = Variable(self.table.at(_RECORDS))
        self.next_size = Variable(self.sizes)
        self.mismatch = fn.label()

    def define(self) -> None:
        fn, table = self.fn, self.table
        _, arguments, count = fn.args
        fn.jump_if(count.ne(table[_ARGUMENTS]), self.mismatch)
        with fn.range(0, table[_INPUTS]) as i:
            record = self.record.get()
            given = (i < count).select(arguments.at(i), record.at(_FIXED)).load("ptr")
            self.held[i] = 0
            fn.branch(
                record[_KIND].eq(_ARRAY),
                lambda: self.take_array(i, given, record),
                lambda: self.take_number(i, given, record),
            )
            self.record.set(record.at(record[_RANK] + _RECORD_WORDS))
        self.run()
        self.give_results()
        fn.start(self.mismatch)
        fn.call("void", "Py_IncRef", fn.symbol("Py_None"))
        fn.ret(fn.symbol("Py_None"))

    def add_size(self, size: Value) -> None:
        self.next_size.get().store(size)
        self.next_size.set(self.next_size.get().at(1))

    def take_array(self, i: Value, given: Value, record: Value) -> None:
        fn, unboxed = self.fn, Variable(given)
        with fn.when(given.pointer(py.TYPE).eq(self.table.pointer(_BOX))):
            unboxed.set(given.pointer(py.HEAD))
        array = unboxed.get()
        fn.jump_if(array.eq(0), self.mismatch)
        fn.jump_if(array.pointer(py.TYPE).ne(fn.symbol("PyArray_Type")), self.mismatch)
        rank, flags = (array.at(field).load("i32").convert("sext", "i64") for field in (py.RANK, py.FLAGS))
        layout = (flags & py.CONTIGUOUS_AND_ALIGNED).ne(py.CONTIGUOUS_AND_ALIGNED)
        fn.jump_if(array[py.DESCRIPTOR].ne(record[_CLASS]) | rank.ne(record[_RANK]) | layout, self.mismatch)
        with fn.range(0, rank) as axis:
            size, expected = array.pointer(py.SHAPE)[axis], record[axis + _RECORD_WORDS]
            fn.branch(
                expected < 0,
                lambda: self.add_size(size),
                lambda: fn.jump_if(size.ne(expected), self.mismatch),
            )
        self.held[i], self.data[i] = array, array[py.DATA]

    def take_number(self, i: Value, given: Value, record: Value) -> None:
        fn = self.fn
        fn.jump_if(given[py.TYPE].ne(record[_CLASS]), self.mismatch)
        self.data[i] = words = self.numbers.at(i * 2)
        with fn.when(record[_KIND].eq(_INTEGER)):
            overflow = fn.stack("i32")
            words[0] = value = fn.call("i64", "PyLong_AsLongLongAndOverflow", given, overflow)
            fn.jump_if(overflow.load("i32").ne(0), self.mismatch)
            self.add_size(value)
        with fn.when(record[_KIND].eq(_FLOATING)):
            words[0], words[1] = (
                fn.call("double", f"PyComplex_{part}AsDouble", given) for part in ("Real", "Imag")
            )

    def run(self) -> None:
        """A fault goes to Python, which either raises or mends its cause so that the program can run again."""
        fn, status = self.fn, self.fn.stack("i64", abi.STATUS_WORDS)
        # Once the GIL is dropped, another thread could take an array out of its box and free it.
        self.for_each_held("Py_IncRef")
        with fn.forever() as finished:
            for word in range(abi.STATUS_WORDS):
                status[word] = 0
            thread = fn.call("ptr", "PyEval_SaveThread")
            fn.call("void", self.table.pointer(_RUN), status, self.sizes, self.data, self.results)
            fn.call("void", "PyEval_RestoreThread", thread)
            fn.jump_if(status[0].eq(abi.OK) | status[0].eq(abi.MISMATCH) | status[0].eq(abi.RAISED), finished)
            words = ", ".join(str(status[word]) for word in range(abi.STATUS_WORDS))
            handler = self.table.pointer(_ON_FAULT)
            mended = fn.emit(
                "ptr", f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({handler}, ptr @format, {words})"
            )
            fn.jump_if(mended.eq(0), finished)
            fn.call("void", "Py_DecRef", mended)
        self.for_each_held("Py_DecRef")
        fn.jump_if(status[0].eq(abi.MISMATCH), self.mismatch)
        with fn.when(status[0].ne(abi.OK)):
            fn.ret(0)

    def for_each_held(self, function: str) -> None:
        with self.fn.range(0, self.table[_INPUTS]) as i:
            self.fn.call("void", function, self.held.pointer(i))  # both accept null

    def give_results(self) -> None:
        fn, box = self.fn, self.table.pointer(_BOX)
        with fn.when(self.table[_BARE].ne(0)):
            fn.ret(fn.call("ptr", "wrap", self.record.get(), self.results, box))
        outputs, result = (
            Variable(fn.call("ptr", "PyTuple_New", self.table[_OUTPUTS])),
            Variable(self.results),
        )

        def add(i: Value, record: Value) -> None:
            boxed = fn.call("ptr", "wrap", record, result.get(), box)
            fn.call("i32", "PyTuple_SetItem", outputs.get(), i, boxed)
            with fn.when(boxed.eq(0)):
                fn.call("void", "Py_DecRef", outputs.get())
                outputs.set(0)

        with fn.range(0, self.table[_OUTPUTS]) as i:
            record = self.record.get().at(i * _RECORD_WORDS)
            fn.branch(
                outputs.get().ne(0), lambda: add(i, record), lambda: abi.release(fn, result.get().pointer(0))
            )
            result.set(result.get().at(record[_RANK] + 1))
        fn.ret(outputs.get())
