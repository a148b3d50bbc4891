"""Matrix products by cuBLAS. It is column-major, so it is asked for `out.T = right.T @ left.T`."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from ferrule.dtypes import DType
from ferrule.dtypes.promotion import real_part
from ferrule.engines.cuda.context import Context
from ferrule.engines.cuda.launches import Issue
from ferrule.engines.cuda.libraries import data_type, library
from ferrule.engines.cuda.memory import Pool
from ferrule.engines.gpu.queue import Multiply, Strided

Long = ctypes.c_int64

#: `cublasComputeType_t`, by the bits of the result's reals.
_COMPUTE = {32: 68, 64: 70}
_COMPUTE_TF32 = 77
#: `CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION`.
_FULL_PRECISION_SUMS = 16
_DEFAULT_ALGORITHM = -1
#: What NVIDIA recommends for Hopper. With a workspace of ours, cuBLAS allocates nothing while a graph is captured.
_WORKSPACE_BYTES = 32 << 20


class Blas:
    def __init__(self, context: Context, pool: Pool, *, tf32: bool) -> None:
        self.context = context
        self.tf32 = tf32
        self.library = library("cublas")
        self.workspace = pool.allocate(_WORKSPACE_BYTES)
        self.handle = ctypes.c_void_p()
        self.stream: int | None = None
        with context.active():
            context.with_room(lambda: self.library.call("cublasCreate_v2", ctypes.byref(self.handle)))
            self.library.call("cublasSetMathMode", self.handle, _FULL_PRECISION_SUMS)

    def use(self, stream: int) -> None:
        """Setting the stream forgets the workspace."""
        if stream != self.stream:
            self.library.call("cublasSetStream_v2", self.handle, ctypes.c_void_p(stream))
            space = ctypes.c_void_p(self.workspace.address), ctypes.c_size_t(_WORKSPACE_BYTES)
            self.library.call("cublasSetWorkspace_v2", self.handle, *space)
            self.stream = stream

    def call(self, name: str, *args: object) -> None:
        with self.context.owner.lock, self.context.active():
            self.use(self.context.stream)
            self.library.call(f"cublas{name}", self.handle, *args)

    def compute_type(self, command: Multiply) -> int:
        bits = real_part(command.dtype).bits
        return (
            _COMPUTE_TF32
            if self.tf32 and bits == 32 and command.operands is command.dtype
            else _COMPUTE[bits]
        )

    def issue(self, command: Multiply) -> Issue:
        (rows, columns, depth), (left, right, out) = command.sizes, command.matrices
        batched, dtypes = command.batch > 1, (command.operands, command.operands, command.dtype)
        starts = [
            matrix.offset * dtype.itemsize for matrix, dtype in zip(command.matrices, dtypes, strict=True)
        ]
        a, b, c = pointers = [ctypes.c_void_p() for _ in starts]
        one, zero = (ctypes.create_string_buffer(np.array(x, command.dtype.numpy).tobytes()) for x in (1, 0))

        def described(matrix: Strided, dtype: DType, height: int, width: int) -> tuple[object, ...]:
            # Along an axis of length 1 the stride may be anything, and cuBLAS checks it all the same.
            leading = (
                max(matrix.row_stride, width)
                if matrix.column_stride == 1
                else max(matrix.column_stride, height)
            )
            return data_type(dtype), Long(leading), *[Long(matrix.batch_stride)] * batched

        args = (
            *(
                self.handle,
                int(right.column_stride != 1),
                int(left.column_stride != 1),
                *map(Long, (columns, rows, depth)),
            ),
            *(one, b, *described(right, command.operands, depth, columns)),
            *(a, *described(left, command.operands, rows, depth)),
            *(zero, c, *described(out, command.dtype, rows, columns)),
            *(*[Long(command.batch)] * batched, self.compute_type(command), _DEFAULT_ALGORITHM),
        )
        name = "cublasGemmStridedBatchedEx_64" if batched else "cublasGemmEx_64"

        def issue(addresses: Sequence[int], stream: int) -> None:
            for pointer, address, start in zip(pointers, addresses, starts, strict=True):
                pointer.value = address + start
            with self.context.active():
                self.use(stream)
                self.library.call(name, *args)

        return issue
