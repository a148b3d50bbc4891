"""SciPy's BLAS, for native code to call.

A threaded BLAS gives different bits for different thread counts, and spins after each call. So it is held
to one thread while Ferrule's own pool runs it on tiles, and then gets the user's setting back.
"""

from __future__ import annotations

import ctypes
from typing import Any

from ferrule.dtypes import complex64, complex128, float32, float64
from ferrule.engines.cpu.runtime import abi
from ferrule.engines.cpu.runtime.cpython import capsule_pointer
from ferrule.engines.cpu.runtime.scipy_modules import linalg_extension
from ferrule.engines.llvm.text import Function, Module, Value

STATE = "ferrule_blas"
LOCK, USERS, _SAVED, _GET_THREADS, _SET_THREADS, _LOADED, _GEMM = range(7)
_PREFIXES = {float32: "s", float64: "d", complex64: "c", complex128: "z"}
GEMM = {dtype: _GEMM + i for i, dtype in enumerate(_PREFIXES)}
_WORDS = _GEMM + len(GEMM)

#: The functions that read and set the thread count, in the libraries that SciPy is built with.
_THREAD_CONTROLS = (
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
    ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
)


def define(module: Module) -> None:
    _define_enter(module.function("ferrule_blas_enter", "i64", ("ptr",)))
    _define_leave(module.function("ferrule_blas_leave", "void", ()))


def _state(fn: Function) -> Value:
    return abi.global_words(fn, STATE, _WORDS)


def _define_enter(fn: Function) -> None:
    """Importing SciPy takes longer than most compilations, so it waits until a call really needs it."""
    [status], state = fn.args, _state(fn)
    with fn.when(abi.atomic_load(state.at(_LOADED)).eq(0)):
        abi.fail(fn, status, abi.NEEDS_BLAS, 0, 0)
        fn.ret(abi.NEEDS_BLAS)
    with abi.locked(state.at(LOCK)):
        with fn.when(state[USERS].eq(0) & state[_GET_THREADS].ne(0)):
            state[_SAVED] = fn.call("i32", state.pointer(_GET_THREADS)).convert("sext", "i64")
            fn.call("void", state.pointer(_SET_THREADS), fn.constant(1, "i32"))
        state[USERS] += 1
    fn.ret(abi.OK)


def _define_leave(fn: Function) -> None:
    state = _state(fn)
    with abi.locked(state.at(LOCK)):
        state[USERS] -= 1
        with fn.when(state[USERS].eq(0) & state[_SET_THREADS].ne(0)):
            fn.call("void", state.pointer(_SET_THREADS), state[_SAVED].convert("trunc", "i32"))


def load(state: Any) -> None:
    """Fill in the addresses."""
    cython_blas = linalg_extension("cython_blas")
    for dtype, prefix in _PREFIXES.items():
        state[GEMM[dtype]] = capsule_pointer(cython_blas.__pyx_capi__[f"{prefix}gemm"])
    # A lookup in SciPy's own extension finds the library that it links to, and not NumPy's copy.
    library = ctypes.CDLL(cython_blas.__file__)
    for names in _THREAD_CONTROLS:
        if all(hasattr(library, name) for name in names):
            get, put = (ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in names)
            state[_SET_THREADS], state[_GET_THREADS] = put, get
            break
    state[_LOADED] = 1
