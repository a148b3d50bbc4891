"""The worst error of each compiled math function, in units in the last place, as a Markdown table.

    python benchmarks/accuracy.py [--scale 1.0] [function ...]

Single precision is measured against NumPy and SciPy in double precision, and double against mpmath.
A complex error is the modulus of the difference, in units in the last place of the result's modulus.
"""

import argparse
import math

import mpmath as mp
import numpy as np
import scipy.special

import ferrule as fr

UNARY = "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
ARITY = dict.fromkeys([*UNARY.split(), "erf"], 1) | dict.fromkeys(["atan2", "hypot", "pow"], 2)
REAL_ONLY = ("erf", "atan2", "hypot")
SAMPLES = {"float32": 2_000_000, "float64": 50_000, "complex64": 400_000, "complex128": 2_000}


def reals(rng, dtype, count):
    """Equal shares of: any bits, six ranges around zero, and the neighbourhoods of 0, 1 and multiples of pi/2."""
    info, share = np.finfo(dtype), count // 10
    unsigned = np.dtype(f"uint{info.bits}")
    anything = rng.integers(np.iinfo(unsigned).max, size=share, dtype=unsigned).view(dtype)
    small = rng.choice([-1, 1], (2, share)) * 2 ** rng.uniform(-info.nmant - 4, 0, (2, share))
    spans = (0.3, 1, 3, 10, 0.85 * info.maxexp, 2.0 ** (info.nmant - 5))
    parts = [
        np.where(np.isfinite(anything), anything, info.max),
        *(rng.uniform(-span, span, share) for span in spans),
        small[0],
        rng.choice([-1, 1], share) + small[1],
        np.round(2 ** rng.uniform(0, info.nmant, share)) * (np.pi / 2),
    ]
    return rng.permutation(np.concatenate(parts).astype(dtype))


def arguments(name, dtype, count, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "c":
        return [reals(rng, np.finfo(dtype).dtype, 2 * count).view(dtype) for _ in range(ARITY[name])]
    x, y = reals(rng, dtype, count), reals(rng, dtype, count)
    if name == "pow":  # most pairs overflow or vanish, so aim half of them at a result within range
        reach = 1.2 * np.finfo(dtype).maxexp
        x[::2] = abs(x[::2])
        y[::2] = rng.uniform(-reach, reach, len(y[::2])) / np.log2(np.where(x[::2] == 1, 2, x[::2]))
    return [x, y][: ARITY[name]]


def in_double(name, args):
    wide = [arg.astype(np.promote_types(arg.dtype, np.float64)) for arg in args]
    if name == "log1p" and wide[0].dtype.kind == "c":  # NumPy's loses small arguments
        return np.where(abs(wide[0]) < 1e-5, wide[0] - wide[0] ** 2 / 2, np.log(1 + wide[0]))
    return (scipy.special.erf if name == "erf" else getattr(np, name))(*wide)


def in_mpmath(name, args):
    """The nearest doubles, and what each leaves over."""
    function = {"pow": mp.power, "log2": lambda x: mp.log(x, 2)}.get(name) or getattr(mp, name)
    number = complex if args[0].dtype.kind == "c" else float

    def evaluate(*values):
        # mpmath's complex formulas cancel by as many bits as the exponents span.
        spread = sum(abs(math.frexp(part)[1]) for z in values for part in (z.real, z.imag))
        with mp.workprec(100 + 2 * spread if number is complex else 100):
            exact = function(*map(mp.mpmathify, values))
            if number is float and isinstance(exact, mp.mpc):
                return math.nan, 0
            nearest = number(exact)
            return nearest, number(exact - nearest) if np.isfinite(nearest) else 0

    return np.array([evaluate(*values) for values in zip(*(arg.tolist() for arg in args), strict=True)]).T


def ulps(name, args, got):
    """Each error. A result that should be infinite or NaN has none if it is, and an infinite one if not."""
    info = np.finfo(got.dtype)
    nearest, rest = (in_double(name, args), 0) if info.bits == 32 else in_mpmath(name, args)
    size = np.clip(abs(nearest), info.tiny, info.max)
    error = abs((got - nearest) - rest) / np.ldexp(float(info.eps), np.frexp(size)[1] - 1)
    rounded = nearest.astype(got.dtype)
    alike = np.isinf(got) if got.dtype.kind == "c" else (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    error = np.where(np.isfinite(rounded), error, np.where(alike, 0, np.inf))
    return np.where(np.isnan(error), np.inf, error)


def worst(name, dtype, count, compiled=True):
    """The largest error over a seeded sample, and the arguments that gave it."""
    function = fr.jit(getattr(fr, name)) if compiled else getattr(fr, name)
    with np.errstate(all="ignore"):
        args = arguments(name, dtype, count)
        if args[0].dtype.kind == "c":  # mpmath has no signed zeros to pick the side of a cut
            args = [z[(args[0].real != 0) & (args[0].imag != 0)] for z in args]
        errors = ulps(name, args, np.asarray(function(*args)))
    return errors.max(), [arg[errors.argmax()] for arg in args]


def has_bound(name, dtype):
    """The error of a complex power grows with its exponent."""
    return not dtype.startswith("complex") or name not in (*REAL_ONLY, "pow")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=ARITY)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of samples")
    options = parser.parse_args()
    print("| Function |", " | ".join(f"`{dtype}`" for dtype in SAMPLES), "|")
    print("|---|" + "--:|" * len(SAMPLES))
    for name in options.functions:
        cells = [
            f"{worst(name, dtype, int(count * options.scale))[0]:.2f}" if has_bound(name, dtype) else ""
            for dtype, count in SAMPLES.items()
        ]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
