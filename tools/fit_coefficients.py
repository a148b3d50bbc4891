"""Fit the math library's minimax approximations, and write them to `ferrule/ir/math/coefficients.py`.

    python tools/fit_coefficients.py

Lawson's iteration finds each fit: least squares, with weight moved again and again to where the error is
largest. Coefficients are then rounded one at a time, and those that remain are fitted to absorb the rounding.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

mp.mp.dps = 90
POINTS = 160
PRECISION = {32: 24, 64: 53}
TARGET = Path(__file__).parent.parent / "src/ferrule/ir/math/coefficients.py"


class Row(NamedTuple):
    """At one point the relative error is `(basis . c - target) / (size + growth . c)`."""

    basis: list
    target: mp.mpf
    size: mp.mpf
    growth: Sequence = ()


class Series(NamedTuple):
    """`function(x) = head(x) + x**first * P(x**step)`, and P has `counts` coefficients in each format."""

    formula: str
    function: Callable
    head: Callable
    first: int
    step: int
    interval: tuple
    counts: tuple[int, int]
    size: Callable | None = None

    def terms(self, bits):
        """For each coefficient, the suffix of its table's name and the power that it multiplies."""
        return [("", self.first + self.step * j) for j in range(self.counts[bits // 64])]

    def rows(self, bits):
        for x in nodes(*self.interval):
            powers = [x**power for _, power in self.terms(bits)]
            yield Row(powers, self.function(x) - self.head(x), (self.size or self.function)(x))


class ErrorFunction:
    formula = "1 - sqrt(erfc(x)) = (x + x P(x)) / (2 + x P(x) + x Q(x))"

    def terms(self, bits):
        counts = zip(("_P", "_Q"), {32: (7, 3), 64: (14, 10)}[bits], strict=True)
        return sorted(((name, 1 + j) for name, count in counts for j in range(count)), key=lambda t: t[1])

    def rows(self, bits):
        for x in nodes(0, {32: 3.95, 64: 6}[bits]):
            root = mp.sqrt(mp.erfc(x))
            # The error that counts is that of erf, and the far end must be close enough to round to 1.
            size = mp.erf(x) / (2 * root + mp.sqrt(2) ** -PRECISION[bits])
            basis = [x**power * (root if name == "_P" else root - 1) for name, power in self.terms(bits)]
            yield Row(basis, 2 * (1 - root) - x, 2 * size, [size * x**power for _, power in self.terms(bits)])


def nodes(low, high):
    return [low + (high - low) * (1 - mp.cospi((mp.mpf(i) + 0.5) / POINTS)) / 2 for i in range(POINTS)]


def one(x):
    return 1


def same(x):
    return x


def twice_atanh(x):
    return 2 * mp.atanh(x)


# Rounding can leave a reduced argument slightly outside its ideal interval.
HALF_LN2 = mp.ln2 / 2 * 1.001
QUARTER_PI = mp.pi / 4 * 1.01
LOG_RATIO = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
AROUND_ZERO = (-HALF_LN2, HALF_LN2)

FITS = {
    # The spacing of floats doubles at 1, so this fit is for the error in ULP.
    "EXP": Series("exp(x) = 1 + x P(x)", mp.exp, one, 1, 1, AROUND_ZERO, (5, 11), lambda x: 1 + (x > 0)),
    "EXPM1": Series("expm1(x) = x + x^2 P(x)", mp.expm1, same, 2, 1, AROUND_ZERO, (5, 11)),
    "SINH": Series("sinh(x) = x + x^3 P(x^2)", mp.sinh, same, 3, 2, (0, HALF_LN2), (2, 5)),
    "COSH": Series("cosh(x) = 1 + x^2 P(x^2)", mp.cosh, one, 2, 2, (0, HALF_LN2), (3, 5)),
    "TANH": Series("tanh(x) = x + x^3 P(x^2)", mp.tanh, same, 3, 2, (0, HALF_LN2 / 2), (2, 6)),
    "LOG": Series("2 atanh(x) = 2x + x^3 P(x^2)", twice_atanh, lambda x: 2 * x, 3, 2, (0, LOG_RATIO), (3, 7)),
    "LONG_LOG": Series(
        "2 atanh(x) = 2x + 2x^3/3 + x^5 P(x^2)",
        twice_atanh,
        lambda x: 2 * x + 2 * x**3 / 3,
        5,
        2,
        (0, LOG_RATIO),
        (3, 8),
    ),
    "SIN": Series("sin(x) = x + x^3 P(x^2)", mp.sin, same, 3, 2, (0, QUARTER_PI), (3, 6)),
    "COS": Series("cos(x) = 1 + x^2 P(x^2)", mp.cos, one, 2, 2, (0, QUARTER_PI), (4, 7)),
    "COT": Series("x cot(x) = 1 + x^2 P(x^2)", lambda x: x * mp.cot(x), one, 2, 2, (0, QUARTER_PI), (4, 9)),
    "ASIN": Series("asin(x) = x + x^3 P(x^2)", mp.asin, same, 3, 2, (0, 0.5), (5, 12)),
    "ATAN": Series("atan(x) = x + x^3 P(x^2)", mp.atan, same, 3, 2, (0, 1), (8, 20)),
    "ERF": ErrorFunction(),
}


def least_squares(rows, weights, fixed):
    columns = list(zip(*(row.basis[len(fixed) :] for row in rows), strict=True))
    rest = [row.target - mp.fdot(zip(row.basis, fixed, strict=False)) for row in rows]
    weighted = [[w * value for w, value in zip(weights, column, strict=True)] for column in columns]
    normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
    return [*fixed, *mp.lu_solve(normal, [mp.fdot(a, rest) for a in weighted])]


def minimax(rows, precision):
    """The rounded coefficients, and their largest error."""
    emphasis, sizes, fixed = [mp.mpf(1)] * len(rows), [row.size for row in rows], []
    for _ in rows[0].basis:
        for _ in range(2 if fixed else 30):
            c = least_squares(rows, [e / s**2 for e, s in zip(emphasis, sizes, strict=True)], fixed)
            sizes = [row.size + mp.fdot(zip(row.growth, c, strict=False)) for row in rows]
            errors = errors_of(rows, sizes, c)
            worst = max(errors)
            emphasis = [e * (error / worst + 0.1) for e, error in zip(emphasis, errors, strict=True)]
        with mp.workprec(precision):
            fixed.append(+c[len(fixed)])
    return fixed, max(errors_of(rows, sizes, fixed))


def errors_of(rows, sizes, c):
    return [abs((mp.fdot(row.basis, c) - row.target) / size) for row, size in zip(rows, sizes, strict=True)]


def tables(name, fit):
    fitted = {bits: minimax(list(fit.rows(bits)), precision) for bits, precision in PRECISION.items()}
    yield f"\n#: {fit.formula}"
    for suffix in dict(fit.terms(32)):
        yield f"{name}{suffix} = {{"
        for bits, (everything, error) in fitted.items():
            own = [c for c, (table, _) in zip(everything, fit.terms(bits), strict=True) if table == suffix]
            yield f"    {bits}: (  # relative error {float(error):.1e}"
            for start in range(0, len(own), 4):
                yield "        " + " ".join(f"{float(c)!r}," for c in own[start : start + 4])
            yield "    ),"
        yield "}"


def constants():
    for name, value in {"PI": mp.pi, "LN2": mp.ln2, "LN10": mp.ln10}.items():
        yield f'{name} = Fraction("{mp.nstr(value, 60)}")'
    with mp.workprec(1400):
        digits = f"{int(mp.ldexp(2 / mp.pi, 1280)):x}"
    yield "\n#: The hexadecimal digits of 2/pi, from the point on."
    yield "TWO_OVER_PI = ("
    yield from (f'    "{digits[start : start + 80]}"' for start in range(0, len(digits), 80))
    yield ")"


def main():
    lines = [
        '"""Constants, and polynomials by width of float, lowest power first. Written by tools/fit_coefficients.py."""',
        "\nfrom fractions import Fraction\n\n# fmt: off",
        *constants(),
        *(line for name, fit in FITS.items() for line in tables(name, fit)),
    ]
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
