"""Eager functions give NumPy's dtypes, values and indexing."""

import itertools
import random

import numpy as np
import pytest
import standard
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr

DTYPES = [
    np.dtype(code) for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]
]
ORDERED = [dtype for dtype in DTYPES if dtype.kind != "c"]
ARITHMETIC = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sample(dtype):
    if dtype.kind in "iu":
        return np.array([0, 1, 2, 7, np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
    return np.array([0, -0.0, 1.5, -2.5, np.inf, np.nan] if dtype.kind == "f" else [0, 1, 0, -2, 3, 1], dtype)


def agree(name, *args, **kwargs):
    try:
        want = np.asarray(getattr(standard, name)(*args, **kwargs))
    except (TypeError, ValueError, OverflowError) as error:
        with pytest.raises(fr.Error) as caught:
            getattr(fr, name)(*args, **kwargs)
        assert isinstance(caught.value, next(c for c in type(error).__mro__ if c.__module__ == "builtins"))
    else:
        compare = assert_allclose if want.dtype.kind in "fc" else assert_array_equal
        close = {"rtol": 1e-6} if want.dtype.kind in "fc" else {}
        compare(
            np.asarray(getattr(fr, name)(*args, **kwargs)), want, strict=True, err_msg=repr(args), **close
        )


@pytest.mark.parametrize(
    "name", [*ARITHMETIC, "maximum", "less", "equal", "bitwise_and", "bitwise_left_shift"]
)
def test_promotion(name):
    dtypes = ORDERED if name in ("maximum", "less") else DTYPES
    for a, b in itertools.product(dtypes, repeat=2):
        agree(name, sample(a)[:, None], sample(b))
    for dtype, number in itertools.product(dtypes, [True, 2, -1, 300, 0.5]):
        agree(name, sample(dtype), number)
        agree(name, number, sample(dtype))


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "argmax", "argmin"]
)
def test_reductions(name):
    axes = [None, 0, -1, 2, *[(0, 1), ()] * (not name.startswith("arg"))]
    for dtype, axis, rows in itertools.product(ORDERED, axes, [0, 2]):
        agree(name, sample(dtype).reshape(2, 3)[:rows], axis=axis, keepdims=axis == 0)


def test_integers_of_any_size_compare_exactly():
    x = fr.asarray([-1, 1 << 62])
    assert (x < 1 << 2000).tolist() == (x > -(1 << 2000)).tolist() == [True, True]
    assert bool(fr.less(1 << 70, 1 << 71)) and not bool(fr.equal(1 << 70, 1 << 71))


@pytest.mark.parametrize("data", ["12", None, [1, None], [np.complex64(1j)], 1j, np.ma.ones(2)], ids=repr)
def test_a_dtype_does_not_make_numbers_of_other_things(data):
    with pytest.raises(fr.errors.ValidationError):
        fr.asarray(data, dtype=fr.float32)


def test_python_integers_convert_exactly():
    assert fr.asarray([(1 << 64) - 1, 1], dtype=fr.uint64).tolist() == [(1 << 64) - 1, 1]
    assert fr.asarray([1 << 70, 0.5], dtype=fr.float64).tolist() == [2.0**70, 0.5]


def test_indexing():
    rng, x = random.Random(0), np.arange(120).reshape(2, 3, 4, 5)

    def item():
        bounds = (rng.choice([None, rng.randint(-6, 6)]) for _ in range(2))
        arrays = [np.array(rng.randint(-2, 1)), [0, -1], np.array([[1], [0]], "u1")]
        return rng.choice(
            [rng.randint(-4, 4), slice(*bounds, rng.choice([None, -1, 2, -3])), None, ..., *arrays]
        )

    for number in range(1000):
        key = tuple(item() for _ in range(rng.randint(0, 5)))
        select = (
            fr.jit(lambda x, key=key: x[key], shapes={"x": "a b c d"})
            if number < 40
            else lambda x, key=key: x[key]
        )
        try:
            want = x[key]
        except IndexError:
            with pytest.raises(fr.errors.IndexingError):
                select(fr.asarray(x))
        else:
            assert_array_equal(select(fr.asarray(x)), want, strict=True, err_msg=repr(key))
