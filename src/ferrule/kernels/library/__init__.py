"""Classic parallel algorithms as hand-written kernels, each behind a function of arrays."""

from ferrule.kernels.library.dense import matmul, transpose
from ferrule.kernels.library.ordering import compact, radix_sort
from ferrule.kernels.library.sparse import breadth_first_search, sparse_matvec
from ferrule.kernels.library.sums import histogram, prefix_scan, reduce
from ferrule.kernels.library.text import count_matches, crc32

__all__ = [
    "breadth_first_search",
    "compact",
    "count_matches",
    "crc32",
    "histogram",
    "matmul",
    "prefix_scan",
    "radix_sort",
    "reduce",
    "sparse_matvec",
    "transpose",
]
