"""cuSOLVER and cuFFT on a queue's stream."""

from __future__ import annotations

import ctypes
import functools
import weakref
from typing import TYPE_CHECKING, Any

from ferrule.dtypes import DType
from ferrule.engines.cuda.libraries import data_type, library

if TYPE_CHECKING:
    from ferrule.engines.cuda.queue import CudaQueue

#: `cufftType`, and the letters of its function, by the tokens of the input and the output.
_TRANSFORMS = {
    ("f32", "c64"): (0x2A, "R2C"),
    ("c64", "f32"): (0x2C, "C2R"),
    ("c64", "c64"): (0x29, "C2C"),
    ("f64", "c128"): (0x6A, "D2Z"),
    ("c128", "f64"): (0x6C, "Z2D"),
    ("c128", "c128"): (0x69, "Z2Z"),
}
_MAX_PLANS = 32


class Solver:
    def __init__(self, queue: CudaQueue) -> None:
        self.queue = queue
        self.handle, self.parameters = ctypes.c_void_p(), ctypes.c_void_p()
        queue.context.with_room(lambda: self.call("Create", ctypes.byref(self.handle)))
        self.call("CreateParams", ctypes.byref(self.parameters))
        self.call("SetStream", self.handle, ctypes.c_void_p(queue.context.stream))

    def call(self, name: str, *args: Any) -> None:
        with self.queue.lock, self.queue.context.active():
            library("cusolver").call(f"cusolverDn{name}", *args)

    def generic(self, name: str, dtype: DType, info: Any, *args: Any, outputs: tuple[Any, ...] = ()) -> None:
        """A routine of the 64-bit interface, with its two work spaces. Their query takes no `outputs`."""
        head, sizes = (self.handle, self.parameters, *args), (ctypes.c_size_t(), ctypes.c_size_t())
        self.call(f"X{name}_bufferSize", *head, data_type(dtype), *map(ctypes.byref, sizes))
        space, host = self.queue.allocate(sizes[0].value), ctypes.create_string_buffer(sizes[1].value)
        spaces = ctypes.c_void_p(space.address), sizes[0], host, sizes[1]
        self.call(f"X{name}", *head, *outputs, data_type(dtype), *spaces, info)
        if sizes[1].value:  # the stream may still be copying it
            self.queue.context.wait()

    def typed(self, name: str, dtype: DType, info: Any, *args: Any) -> None:
        """A routine that has only the older interface."""
        length = ctypes.c_int()
        self.call(f"{name}_bufferSize", self.handle, *args, ctypes.byref(length))
        space = self.queue.allocate(length.value * dtype.itemsize)
        self.call(name, self.handle, *args, ctypes.c_void_p(space.address), length, info)


class Fourier:
    def __init__(self, queue: CudaQueue) -> None:
        self.queue = queue
        self.plan = functools.lru_cache(_MAX_PLANS)(self._plan)

    def call(self, name: str, *args: Any) -> None:
        with self.queue.context.active():
            library("cufft").call(f"cufft{name}", *args)

    def _plan(self, lengths: tuple[int, ...], batch: int, kind: int) -> tuple[ctypes.c_int, int]:
        """The plan, and the bytes that it works in, which come from the pool."""
        plan, size, one = ctypes.c_int(), ctypes.c_size_t(), ctypes.c_longlong(1)
        self.call("Create", ctypes.byref(plan))
        weakref.finalize(plan, self._destroy, plan.value).atexit = False
        self.call("SetAutoAllocation", plan, 0)
        shape, packed = (ctypes.c_longlong * len(lengths))(*lengths), (None, one, one)
        self.call(
            "MakePlanMany64",
            plan,
            len(lengths),
            shape,
            *packed,
            *packed,
            kind,
            ctypes.c_longlong(batch),
            ctypes.byref(size),
        )
        self.call("SetStream", plan, ctypes.c_void_p(self.queue.context.stream))
        return plan, size.value

    def _destroy(self, plan: int) -> None:
        if not self.queue.is_lost:
            self.queue.context.wait()
            self.call("Destroy", plan)

    def transform(
        self,
        source: Any,
        target: Any,
        dtypes: tuple[DType, DType],
        lengths: tuple[int, ...],
        batch: int,
        sign: int,
    ) -> None:
        """Unscaled, over at most three axes, which come last. One to real numbers spoils its source."""
        kind, letters = _TRANSFORMS[str(dtypes[0].token), str(dtypes[1].token)]
        with self.queue.lock:
            plan, size = self.queue.context.with_room(lambda: self.plan(lengths, batch, kind))
            space = self.queue.allocate(size)
            self.call("SetWorkArea", plan, ctypes.c_void_p(space.address))
            self.call(f"Exec{letters}", plan, source, target, *[sign] * (dtypes[0] is dtypes[1]))
