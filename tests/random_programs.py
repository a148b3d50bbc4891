"""Random array programs that run on NumPy and on Ferrule alike, at any sizes.

Each value knows whether it is exact. An inexact one (a float sum, a math function) only goes on into
continuous, well-conditioned operations, so that a fixed tolerance means something.
"""

import random
import types
from dataclasses import dataclass

import numpy as np
import scipy.special
import standard

DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
SIZES = [0, 1, 1, 2, 3, 5, 7, 13, 17, 37]
#: Sizes at which programs are built. No two, nor their small sums and products, agree by chance.
BUILD_SIZES = {"a": 11, "b": 19, "c": 29}
MAX_ELEMENTS = 40_000

NUMPY = types.SimpleNamespace(**{**vars(np), "erf": scipy.special.erf, "floor_divide": standard.floor_divide})


@dataclass
class Value:
    number: int
    data: np.ndarray
    exact: bool

    @property
    def kind(self):
        return self.data.dtype.kind

    @property
    def rank(self):
        return self.data.ndim


class Program:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        # Infinite parts make complex products depend on the order of operations, so a program has one or the other.
        self.special = rng.random() < 0.5
        self.dtypes = [
            name for name in DTYPES + ["float32", "float64"] * 3 if not (self.special and "complex" in name)
        ]
        axes = [rng.choice(["a", "b", "c", "a", "b", "c", 1, 3, 4, 16]) for _ in range(rng.randint(1, 3))]
        self.inputs = [(rng.choice(self.dtypes), axes)]
        for _ in range(rng.randint(0, 2)):
            other = [size if rng.random() < 0.8 else 1 for size in axes[rng.randint(0, len(axes)) :]]
            self.inputs.append((rng.choice([self.inputs[0][0], rng.choice(self.dtypes)]), other))
        self.values = [Value(i, x, True) for i, x in enumerate(self.arguments(BUILD_SIZES, seed))]
        self.steps = []
        length = rng.randint(2, 12)
        while len(self.steps) < length:
            self.grow()
        last = len(self.values) - 1
        self.outputs = [last, *(rng.randint(0, last) for _ in range(rng.choice([0, 0, 1, 2])))]

    def shapes(self):
        return {"args": [axes for _, axes in self.inputs]}

    def arguments(self, sizes, seed):
        rng = np.random.default_rng(seed)
        return [
            with_odd_strides(
                rng, draw(rng, np.dtype(dtype), [sizes.get(size, size) for size in axes], self.special)
            )
            for dtype, axes in self.inputs
        ]

    def all_values(self, xp, args):
        values = list(args)
        with np.errstate(all="ignore"):
            for source, numbers in self.steps:
                values.append(
                    xp.asarray(
                        eval(
                            source, {"xp": xp, **dict(zip("xyz", (values[n] for n in numbers), strict=False))}
                        )
                    )
                )
        return values

    def function(self, xp):
        def run(*args):
            values = self.all_values(xp, args)
            return tuple(values[number] for number in self.outputs)

        return run

    def pick(self, kinds="biufc", exact=False, rank=0):
        fitting = [v for v in self.values if v.kind in kinds and (v.exact or not exact) and v.rank >= rank]
        if not fitting:
            raise LookupError
        return fitting[-1] if self.rng.random() < 0.6 else self.rng.choice(fitting)

    def grow(self):
        try:
            source, operands, exact = self.rng.choice(RECIPES)(self, self.rng)
            with np.errstate(all="ignore"):
                data = np.asarray(
                    eval(source, {"xp": NUMPY, **dict(zip("xyz", (v.data for v in operands), strict=False))})
                )
        except (LookupError, ValueError, TypeError, OverflowError):
            return  # these operands don't suit this recipe
        if data.dtype.name in self.dtypes and data.size <= MAX_ELEMENTS and data.ndim <= 4:
            exact = data.dtype.kind in "biu" or (exact and all(v.exact for v in operands))
            self.steps.append((source, [v.number for v in operands]))
            self.values.append(Value(len(self.values), data, exact))

    def __str__(self):
        lines = [f"v{i}: {dtype}{axes}" for i, (dtype, axes) in enumerate(self.inputs)]
        lines += [
            f"v{i} = {source}  with {numbers}" for i, (source, numbers) in enumerate(self.steps, len(lines))
        ]
        return "\n".join([*lines, f"return {self.outputs}"])


