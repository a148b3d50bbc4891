"""One instance of each library kernel, for tests and benchmarks."""

from __future__ import annotations

from ferrule.dtypes import float32, int32, uint8
from ferrule.kernels import Kernel
from ferrule.kernels.library import dense, ordering, sparse, sums, text


def examples() -> dict[str, Kernel]:
    kernels = [
        *(make(float32) for make in (sums.reduce_kernel, sums.scan_kernel, ordering.compact_kernel)),
        sums.histogram_kernel(uint8, 256),
        *(make(int32) for make in (ordering.digit_count_kernel, ordering.digit_scatter_kernel)),
        *(make(float32) for make in (dense.transpose_kernel, dense.matmul_kernel)),
        sparse.matvec_kernel(float32, int32),
        sparse.frontier_kernel(int32),
        text.crc_kernel,
        text.match_kernel,
    ]
    return {kernel.name: kernel for kernel in kernels}
