import importlib.util
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def accuracy():
    """The script behind the table in docs/math.md, with its samples and its oracles."""
    spec = importlib.util.spec_from_file_location(
        "accuracy", Path(__file__).parents[2] / "benchmarks/accuracy.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="session")
def edges():
    """Values of a dtype at which functions change their formula or their kind of result."""

    def values(dtype):
        info = np.finfo(dtype)
        ordinary = [0, 0.5, 1, 1 - info.epsneg, 1 + info.eps, 2, 2.5, 3, 1000, 1 / info.eps + 1, 2 / info.eps]
        extreme = [info.smallest_subnormal, info.tiny * 0.75, info.tiny, info.max, np.inf]
        sizes = np.array(ordinary + extreme, dtype)
        return np.concatenate([sizes, -sizes, np.array([np.nan, -np.nan], dtype)])

    return values


@pytest.fixture(scope="session")
def assert_same():
    """Check NaNs, infinities and signs exactly, and the rest to within `ulps`."""

    def check(got, expected, args, ulps=0):
        got = np.asarray(got)
        assert got.dtype == expected.dtype
        info = np.finfo(got.dtype)
        close = abs(got - expected) <= ulps * info.eps * np.clip(abs(expected), info.tiny, info.max)
        equal = (close | (got == expected)) & (np.signbit(got) == np.signbit(expected))
        wrong = np.flatnonzero(~(equal | (np.isnan(got) & np.isnan(expected))))
        assert not [([arg[i] for arg in args], got[i], expected[i]) for i in wrong[:5]]

    return check
