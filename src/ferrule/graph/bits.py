"""The product of matrices of single bits."""

from __future__ import annotations

import numpy as np

from ferrule.dtypes import int32, uint1
from ferrule.errors import DTypeError
from ferrule.graph.node import ArrayType, Data, Node, Primitive, Rules, Typed, shown
from ferrule.shapes import Dim, Guard


class XorPopcount(Primitive):
    """For `(..., m, k)` and `(..., n, k)` bits, in how many places each pair of rows differs."""

    def infer(self, rules: Rules, a: Typed, b: Typed) -> ArrayType:
        if a.dtype is not uint1 or b.dtype is not uint1:
            raise DTypeError(
                f"the operands must be single bits, not {a.dtype} and {b.dtype}",
                dtypes=(a.dtype, b.dtype),
                fix="compare them with something, as in x > 0",
            )
        for left, right in zip(a.shape[:-2], b.shape[:-2], strict=True):
            rules.same(left, right, lambda: "the leading axes must match", "broadcast them")
        depth = rules.same(
            a.shape[-1],
            b.shape[-1],
            lambda: f"the rows of {shown(a.shape)} and of {shown(b.shape)} must have one length",
            "put the bits along the last axis of both operands",
        )
        if isinstance(depth, int):
            rules.require(Guard(depth, "<", 1 << 31, "the counts are int32", "split the rows"))
        return ArrayType((*a.shape[:-1], b.shape[-2]), int32)

    def reference(self, a: Data, b: Data) -> Data:
        counts = np.zeros((*a.shape[:-1], b.shape[-2]), np.int32)
        for left, right in zip(_words(a), _words(b), strict=True):
            counts += np.bitwise_count(left[..., :, None] ^ right[..., None, :])
        return counts

    def batch(self, size: Dim, a: Node, b: Node) -> Node:
        return self(a, b)


def _words(bits: Data) -> Data:
    """Each row as 64-bit words, which then count along the first axis."""
    rows = np.zeros((*bits.shape[:-1], -(-bits.shape[-1] // 64) * 8), np.uint8)
    rows[..., : -(-bits.shape[-1] // 8)] = np.packbits(bits.view(np.uint8), axis=-1)
    return np.ascontiguousarray(np.moveaxis(rows.view(np.uint64), -1, 0))


xor_popcount = XorPopcount("xor_popcount")
