"""Values against numpy.fft, and derivatives against finite differences."""

import numpy as np
import pytest

import ferrule as fr

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = ["fftn", "ifftn", "rfftn", "irfftn"]
TAKES_REAL = {"rfft", "ihfft", "rfftn"}
NORMS = ["backward", "ortho", "forward"]


def draw(rng, shape, is_complex):
    real, imag = rng.standard_normal((2, *shape))
    return real + 1j * imag if is_complex else real


def random_call(rng, name):
    """Lengths are even and odd, and cut or pad."""
    shape = rng.integers(2, 7, rng.integers(1, 4))
    keywords = {"norm": str(rng.choice(NORMS))}
    axes = [int(axis) for axis in rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]]
    lengths = [int(n) for n in rng.integers(1, 9, len(axes))] if rng.random() < 0.6 else None
    if name in ONE_AXIS:
        keywords |= {"n": lengths and lengths[0], "axis": axes[0]}
    else:
        keywords |= {"s": lengths, "axes": axes}
    return draw(rng, shape, name not in TAKES_REAL), keywords


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", ONE_AXIS + SEVERAL_AXES)
def test_values(name):
    rng = np.random.default_rng(0)
    for _ in range(30):
        x, keywords = random_call(rng, name)
        assert_close(getattr(fr.fft, name)(x, **keywords), getattr(np.fft, name)(x, **keywords))


@pytest.mark.parametrize("name", ONE_AXIS + SEVERAL_AXES)
def test_derivatives(name):
    rng = np.random.default_rng(1)
    for _ in range(8):
        x, keywords = random_call(rng, name)
        step = draw(rng, x.shape, np.iscomplexobj(x))
        ahead, behind = (getattr(np.fft, name)(x + h * step, **keywords) for h in (1e-3, -1e-3))
        slope = (ahead - behind) / 2e-3
        cotangent = draw(rng, slope.shape, np.iscomplexobj(slope))

        def transform(x, keywords=keywords):
            return getattr(fr.fft, name)(x, **keywords)

        assert_close(fr.jvp(transform, (x,), (step,))[1], slope, 1e-9)
        [pulled] = fr.vjp(transform, x)[1](cotangent)
        assert np.vdot(pulled, step).real == pytest.approx(np.vdot(cotangent, slope).real, abs=1e-8)


@pytest.mark.parametrize("name", ONE_AXIS)
def test_one_compilation_serves_every_length(name):
    rng = np.random.default_rng(2)
    f = fr.jit(lambda x, n: (getattr(fr.fft, name)(x), getattr(fr.fft, name)(x, n)), shapes={"x": "b m"})
    for batch, size, n in [(2, 6, 6), (1, 7, 3), (3, 2, 9), (0, 5, 4), (2, 4, 1)]:
        x = draw(rng, (batch, size), name not in TAKES_REAL)
        for actual, length in zip(f(x, n), (None, n), strict=True):
            assert_close(actual, getattr(np.fft, name)(x, length))
    assert f.stats.compilations == 1


def test_a_compiled_gradient_serves_even_and_odd_lengths():
    def loss(xp, x):
        spectrum = xp.fft.rfftn(x, axes=(1, 0))
        return xp.sum(xp.sin(xp.fft.irfftn(spectrum * spectrum, s=x.shape[::-1], axes=(1, 0))))

    gradient = fr.jit(fr.grad(lambda x: loss(fr, x)), shapes={"x": "n m"})
    rng = np.random.default_rng(3)
    for shape in [(4, 3), (5, 2), (1, 1), (2, 4)]:
        x, step = rng.standard_normal((2, *shape))
        slope = (loss(np, x + 1e-6 * step) - loss(np, x - 1e-6 * step)) / 2e-6
        assert np.vdot(gradient(x), step) == pytest.approx(slope, rel=1e-6)
    assert gradient.stats.compilations == 1


def test_vmap_keeps_the_axes_of_one_example():
    x = np.random.default_rng(4).standard_normal((3, 4, 5))
    assert_close(fr.vmap(fr.fft.rfftn, in_axes=1)(x), np.stack([np.fft.rfftn(x[:, i]) for i in range(4)]))


def test_default_axes_and_whole_lengths():
    x = draw(np.random.default_rng(5), (2, 3, 4), True)
    assert_close(fr.fft.fftn(x), np.fft.fftn(x))
    assert_close(fr.fft.fftn(x, s=(5, -1)), np.fft.fftn(x, s=(5, 4), axes=(1, 2)))
    assert_close(fr.fft.fftn(x, axes=()), x)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?"])
def test_dtypes(dtype):
    x = np.ones(4, dtype)
    for name in ("fft", "rfft", "irfft"):
        assert_close(getattr(fr.fft, name)(x), getattr(np.fft, name)(x), 1e-6)


def test_frequencies_and_shifts():
    def all_of(xp, x):
        n = x.shape[0]
        return xp.fft.fftfreq(n, d=0.1), xp.fft.rfftfreq(n), xp.fft.fftshift(x), xp.fft.ifftshift(x, axes=0)

    compiled = fr.jit(lambda x: all_of(fr, x), shapes={"x": "n m"})
    for shape in [(1, 1), (4, 3), (5, 2), (2, 0)]:
        x = np.random.default_rng(6).standard_normal(shape)
        for results in (all_of(fr, x), compiled(x)):
            for actual, expected in zip(results, all_of(np, x), strict=True):
                assert_close(actual, expected)
    assert compiled.stats.compilations == 1
    assert fr.fft.fftfreq(3, dtype=fr.float32).dtype == fr.float32


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: fr.fft.fft(np.ones(0)), fr.errors.ConstraintError),
        (lambda: fr.fft.fft(np.ones(3), n=-2), fr.errors.ConstraintError),
        (lambda: fr.fft.irfft(np.ones(1)), fr.errors.ConstraintError),
        (lambda: fr.fft.fftfreq(0), fr.errors.ConstraintError),
        (lambda: fr.jit(fr.fft.rfft, shapes={"x": "n"})(np.ones(0)), fr.errors.ConstraintError),
        (lambda: fr.fft.rfft(np.ones(3, complex)), fr.errors.DTypeError),
        (lambda: fr.fft.fftfreq(3, dtype=fr.int32), fr.errors.DTypeError),
        (lambda: fr.fft.fft(np.ones(3), axis=1), fr.errors.AxisError),
        (lambda: fr.fft.fft(np.ones(3), norm="unit"), fr.errors.ArgumentError),
        (lambda: fr.fft.fftn(np.ones((3, 3)), s=(2,), axes=(0, 1)), fr.errors.ArgumentError),
        (lambda: fr.fft.rfftn(np.ones(3), axes=()), fr.errors.ArgumentError),
    ],
)
def test_refusals(call, error):
    with pytest.raises(error) as caught:
        call()
    assert caught.value.fix
