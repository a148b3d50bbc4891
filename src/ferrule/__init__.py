"""Ferrule: a checked tensor compiler. Write NumPy-style code, and compile it once for all sizes."""

from math import e, inf, nan, pi

from ferrule import dtypes, errors
from ferrule._version import __version__
from ferrule.array import namespace as _namespace
from ferrule.array.core import Array
from ferrule.array.namespace import *  # noqa: F403
from ferrule.dtypes import (
    DType,
    complex64,
    complex128,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ferrule.dtypes import bool_ as bool
from ferrule.engines.devices import devices, synchronize
from ferrule.errors import Error, ErrorKind, Phase
from ferrule.io import load, save
from ferrule.transforms.caches import cache_stats, clear_caches
from ferrule.transforms.explicit import compile, placeholder
from ferrule.transforms.jit import jit
from ferrule.transforms.program import Program

newaxis = None

__all__ = [
    "Array",
    "DType",
    "Error",
    "ErrorKind",
    "Phase",
    "Program",
    "__version__",
    "bool",
    "cache_stats",
    "clear_caches",
    "compile",
    "complex64",
    "complex128",
    "devices",
    "dtypes",
    "e",
    "errors",
    "float32",
    "float64",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "jit",
    "load",
    "nan",
    "newaxis",
    "pi",
    "placeholder",
    "save",
    "synchronize",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
__all__ += _namespace.__all__
