"""A `Gemm` step as a task for the thread pool: each group is one tile of one product, and one BLAS call."""

from __future__ import annotations

import functools

from ferrule.dtypes.promotion import real_part
from ferrule.engines.cpu.runtime import abi, blas
from ferrule.engines.llvm.operations import literal
from ferrule.engines.llvm.sizes import Sizes
from ferrule.engines.llvm.text import Function, Module, Value
from ferrule.schedule.access import extent
from ferrule.schedule.plan import Gemm, Matrix
from ferrule.shapes import Dim, Symbol, ceildiv, key_of, maximum, minimum, product, symbols_of


def _tiles(gemm: Gemm) -> list[tuple[Dim, Dim]]:
    """The rows and the columns, each with its tile. Threads have no say in it.

    Each call packs its operands anew, so fewer tiles are quicker. There are eight for middling products to share.
    """
    pairs = zip(gemm.sizes, (2, 4), strict=False)
    return [(side, 16 * maximum(minimum(ceildiv(side, 16 * count), 32), 4)) for side, count in pairs]


def _counts(gemm: Gemm) -> list[Dim]:
    return [*map(extent, gemm.batch), *(ceildiv(side, tile) for side, tile in _tiles(gemm))]


def groups(gemm: Gemm) -> Dim:
    return product(_counts(gemm))


def task_of(gemm: Gemm) -> tuple[Gemm, list[Dim]]:
    """The call with parameters for its sides and strides, so that many steps share it, and its words' values."""
    values: dict[Symbol, Dim] = {}

    def parameter(value: Dim) -> Symbol:
        values[symbol := Symbol(f"#gemm{len(values)}")] = value
        return symbol

    matrices = tuple(
        Matrix(place, offset, *(1 if stride == 1 else parameter(stride) for stride in strides))
        for place, (_, offset, *strides) in enumerate(gemm.matrices)
    )
    rows, columns, depth = map(parameter, gemm.sizes)
    task = Gemm(gemm.dtype, gemm.batch, (rows, columns, depth), matrices)
    return task, [values.get(symbol, symbol) for symbol in _scalars(task)]


@functools.lru_cache(maxsize=256)
def _scalars(gemm: Gemm) -> list[Symbol]:
    """The sizes that follow the buffers in the task's words."""
    dims = [*_counts(gemm), *gemm.sizes, *(dim for matrix in gemm.matrices for dim in matrix[1:])]
    return sorted(symbols_of(dims).difference(gemm.batch), key=key_of)


def emit_gemm(module: Module, name: str, gemm: Gemm) -> None:
    fn = module.function(name, "void", abi.TASK, "internal")
    words, first, end = fn.args
    known = {symbol: words[i] for i, symbol in enumerate(_scalars(gemm), 1 + len(gemm.matrices))}
    counts = list(map(Sizes(fn, known).__getitem__, _counts(gemm)))
    with fn.range(first, end) as group:
        coordinates: list[Value] = []
        for count in reversed(counts):
            coordinates.insert(0, group.urem(count))
            group = group.udiv(count)
        *batch, down, across = coordinates
        _call(fn, gemm, Sizes(fn, known | dict(zip(gemm.batch, batch, strict=True))), down, across)


def _call(fn: Function, gemm: Gemm, sizes: Sizes, down: Value, across: Value) -> None:
    ((rows, height), (columns, width)), depth = _tiles(gemm), gemm.sizes[2]
    row, column, zero = down * sizes[height], across * sizes[width], fn.constant(0)
    m, n = sizes[height].min(sizes[rows] - row), sizes[width].min(sizes[columns] - column)

    def by_reference(*values: Value) -> Value:
        address = fn.stack(values[0].type, len(values))
        for i, value in enumerate(values):
            address.at(i, value.type).store(value)
        return address

    def integer(value: Value) -> Value:
        return by_reference(value.convert("trunc", "i32"))

    def number(value: float) -> Value:
        return by_reference(*(literal(fn, part, real_part(gemm.dtype)) for part in (value, 0.0)))

    def operand(position: int, i: Value, j: Value) -> tuple[Value, Value, Value]:
        _, offset, row_stride, column_stride = gemm.matrices[position]
        start = sizes[offset] + i * sizes[row_stride] + j * sizes[column_stride]
        flag, leading = ("N", row_stride) if column_stride == 1 else ("T", column_stride)
        address = fn.args[0].pointer(1 + position).at(start * gemm.dtype.itemsize, "i8")
        return by_reference(fn.constant(ord(flag), "i8")), address, integer(sizes[leading])

    # BLAS reads by columns, and so sees every matrix transposed: ask it for right' left' = out'.
    (left_flag, *left), (right_flag, *right), (_, *out) = (
        operand(0, row, zero),
        operand(1, zero, column),
        operand(2, row, column),
    )
    fn.module.declare(blas.STATE, f"@{blas.STATE} = external global i64")
    routine = fn.symbol(blas.STATE).pointer(blas.GEMM[gemm.dtype])
    shape = integer(n), integer(m), integer(sizes[depth])
    fn.call("void", routine, right_flag, left_flag, *shape, number(1.0), *right, *left, number(0.0), *out)
