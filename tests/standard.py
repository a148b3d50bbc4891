"""NumPy, corrected where the Array API standard asks for something else."""

import numpy as np


def floor_divide(x1, x2):
    """With an infinite operand it is the true quotient, which is infinite, zero or NaN."""
    result = np.floor_divide(x1, x2)
    if result.dtype.kind != "f":
        return result
    return np.where(np.isinf(x1) | np.isinf(x2), np.divide(x1, x2), result)


def __getattr__(name):
    return getattr(np, name)