def draw(rng, dtype, shape, special):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = rng.integers(max(limits.min, -9), 10, shape).astype(dtype)
        return np.where(
            rng.random(shape) < 0.03, rng.choice(np.array([limits.min, limits.max], dtype), shape), small
        )
    data = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)
    if special:
        data = np.where(
            rng.random(shape) < 0.04, rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape), data
        )
    return np.asarray(data, dtype)


def with_odd_strides(rng, data):
    if not data.ndim:
        return data
    layouts = [
        lambda: data,
        lambda: np.asfortranarray(data),
        lambda: np.flip(np.flip(data).copy()),
        lambda: np.repeat(data, 2, axis=-1)[..., ::2],
        lambda: np.broadcast_to(data[:1], data.shape),
    ]
    return layouts[rng.integers(len(layouts))]()


def some_axes(rng, x):
    return tuple(rng.sample(range(-x.rank, 0), rng.randint(1, x.rank)))


def arithmetic(program, rng):
    x, y = program.pick(exact=True), program.pick(exact=True)
    source = rng.choice(
        [
            "x + y",
            "x - y",
            "x * y",
            "x / y",
            "x * x - y",
            "xp.floor_divide(x, y)",
            "x % y",
            "x * 3",
            "0.5 - x",
            "xp.pow(x, 2) - 1",
        ]
    )
    if "c" in x.kind + y.kind and source == "x / y":
        source = "x / (abs(y) + 1.0 + 1j)"
    return source, (x, y), "c" not in x.kind + y.kind


def gentle(program, rng):
    x, y = program.pick(), program.pick()
    sources = [
        "x + y",
        "x - y",
        "-x",
        "abs(x)",
        "xp.where(y == y, x, 2)",
        "x / 4",
        "xp.real(x)",
        "xp.conj(x) + 0",
    ]
    if "c" not in x.kind + y.kind:
        sources += ["xp.maximum(x, y)", "xp.minimum(x, y)"]
    return rng.choice(sources), (x, y), x.kind != "c"


def discrete(program, rng):
    x, y, z = (program.pick("biuf", exact=True) for _ in range(3))
    sources = [
        "x < y",
        "x >= y",
        "x == y",
        "x != 1",
        "xp.where(x > y, y, z)",
        "xp.floor(x)",
        "xp.sign(x)",
        "xp.isnan(x)",
    ]
    return rng.choice([*sources, "xp.logical_xor(x, y)", "xp.isfinite(x)", "xp.ceil(x)"]), (x, y, z), True


def bitwise(program, rng):
    return (
        rng.choice(["x & y", "x | y", "x ^ y", "~x", "x << y", "x >> y", "x ** y"]),
        (program.pick("biu"), program.pick("biu")),
        True,
    )


def math_function(program, rng):
    x = program.pick("f", exact=True)
    sources = [
        "xp.exp(-abs(x))",
        "xp.tanh(x)",
        "xp.sin(x)",
        "xp.cos(x)",
        "xp.log(abs(x))",
        "xp.erf(x)",
        "xp.atan(x)",
        "xp.sqrt(x)",
    ]
    return rng.choice(sources), (x,), False


def cast(program, rng):
    x, dtype = program.pick("biuf", exact=True), np.dtype(rng.choice(program.dtypes))
    # NumPy leaves a float outside the integer's range undefined.
    operand = "xp.where(abs(x) < 100, abs(x), 0)" if x.kind == "f" and dtype.kind in "iu" else "x"
    return f"xp.astype({operand}, xp.{dtype.name})", (x,), True


