"""Random numbers as pure functions of a key. Use each key once, and get more with `split` or `fold_in`."""

from ferrule.random.distributions import (
    bernoulli,
    categorical,
    exponential,
    gumbel,
    laplace,
    normal,
    permutation,
    randint,
    uniform,
)
from ferrule.random.keys import bits, fold_in, key, split

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "exponential",
    "fold_in",
    "gumbel",
    "key",
    "laplace",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]
