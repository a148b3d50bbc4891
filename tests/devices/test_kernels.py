"""Hand-written kernels on a GPU: the library against NumPy, SciPy and zlib, and random ones against the interpreter.

FERRULE_TEST_SEEDS=START:STOP runs other seeds.
"""

import os
import re
import zlib

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph
from random_kernels import Writer, kernel_from, outcome

import ferrule as fr
from ferrule import kernels as k
from ferrule.kernels import library

SEEDS = range(*map(int, os.environ.get("FERRULE_TEST_SEEDS", "0:6").split(":")))
SIZES = [0, 1, 33, 20_011]
rng = np.random.default_rng(0)


@pytest.fixture
def agrees(device):
    def check(function, args, want):
        got = function(*(fr.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in args))
        assert got.device == device
        np.testing.assert_array_equal(np.asarray(got.to_device("cpu")), want, strict=True)

    return check


def test_sums_scans_histograms_and_compaction(agrees):
    for size in SIZES:
        x = rng.integers(0, 100, size)
        agrees(library.reduce, [x], x.sum())
        agrees(library.prefix_scan, [x], x.cumsum())
        agrees(library.histogram, [x, 100], np.bincount(x, minlength=100))
        agrees(library.compact, [x, x % 3 == 0], x[x % 3 == 0])


def test_a_bad_index_raises_and_leaves_the_device_usable(agrees):
    with pytest.raises(IndexError) as caught:
        agrees(library.histogram, [np.array([3, 100]), 100], None)
    assert (caught.value.index, caught.value.size) == (100, 100)
    agrees(library.histogram, [np.array([3, 99]), 100], np.bincount([3, 99]))


def test_radix_sort(agrees):
    for size in SIZES:
        x = rng.integers(-(1 << 15), 1 << 15, size, np.int16)
        agrees(library.radix_sort, [x], np.sort(x))


def test_transpose_and_product(agrees):
    for rows, depth, columns in [(0, 3, 2), (2, 0, 3), (1, 1, 1), (37, 50, 19)]:
        a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((rows, depth), (depth, columns)))
        agrees(library.transpose, [a], a.T)
        agrees(library.matmul, [a, b], a @ b)


def test_sparse_product_and_search(agrees):
    matrix = scipy.sparse.csr_array(rng.integers(1, 9, (300, 300)) * (rng.random((300, 300)) < 0.008))
    x = rng.integers(0, 9, 300)
    agrees(library.sparse_matvec, [matrix.indptr, matrix.indices, matrix.data, x], matrix @ x)
    source = int(np.diff(matrix.indptr).argmax())
    want = scipy.sparse.csgraph.shortest_path(matrix, unweighted=True, indices=source)
    want = np.where(np.isinf(want), -1, want).astype(np.int64)
    agrees(library.breadth_first_search, [matrix.indptr, matrix.indices, source], want)


def test_hash_and_matching(agrees):
    rows = rng.integers(0, 256, (300, 21), np.uint8)
    agrees(library.crc32, [rows], np.uint32([zlib.crc32(row) for row in rows]))
    patterns, text = [b"ab", b"aba", b"b", b"cabcab", b"z"], rng.integers(97, 100, 20_011, np.uint8)
    want = [len(re.findall(b"(?=%s)" % pattern, text.tobytes())) for pattern in patterns]
    agrees(library.count_matches, [text, patterns], np.array(want))


@pytest.mark.filterwarnings("ignore::ferrule.kernels.KernelWarning")
def test_random_kernels_agree_with_the_interpreter(device):
    compared = 0
    for seed in SEEDS:
        writer, data = Writer(seed), np.random.default_rng(seed)
        if writer.slips > 0.1:  # most of which race
            continue
        kernel = kernel_from(source := writer.source())
        for groups, n in ((1, 2), (3, 4)) * (not k.verify(kernel).errors):
            count = groups * writer.size
            arrays = (data.integers(0, 4, count), data.integers(0, 9, count), np.zeros(3, np.int64))
            wanted = outcome(kernel.interpret, (*arrays, n), groups)
            if isinstance(wanted, fr.errors.KernelError):
                continue
            c, g, h = (fr.asarray(x, device=device) for x in arrays)
            try:
                kernel.launch(c, g, h, n, groups=groups)
                assert (g.tolist(), h.tolist()) == wanted, source
            except IndexError:
                assert isinstance(wanted, IndexError), source
            compared += 1
    assert compared
