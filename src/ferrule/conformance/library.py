"""Cases for the library of hand-written kernels. Their references share no code with them."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from ferrule.conformance.case import Case
from ferrule.conformance.samples import anything, positions, steady
from ferrule.dtypes import DType, bool_, int32, uint8
from ferrule.graph import Data
from ferrule.kernels import library

_COUNT = 20_011
_BINS = 100
_PATTERNS = (b"ab", b"aba", b"b", b"cabcab", b"z")
_NODES = 300


def kernel_cases(dtype: DType) -> Iterator[Case]:
    if dtype.kind in "iuf" and not dtype.is_narrow:
        yield from _numeric_cases(dtype)
    if dtype.kind in "iu" and not dtype.is_narrow:
        labels = positions(_BINS, _COUNT).astype(dtype.numpy)
        yield Case("histogram", lambda x: library.histogram(x, _BINS), [labels], oracle=_counts)
        yield Case("radix_sort", library.radix_sort, [anything(dtype, (_COUNT,))], oracle=np.sort)
    if dtype is uint8:
        text = (positions(3, _COUNT) + ord("a")).astype(np.uint8)
        yield Case("crc32", library.crc32, [anything(dtype, (300, 21))], oracle=_checksums)
        yield Case("count_matches", lambda x: library.count_matches(x, _PATTERNS), [text], oracle=_matches)
    if dtype is int32:
        edges = _sparse()
        yield Case(
            "breadth_first_search",
            lambda starts, columns: library.breadth_first_search(starts, columns, _hub(edges)),
            [edges.indptr, edges.indices],
            oracle=lambda *_: _distances(edges),
            eager=True,
        )


def _numeric_cases(dtype: DType) -> Iterator[Case]:
    x, a, b = steady(dtype, (_COUNT,)), steady(dtype, (37, 50)), steady(dtype, (50, 19), 1)
    wide, edges = np.float64 if dtype.kind == "f" else dtype.numpy, _sparse()

    def matvec(starts: Data, columns: Data, values: Data, vector: Data) -> Data:
        sums = np.zeros(_NODES, wide)
        np.add.at(sums, np.repeat(np.arange(_NODES), np.diff(starts)), values.astype(wide) * vector[columns])
        return sums.astype(dtype.numpy)

    yield Case("reduce", library.reduce, [x], 32, lambda x: x.sum(dtype=wide).astype(x.dtype))
    yield Case("prefix_scan", library.prefix_scan, [x], 128, lambda x: x.cumsum(dtype=wide).astype(x.dtype))
    yield Case("compact", library.compact, [x, anything(bool_, (_COUNT,))], oracle=lambda x, keep: x[keep])
    yield Case("transpose", library.transpose, [a], oracle=np.transpose)
    yield Case("tiled matmul", library.matmul, [a, b], 16, np.matmul)
    operands = [edges.indptr, edges.indices, steady(dtype, (edges.nnz,)), steady(dtype, (_NODES,), 1)]
    yield Case("sparse_matvec", library.sparse_matvec, operands, 8, matvec)


def _sparse() -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(np.random.default_rng(0).random((_NODES, _NODES)) < 0.008)


def _hub(edges: scipy.sparse.csr_array) -> int:
    return int(np.diff(edges.indptr).argmax())


def _distances(edges: scipy.sparse.csr_array) -> Data:
    found = scipy.sparse.csgraph.shortest_path(edges, unweighted=True, indices=_hub(edges))
    return np.where(np.isinf(found), -1, found).astype(np.int64)


def _counts(labels: Data) -> Data:
    return np.bincount(labels.astype(np.int64), minlength=_BINS)


def _checksums(rows: Data) -> Data:
    return np.array([zlib.crc32(row) for row in rows], np.uint32)


def _matches(text: Data) -> Data:
    return np.array([len(re.findall(b"(?=%s)" % pattern, text.tobytes())) for pattern in _PATTERNS])