def reduction(program, rng):
    name = rng.choice(["sum", "sum", "sum", "max", "min", "mean", "prod", "any", "all", "argmax", "argmin"])
    x = program.pick(
        "biufc" if name in ("sum", "mean", "prod") else "biuf", name not in ("sum", "max", "min", "mean"), 1
    )
    axis = rng.choice([None, -1, rng.randrange(x.rank), some_axes(rng, x)])
    operand = "x / (abs(x) + 1) / 8 + 1" if name == "prod" and x.kind in "fc" else "x"
    if name == "prod" and x.kind in "fc" and x.data.size > 1000:
        raise LookupError
    return f"xp.{name}({operand}, axis={axis}, keepdims={rng.random() < 0.5})", (x,), name in ("max", "min")


def normalization(program, rng):
    x = program.pick("f", exact=True, rank=1)
    along = f"axis={rng.choice([-1, -1, 0])}, keepdims=True"
    sources = [f"(e := xp.exp(x - xp.max(x, {along}))) / xp.sum(e, {along})", f"x - xp.mean(x, {along})"]
    return rng.choice(sources), (x,), False


def view(program, rng):
    x = program.pick(rank=1)
    order = tuple(rng.sample(range(x.rank), x.rank))
    sources = [
        f"xp.permute_dims(x, {order})",
        f"xp.flip(x, axis={some_axes(rng, x)})",
        "xp.reshape(x, (-1,))",
        "xp.reshape(x, x.shape[::-1])",
        "xp.reshape(x, (-1, x.shape[0]))",
        "xp.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))",
        "xp.broadcast_to(x[..., None], (*x.shape, 2))",
        "x[..., None] * xp.arange(3)" if x.kind in "iu" else "x[None]",
    ]
    return rng.choice(sources), (x,), True


def slicing(program, rng):
    x = program.pick(rank=1)

    def item(axis):
        start, stop = (
            rng.choice(["", "", 1, 2, -1, -3, 9, f"x.shape[{axis}] // 2", f"x.shape[{axis}] - 3"])
            for _ in "ab"
        )
        return rng.choice(
            [":", rng.choice(["0", "-1", "2"]), *[f"{start}:{stop}:{rng.choice([1, 1, 2, -1, -3])}"] * 3]
        )

    return f"x[{', '.join(map(item, range(rng.randint(1, x.rank))))}]", (x,), True


def stencil(program, rng):
    return (
        rng.choice(["x[1:] - x[:-1]", "x[..., 2:] + x[..., :-2] - x[..., 1:-1]", "x + x[::-1]"]),
        (program.pick("iufc", rank=1),),
        True,
    )


def gather(program, rng):
    x, y = program.pick(rank=1), program.pick("iu")
    index = rng.choice(
        ["xp.astype(y, xp.int64) % 3 - 1", "xp.astype(y, xp.int64) % x.shape[0]", "xp.asarray([2, 0, -1])"]
    )
    return (
        rng.choice([f"x[{index}]", f"x[..., {index}]", f"x[{index}, ..., {index}]", f"x[0, ..., {index}]"]),
        (x, y),
        True,
    )


def joining(program, rng):
    x, y = program.pick(rank=1), program.pick(rank=1)
    axis = rng.randrange(x.rank)
    return (
        rng.choice(
            [
                f"xp.concat([x, y, x], axis={axis})",
                f"xp.stack([x, y], axis={axis})",
                "xp.concat([x[1:], x[:1]])",
            ]
        ),
        (x, y),
        True,
    )


def product(program, rng):
    x, y = program.pick(exact=True, rank=1), program.pick(exact=True, rank=1)
    return (
        rng.choice(["x @ y", "x @ y.mT", "x.mT @ y", "x @ x.mT + 1", "x[..., ::2] @ y[..., ::2].mT"]),
        (x, y),
        False,
    )


RECIPES = [
    *[arithmetic, gentle, reduction, view, slicing] * 2,
    *[discrete, bitwise, math_function, cast, normalization, stencil, gather, joining, product, product],
]
