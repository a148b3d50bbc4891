"""Arrays that change devices inside compiled functions and transforms, against NumPy."""

import inspect
import os
import pickle
import random

import numpy as np
import pytest

import ferrule as fr

X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)
W = np.arange(4, dtype=np.float32)


def check(got, device, want):
    assert got.device == device
    np.testing.assert_allclose(np.asarray(got.to_device("cpu")), want, rtol=1e-5, atol=1e-6)


def lazily(fn):
    def run(*args):
        with fr.lazy():
            return fn(*args)

    return run


@pytest.mark.parametrize("mode", [lambda fn: fn, fr.jit, lazily], ids=["eager", "jit", "lazy"])
def test_there_and_back(device, mode):
    def f(x):
        there = (x + 1).to_device(device) * 2 / fr.sum(x)
        back = fr.sum(there, axis=0).to_device("cpu") - x[0]
        made = [fr.zeros_like(there), fr.ones(2, fr.float32, device=device), fr.ones_like(back), fr.ones(2)]
        assert [a.device for a in (x, there, back, *made)] == [
            "cpu",
            device,
            "cpu",
            device,
            device,
            "cpu",
            "cpu",
        ]
        return there, back, x, *made

    there, back, same, *made = mode(f)(fr.asarray(X))
    check(there, device, want := (X + 1) * 2 / X.sum())
    check(back, "cpu", want.sum(0) - X[0])
    check(same, "cpu", X)
    for got, where, value in zip(made, (device, device, "cpu", "cpu"), (0, 1, 1, 1), strict=True):
        check(got, where, value)


def test_one_compilation_serves_all_sizes_and_sizes_from_data_cross(device):
    @fr.jit(shapes={"x": "n", "y": "m"})
    def f(x, y, k):
        there = (x + y).to_device(device)
        kept = there[there > k].to_device("cpu")
        return kept + fr.arange(kept.shape[0]), fr.sum(kept).to_device(device) * there

    for n in (5, 0, 9):
        x = np.arange(n, dtype=np.float32)
        first, second = f(x, x, 3)
        check(first, "cpu", 2 * x[2:] + np.arange(len(x[2:])))
        check(second, device, 4 * x[2:].sum() * x)
    assert f.stats.compilations == 1
    told = f.explain(x, x, 3)
    assert f"transfer f32[n] to {device}" in told.replace("[m]", "[n]")
    assert f">on {device}:<" in told.svg() and ">results<" in told.svg()
    with pytest.raises(fr.errors.ConstraintError):
        f(x, x[:2], 3)


def test_a_function_with_no_gpu_argument_makes_arrays_there(device):
    f = fr.jit(lambda n: fr.arange(n, device=device) * 2 + fr.arange(n))
    for n in (3, 5):
        check(f(n), device, 3 * np.arange(n))
    check(fr.jit(lambda: fr.full(2, 7, device=device))(), device, [7, 7])


def test_a_program_is_for_where_its_arguments_are(device):
    f = fr.jit(lambda x, w: (x * w.to_device(x.device), w + 1))
    for first, second in ((device, "cpu"), ("cpu", device), (device, device), (device, "cpu")):
        product, more = f(fr.asarray(X, device=first), fr.asarray(W, device=second))
        check(product, first, X * W)
        check(more, second, W + 1)
    assert f.stats.programs == 3


@pytest.mark.parametrize("mode", [lambda fn: fn, fr.jit], ids=["eager", "jit"])
def test_derivatives_go_back_the_way_that_values_came(device, mode):
    def loss(x, w, unused):
        return fr.sum((x * (w * w).to_device(device)).to_device("cpu") ** 2)

    x, w = fr.asarray(X, device=device), fr.asarray(W)
    value, (dx, dw, zero) = mode(fr.value_and_grad(loss, (0, 1, 2)))(x, w, x)
    check(value, "cpu", ((X * W**2) ** 2).sum())
    check(dx, device, 2 * X * W**4)
    check(dw, "cpu", 4 * (X**2).sum(0) * W**3)
    check(zero, device, 0 * X)
    _, change = mode(lambda x: fr.jvp(lambda x: (x * x).to_device("cpu"), (x,), (x,)))(x)
    check(change, "cpu", 2 * X * X)
    check(
        mode(fr.vmap(lambda row: fr.sum(row * row).to_device("cpu") + w))(x),
        "cpu",
        (X * X).sum(1)[:, None] + W,
    )


