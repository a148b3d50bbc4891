"""SciPy's tables of BLAS and LAPACK functions, without the rest of `scipy.linalg`."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType


@functools.cache
def linalg_extension(name: str) -> ModuleType:
    """`scipy.linalg.<name>`. Importing its package too would take longer than most compilations."""
    import scipy

    name = f"scipy.linalg.{name}"
    if "scipy.linalg" in sys.modules:
        return importlib.import_module(name)
    spec = importlib.machinery.PathFinder.find_spec(name, [os.path.join(p, "linalg") for p in scipy.__path__])
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    sys.modules.pop(
        name, None
    )  # Cython put it there, where a later import would never bind it in its package
    return module
