"""The corners of CPython's and NumPy's C interfaces that the runtime uses."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

# Word offsets into objects. The ndarray's are those of `PyArrayObject_fields`, which NumPy 2 keeps fixed.
HEAD = object.__basicsize__ // 8
TYPE = HEAD - 1
DATA, RANK, SHAPE, _STRIDES, _BASE, DESCRIPTOR, FLAGS = range(HEAD, HEAD + 7)
CONTIGUOUS_AND_ALIGNED = 0x101
WRITEABLE = 0x400

_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_PYTHON_FUNCTIONS = (
    "PyCapsule_GetPointer",
    "PyCapsule_New",
    "PyComplex_ImagAsDouble",
    "PyComplex_RealAsDouble",
    "PyErr_CheckSignals",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyLong_AsLongLongAndOverflow",
    "PyObject_CallFunction",
    "PyThread_acquire_lock",
    "PyThread_allocate_lock",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
    "PyTuple_GetItem",
    "PyTuple_New",
    "PyTuple_SetItem",
    "PyType_GenericAlloc",
    "Py_DecRef",
    "Py_IncRef",
)
_METH_FASTCALL = 0x80


class MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A prototype of our own: those of `ctypes.pythonapi` are shared with every other package."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_capsule_name = _python("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_capsule_pointer = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_new_function = _python(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)
keep_for_ever = _python("Py_IncRef", None, ctypes.py_object)


def capsule_pointer(capsule: object) -> int:
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def imports() -> dict[str, int]:
    """The addresses that the runtime is linked against."""
    table = ctypes.cast(capsule_pointer(_multiarray_umath._ARRAY_API), ctypes.POINTER(ctypes.c_void_p))
    found = {name: table[slot] for name, slot in _NUMPY_FUNCTIONS.items()}
    found |= {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _PYTHON_FUNCTIONS}
    return found | {"PyArray_Type": id(np.ndarray), "Py_None": id(None)}


def fast_call(address: int) -> MethodDefinition:
    return MethodDefinition(b"program", address, _METH_FASTCALL, None)


def builtin(definition: MethodDefinition, owner: object) -> Callable[..., Any]:
    """A built-in function that receives `owner` as its first argument."""
    function: Callable[..., Any] = _new_function(ctypes.addressof(definition), owner, None)
    return function
