"""Narrow dtypes compute in float32 or int32, and round or wrap after each operation."""

import ml_dtypes
import numpy as np
import pytest
from narrow import (
    FLOATS,
    INTEGERS,
    SIGNED_FLOATS,
    assert_gives,
    assert_same,
    both_ways,
    converted,
    every,
    wide,
)
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr


def pairs(dtype):
    """Every pair of codes, or for bfloat16 every code with some other."""
    x = every(dtype)
    if dtype.bits > 8:
        return x, np.random.default_rng(0).permutation(x)
    return np.repeat(x, len(x)), np.tile(x, len(x))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_arithmetic_is_that_of_ml_dtypes(dtype):
    def arithmetic(xp, a, b):
        basic = a + b, a - b, a * b, a / b, (a + b) * a - b, xp.sqrt(a), -a, xp.floor(a), xp.nextafter(a, b)
        return *basic, a < b, a == b, xp.where(a <= b, a, b), xp.isnan(a), xp.isinf(a), xp.isfinite(a)

    a, b = pairs(dtype)
    with np.errstate(all="ignore"):
        wanted = arithmetic(np, a, b)
    # Without a NaN of its own, a format has a zero whose sign comes from the processor's NaN.
    assert_gives(lambda a, b: arithmetic(fr, a, b), (a, b), wanted, zeros=dtype._format.has_nan)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic_wraps(dtype):
    def arithmetic(xp, a, b):
        return a + b, a - b, a * b, a // b, a % b, -a, ~a, a ^ b, a >> (b & 1), a << (b & 1), xp.maximum(a, b)

    a, b = pairs(dtype)
    with np.errstate(all="ignore"):
        wanted = arithmetic(np, a.astype(np.int64), b.astype(np.int64))
    assert_gives(lambda a, b: arithmetic(fr, a, b), (a, b), [converted(want, dtype) for want in wanted])


@pytest.mark.parametrize("dtype", [fr.bfloat16, fr.float8_e4m3fn, fr.float4_e2m1fn], ids=str)
def test_sums_are_rounded_once(dtype):
    """Each sum goes far beyond the point where a term is lost, and comes back."""
    x = converted(np.repeat([1.5, -1.5, 1], [3000, 3000, 3]), dtype)
    ones = converted(np.ones((len(x), 2)), dtype)

    def totals(x, ones):
        products = fr.stack([x, x]) @ ones, fr.vecdot(x, ones[:, 0]), fr.einsum("i,ij->j", x, ones)
        return x.sum(), x.cumsum()[-1], *products

    for results in both_ways(totals, x, ones):
        for got in results:
            assert got.dtype is dtype
            assert_array_equal(wide(got), 3)


@pytest.mark.parametrize("dtype", [fr.int4, fr.uint1], ids=str)
def test_products_of_integers_are_int32(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.choice(every(dtype), (9, 301)), rng.choice(every(dtype), (301, 11))
    want = a.astype(np.int32) @ b.astype(np.int32)

    def products(a, b):
        return a @ b, fr.einsum("ik,kj", a, b), fr.vecdot(a[:, None], b.T), a.sum()

    for *results, total in both_ways(products, a, b):
        assert total.item() == wide(a).sum()
        for got in results:
            assert_same(got, want)


@pytest.mark.parametrize("dtype", [fr.float8_e4m3fn, fr.float4_e2m1fn, fr.float8_e8m0fnu], ids=str)
def test_a_number_beyond_a_format_with_no_infinity_keeps_its_value(dtype):
    def uses(xp, x, far):
        return x < far, x > -xp.inf, x > 0, x / far, xp.clip(x, -far, far), xp.nan_to_num(x), xp.sign(x)

    x = every(dtype)
    x = x[np.isfinite(wide(x))]
    wanted = uses(np, wide(x), 1024.0)
    for results in (uses(fr, fr.asarray(x), 1024.0), fr.jit(lambda x, far: uses(fr, x, far))(x, 1024.0)):
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, converted(want, got.dtype), zeros=False)


def test_a_step_towards_infinity_stops_at_the_greatest_value():
    assert fr.nextafter(fr.asarray([0, 1, 448], fr.float8_e4m3fn), fr.inf).tolist() == [2**-9, 1.125, 448]


def test_a_scalar_of_ml_dtypes_is_an_input():
    double = fr.jit(lambda x: x * 2)
    assert [double(ml_dtypes.bfloat16(n)).item() for n in (1, 3)] == [2, 6]
    assert double.stats.compilations == 1


def test_layers_that_mask_with_infinity_work_without_one():
    x = fr.asarray(np.random.default_rng(0).normal(size=(1, 4, 4))).astype(fr.float8_e4m3fn)
    layers = [
        lambda x: fr.nn.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda x: fr.nn.max_pool1d(x, 3, padding=1),
        lambda x: fr.linalg.vector_norm(x * 32),
    ]
    for layer in layers:
        assert_same(layer(x), converted(layer(x.astype(fr.float32)), x.dtype))


