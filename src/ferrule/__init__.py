"""Ferrule: a checked tensor compiler. Write NumPy-style code, and compile it once for all sizes."""

import contextvars as _contextvars
import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from ferrule import dtypes, errors, extend
from ferrule import substitutes as _substitutes  # noqa: F401 (it registers lowerings)
from ferrule._version import __version__
from ferrule.array import namespace as _namespace
from ferrule.array.core import Array
from ferrule.array.namespace import *  # noqa: F403
from ferrule.dtypes import (
    DType,
    bfloat16,
    complex64,
    complex128,
    float4_e2m1fn,
    float6_e2m3fn,
    float6_e3m2fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e6m2,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int4,
    int8,
    int16,
    int32,
    int64,
    uint1,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ferrule.dtypes import bool_ as bool
from ferrule.einsum import einsum, einsum_path
from ferrule.engines.devices import compiler_lock as _compiler_lock
from ferrule.engines.devices import devices, synchronize
from ferrule.engines.events import Event
from ferrule.errors import Error, ErrorKind, Phase
from ferrule.saved import load_program
from ferrule.transforms.caches import cache_stats, clear_caches
from ferrule.transforms.control import cond, fori_loop, scan, while_loop
from ferrule.transforms.custom import checkpoint, custom_jvp, custom_vjp
from ferrule.transforms.derivatives import detach, grad, jvp, value_and_grad, vjp
from ferrule.transforms.explicit import compile, placeholder
from ferrule.transforms.jacobians import hessian, hvp, jacobian
from ferrule.transforms.jit import Jitted, jit
from ferrule.transforms.lazy import lazy
from ferrule.transforms.program import Program
from ferrule.transforms.tape import Tape
from ferrule.transforms.vmap import vmap

if _typing.TYPE_CHECKING:
    from ferrule import distributed as distributed
    from ferrule import fft, linalg, nn, optim, random, special
    from ferrule.io import load, save
    from ferrule.quantization import QuantizedArray, dequantize, quantize

newaxis = None

#: The names that are imported on first use, each with its package.
_DEFERRED = {
    **{name: name for name in ("fft", "io", "linalg", "nn", "optim", "quantization", "random", "special")},
    "distributed": "distributed",  # importing it makes a launched process take part in its job
    **dict.fromkeys(("load", "save"), "io"),
    **dict.fromkeys(("QuantizedArray", "dequantize", "quantize"), "quantization"),
}

if not _typing.TYPE_CHECKING:  # a type checker would take any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _DEFERRED:
            raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
        with _compiler_lock:  # and in a new context, since first use may be inside a trace
            package = _contextvars.Context().run(_importlib.import_module, f"ferrule.{_DEFERRED[name]}")
        globals()[name] = found = package if name == _DEFERRED[name] else getattr(package, name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_DEFERRED})


__all__ = [
    "Array",
    "DType",
    "Error",
    "ErrorKind",
    "Event",
    "Jitted",
    "Phase",
    "Program",
    "QuantizedArray",
    "Tape",
    "__version__",
    "bfloat16",
    "bool",
    "cache_stats",
    "checkpoint",
    "clear_caches",
    "compile",
    "complex64",
    "complex128",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "dequantize",
    "detach",
    "devices",
    "dtypes",
    "e",
    "einsum",
    "einsum_path",
    "errors",
    "extend",
    "fft",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e6m2",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "fori_loop",
    "grad",
    "hessian",
    "hvp",
    "inf",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "jacobian",
    "jit",
    "jvp",
    "lazy",
    "linalg",
    "load",
    "load_program",
    "nan",
    "newaxis",
    "nn",
    "optim",
    "pi",
    "placeholder",
    "quantize",
    "random",
    "save",
    "scan",
    "special",
    "synchronize",
    "uint1",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
__all__ += _namespace.__all__
