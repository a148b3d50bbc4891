"""Finite differences over tuples of real or complex arrays: the oracle for derivatives."""

import numpy as np

STEP = 1e-5


def along(fn, args, directions, step=STEP):
    """The derivative of each result of `fn` in one direction."""
    ahead, behind = (fn(*(x + h * d for x, d in zip(args, directions, strict=True))) for h in (step, -step))
    return [(np.asarray(a) - np.asarray(b)) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def gradient(loss, args):
    """`dL/dRe + 1j * dL/dIm` for each element of each argument."""
    found = [np.zeros_like(x) for x in args]
    for position, x in enumerate(args):
        for index in np.ndindex(x.shape):
            for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
                directions = [np.zeros_like(other) for other in args]
                directions[position][index] = unit
                found[position][index] += unit * along(lambda *xs: [loss(*xs)], args, directions)[0]
    return found
