"""The worst error of each function of `fr.special` against mpmath, as a Markdown table.

python benchmarks/special_accuracy.py [samples]
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mpmath as mp
import numpy as np

import ferrule as fr

sp = fr.special


class Case(NamedTuple):
    ours: Callable
    exact: Callable
    #: For each argument, a function of a generator and a count.
    domains: tuple
    #: Where the function has zeros that no float meets, results smaller than this count as this.
    floor: float = 0


def between(low, high):
    return lambda rng, n: rng.uniform(low, high, n)


def powers(low, high, sign=1):
    return lambda rng, n: sign * 10 ** rng.uniform(low, high, n)


def mixed(*domains):
    return lambda rng, n: np.concatenate([domain(rng, n // len(domains)) for domain in domains])


def polygamma(n, x):
    if x > 0:
        return mp.psi(n, x)
    return (-1) ** n * mp.psi(n, 1 - x) - mp.pi * mp.diff(lambda t: mp.cot(mp.pi * t), x, n)


def erfcx(x):
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 1e3 else mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


LINE = mixed(between(-2, 2), between(-9, 9), between(-38, 38), powers(-20, 0))
POSITIVE = mixed(between(0, 3), between(0, 12), between(0, 171), powers(-20, 20))
NEGATIVE = mixed(between(-3, 0), between(-12, 0), between(-171, 0), powers(-20, 0, -1))
UNIT = mixed(between(0, 1), powers(-20, 0), lambda rng, n: 1 - powers(-16, 0)(rng, n))

CASES = {
    "erfc": Case(sp.erfc, mp.erfc, (LINE,)),
    "erfcx": Case(sp.erfcx, erfcx, (mixed(LINE, LINE, LINE, powers(0, 20)),)),
    "erfinv": Case(sp.erfinv, mp.erfinv, (UNIT,)),
    "ndtr": Case(sp.ndtr, mp.ncdf, (LINE,)),
    "log_ndtr": Case(sp.log_ndtr, log_ndtr, (LINE,)),
    "gamma": Case(sp.gamma, mp.gamma, (mixed(POSITIVE, NEGATIVE),)),
    "gammaln, x > 0": Case(sp.gammaln, mp.loggamma, (POSITIVE,)),
    "gammaln, x < 0": Case(sp.gammaln, lambda x: mp.loggamma(x).real, (NEGATIVE,), 1),
    "digamma, x > 0": Case(sp.digamma, mp.digamma, (POSITIVE,)),
    "digamma, x < 0": Case(sp.digamma, mp.digamma, (NEGATIVE,), 1),
    "polygamma(1, x)": Case(partial(sp.polygamma, 1), partial(polygamma, 1), (mixed(POSITIVE, NEGATIVE),)),
    "polygamma(4, x), x > 0": Case(partial(sp.polygamma, 4), partial(polygamma, 4), (POSITIVE,)),
    "polygamma(4, x), x < 0": Case(partial(sp.polygamma, 4), partial(polygamma, 4), (NEGATIVE,), 1),
    "betaln, a, b > 0": Case(sp.betaln, lambda a, b: mp.log(mp.beta(a, b)), (POSITIVE, POSITIVE), 1),
    "expit": Case(sp.expit, lambda x: 1 / (1 + mp.exp(-x)), (LINE,)),
    "log_expit": Case(sp.log_expit, lambda x: -mp.log1p(mp.exp(-x)), (LINE,)),
    "logit": Case(sp.logit, lambda p: mp.log(p / (1 - p)), (UNIT,)),
}


def worst_error(case, dtype, count):
    """In ULP, over eager and compiled calls, where the exact result is a finite normal number."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    args = np.array([rng.permutation(domain(rng, count)) for domain in case.domains], dtype)
    args = args[:, (args != np.round(args)).all(0) | (args > 1).all(0)]  # no poles
    with mp.workdps(60):
        exact = [case.exact(*map(mp.mpf, row)) for row in args.T.tolist()]
        kept = [i for i, value in enumerate(exact) if float(limits.tiny) < abs(value) < float(limits.max)]
        results = [fn(*args).tolist() for fn in (case.ours, fr.jit(case.ours))]
        errors = [
            float(abs(got[i] - exact[i]) / float(np.spacing(dtype(max(abs(exact[i]), case.floor)))))
            for got in results
            for i in kept
        ]
    return np.max(errors)


def main(count=4800):
    print("| Function | `float32` | `float64` |\n|---|--:|--:|")
    for name, case in CASES.items():
        single, double = (worst_error(case, dtype, int(count)) for dtype in (np.float32, np.float64))
        print(f"| `{name}`{' †' if case.floor else ''} | {single:.1f} | {double:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