def test_the_tape_crosses_devices(device):
    w = fr.Tape().watch(fr.asarray(W))
    there = (w * w).to_device(device)
    assert there.device == device
    fr.sum(there * fr.asarray(X, device=device)).backward()
    check(w.grad, "cpu", 2 * W * X.sum(0))


@pytest.mark.parametrize("mode", [fr.jit, fr.grad, fr.vmap, lazily], ids=["jit", "grad", "vmap", "lazy"])
def test_a_cpu_array_is_never_uploaded_quietly(device, mode):
    w = fr.asarray(W)
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(fr.errors.MixedDevicesError) as caught:
        mode(lambda x: fr.sum(x * (w + 1)))(fr.asarray(X, device=device))
    assert (caught.value.site.line, set(caught.value.devices)) == (line, {"cpu", device})


def test_nor_is_a_numpy_array(device):
    x = fr.asarray(X, device=device)
    for f in (lambda x: fr.sum(x * W), fr.grad(lambda x: fr.sum(x * W)), fr.jit(lambda x: x * W)):
        with pytest.raises(fr.errors.MixedDevicesError):
            f(x)


def test_a_loop_stays_on_one_device(device):
    def f(x):
        return fr.fori_loop(
            0, 3, lambda _, y: y + fr.ones(4, fr.float32, device=y.device), x.to_device(device)
        )

    check(fr.jit(f)(X), device, X + 3)
    with pytest.raises(fr.errors.UnsupportedError):
        fr.jit(lambda x: fr.fori_loop(0, 3, lambda _, y: y.to_device(device).to_device("cpu"), x))(X)


def test_saved_and_explicit_programs_keep_their_transfers(device, tmp_path):
    w = fr.asarray(W, device=device)
    fr.jit(lambda x: (x.to_device(device) * w).to_device("cpu") + x).compile(X).save(tmp_path / "f")
    check(fr.load_program(tmp_path / "f")(X), "cpu", X * W + X)
    p = fr.placeholder("p", "n 4", fr.float32)
    check(fr.compile((p + 1).to_device(device) * 2)(X), device, 2 * X + 2)


def test_events_order_transfers(device):
    x = fr.asarray(X, device=device) * 2
    event = fr.Event(device)
    check(x.to_device("cpu", after=event), "cpu", 2 * X)
    event.wait()
    assert event.has_passed() and fr.Event("cpu").has_passed()
    with pytest.raises(fr.errors.ForeignEventError) as caught:
        fr.asarray(X).to_device("cpu", after=event)
    error = caught.value
    assert error.kind is fr.ErrorKind.RUNTIME_STATE
    assert error.actual.startswith(device) and [name[:3] for name in error.expected] == ["cpu"]
    with pytest.raises(fr.errors.ForeignEventError):
        pickle.loads(pickle.dumps(event)).wait()


STEPS = [
    lambda xp, a, b: a + b,
    lambda xp, a, b: a * xp.sum(b) / 50,
    lambda xp, a, b: a - xp.sum(b[b > 1] + 1),
    lambda xp, a, b: a[xp.arange(a.shape[0])[::-1]] + xp.ones_like(b),
    lambda xp, a, b: xp.zeros_like(a) + b[b > 0].shape[0],
    lambda xp, a, b: xp.sort(a) + xp.arange(b.shape[0]),
    lambda xp, a, b: b,
]


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("FERRULE_TEST_SEEDS", "0:3").split(":"))))
def test_random_routes_agree_with_numpy(device, seed):
    def program(xp, move, *values):
        rng, values, homes = random.Random(seed), list(values), ["cpu", device]
        for _ in range(6):
            homes.append(rng.choice(["cpu", device]))
            values.append(rng.choice(STEPS)(xp, *(move(rng.choice(values), homes[-1]) for _ in "ab")))
        return values[-3:], homes[-3:]

    f = fr.jit(lambda x, y: program(fr, fr.Array.to_device, x, y)[0], shapes={"x": "n", "y": "n"})
    for x in (X.ravel(), W[:0]):
        wanted, homes = program(np, lambda x, _: x, x, 3 - x)
        for got, home, want in zip(f(x, fr.asarray(3 - x, device=device)), homes, wanted, strict=True):
            check(got, home, want)


def test_an_argument_changed_in_place_and_a_bad_index_across_a_cut(device):
    @fr.jit
    def f(total, rows):
        total += fr.asarray(X, device=device)[rows.to_device(device), 0].to_device("cpu")

    total = fr.zeros(2, fr.float32)
    f(total, np.array([2, 0]))
    with pytest.raises(IndexError):
        f(total, np.array([3, 0]))
    check(total, "cpu", X[[2, 0], 0])