@pytest.mark.parametrize("dtype", [fr.bfloat16, fr.float6_e3m2fn, fr.int4], ids=str)
def test_elements_move_as_they_do_in_numpy(dtype):
    def moves(xp, x, at):
        y = x.copy()
        y[1:, ::2], y[at, 1] = x[:-1, ::2], x[0, :3]
        chosen = x[at], x.T[::-1], x[x > 1], x[0][at.astype(fr.int4) if xp is fr else at]
        return y, *chosen, xp.concatenate([x, y], axis=1), xp.tile(x[1], 3), x.max(0), x.argmin(1)

    x, at = converted(np.random.default_rng(0).integers(-7, 8, (5, 7)), dtype), np.array([4, 0, 2])
    wanted = (*moves(np, wide(x), at), np.sort(wide(x)))
    wanted = [converted(want, dtype) if want.dtype.kind == "f" else want for want in wanted]
    assert_gives(lambda x, at: (*moves(fr, x, at), fr.sort(x)), (x, at), wanted)


@pytest.mark.parametrize("dtype", [fr.bfloat16, fr.float8_e4m3fn, fr.float4_e2m1fn], ids=str)
def test_a_derivative_is_rounded_once(dtype):
    x = converted([0.5, 1, 1.5, 3], dtype)
    slopes = {fr.tanh: 1 - np.tanh(wide(x)) ** 2, fr.atan: 1 / (1 + wide(x) ** 2), fr.log: 1 / wide(x)}
    for results in both_ways(lambda x: [fr.grad(lambda x, f=f: f(x).sum())(x) for f in slopes], x):
        for got, want in zip(results, slopes.values(), strict=True):
            assert_same(got, converted(want, dtype))


def test_derivatives_go_through_loops_indexing_and_products():
    def loss(w):
        y = fr.fori_loop(0, 2, lambda i, y: fr.tanh(y * w), w)
        return fr.sum(y[fr.asarray([0, 0, 2])]) + fr.sum(w[w > 1]) + w @ w + w.max()

    w = np.array([0.5, 1.5, -0.75])
    want = [(loss(fr.asarray(w + h)) - loss(fr.asarray(w - h))).item() / 2e-6 for h in np.eye(3) * 1e-6]
    for got in both_ways(fr.grad(loss), converted(w, fr.bfloat16)):
        assert got.dtype is fr.bfloat16
        assert_allclose(wide(got), want, rtol=2**-6)


def test_a_scale_carries_no_derivative():
    def rescaled(x):
        return fr.sum(x / fr.abs(x).max().astype(fr.float8_e8m0fnu))

    for got in both_ways(fr.grad(rescaled), np.array([1, -4], np.float32)):
        assert got.tolist() == [0.25, 0.25]
    with pytest.raises(fr.errors.DTypeError):
        fr.grad(lambda s: fr.sum(s * 2))(fr.ones(2, fr.float8_e8m0fnu))


@pytest.mark.parametrize("dtype", [*FLOATS[:4], fr.int4, fr.float32, fr.uint8], ids=str)
def test_saturation_clamps_to_the_finite_range(dtype):
    info = (ml_dtypes.finfo if dtype.kind == "f" else ml_dtypes.iinfo)(dtype.numpy)
    x = np.array([-np.inf, -1e300, -7e4, -500, -1, 0, 1, 5, 500, 7e4, 1e300, np.inf, np.nan])
    with np.errstate(over="ignore"):
        inputs = [x, x.astype(np.float16), np.array([-(2**62), -300, -1, 0, 1, 9, 300, 2**62])]
    for results in both_ways(lambda *xs: [fr.astype(x, dtype, saturate=True) for x in xs], *inputs):
        for got, given in zip(results, inputs, strict=True):
            want = np.clip(wide(given), float(info.min), float(info.max))
            assert_same(
                got, converted(want if dtype.kind == "f" else np.nan_to_num(want), dtype), zeros=False
            )


def test_saturation_clamps_each_part_of_a_complex_number():
    top = float(np.finfo(np.float32).max)
    assert fr.astype(fr.asarray([1e300 - 2j]), fr.complex64, saturate=True).item() == complex(top, -2)


def test_arrays_are_made_directly():
    key = fr.random.key(0)
    for dtype in [*SIGNED_FLOATS, fr.int4]:
        assert fr.arange(-2, 3, dtype=dtype).tolist() == [-2, -1, 0, 1, 2]
        assert fr.asarray([[1, -2]], dtype).tolist() == [[1, -2]]
        assert fr.eye(2, dtype=dtype).tolist() == [[1, 0], [0, 1]]
    for dtype in SIGNED_FLOATS:
        sample = wide(fr.random.uniform(key, 200, dtype))
        assert sample.min() >= 0
        assert 0.5 <= sample.max() < 1
    assert set(fr.random.randint(key, 200, -8, 7, fr.int4).tolist()) == set(range(-8, 7))
    for numbers in (8, [1, 8], [[-9]]):
        with pytest.raises(fr.errors.NumberOverflowError):
            fr.asarray(numbers, fr.int4)
