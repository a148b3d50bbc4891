"""Attention runs in blocks, and gives what the plain formula does."""

from dataclasses import replace

import numpy as np
import pytest
from interpreted import plan_of

import ferrule as fr
from ferrule.engines.cuda.ptx import MACHINE
from ferrule.engines.interpreter import run_plan
from ferrule.schedule import gpu
from ferrule.transforms.binding import bind


def softmax(xp, x, axis=-1):
    e = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return e / xp.sum(e, axis=axis, keepdims=True)


def plain(xp, q, k, v, bias):
    return softmax(xp, q @ k.mT) @ v


def masked(xp, q, k, v, bias):
    """Early blocks are masked whole for late rows, and the last row has nothing to attend to."""
    rows, columns = xp.arange(q.shape[-2])[:, None], xp.arange(k.shape[-2])
    seen = (columns >= 3 * rows) & (rows < q.shape[-2] - 1)
    return softmax(xp, xp.where(seen, xp.tanh(q @ k.mT / 4) * 30 + bias, -np.inf)) @ v


def shared_heads(xp, q, k, v, bias):
    return softmax(xp, q[::-1] @ k[:1].mT * 0.3) @ xp.flip(v, axis=-1)


SHAPES = {"q": "2 m 8", "k": "2 n 8", "v": "2 n 12", "bias": "n"}


def arguments(m, n, dtype="f4", depth=8, width=12):
    rng = np.random.default_rng(m)
    return [rng.standard_normal(s).astype(dtype) for s in ((2, m, depth), (2, n, depth), (2, n, width), (n,))]


def compiled(fn, shapes=None):
    return fr.jit(lambda q, k, v, bias: fn(fr, q, k, v, bias), shapes=shapes)


def check(got, fn, args):
    with np.errstate(invalid="ignore"):
        want = fn(np, *(x.astype(float) for x in args))
    np.testing.assert_allclose(np.asarray(got), want, 0, 200 * np.finfo(args[0].dtype).eps)


def names(plan):
    return [verified.kernel.name for verified in plan.kernels]


@pytest.mark.parametrize("fn", [plain, masked, shared_heads])
def test_on_the_cpu(fn):
    general = compiled(fn, SHAPES)
    for sizes in ((1, 1), (0, 5), (17, 7), (70, 301)):
        check(general(*(args := arguments(*sizes))), fn, args)
    args = arguments(33, 150, "f8", depth=5, width=7)
    check((fixed := compiled(fn))(*args), fn, args)
    assert "attention" in names(plan_of(fixed.compile(*args))) and general.stats.compilations == 1


def test_the_layer_gives_zeros_where_a_query_sees_nothing():
    def layer(q, k, v, bias):
        return fr.nn.scaled_dot_product_attention(q, k, v, bias > 0, is_causal=True)

    compiled = fr.jit(layer, shapes=SHAPES)
    for sizes in ((40, 30), (3, 0)):
        args = arguments(*sizes)
        args[3][:5] = -1
        got = np.asarray(compiled(*args))
        np.testing.assert_allclose(got, layer(*args), 0, 1e-5)
        assert not got[:, :3].any()
    assert "attention" in names(plan_of(compiled.compile(*args)))


def test_a_sum_over_no_keys_is_zero():
    compiled = fr.jit(lambda q, k, v, bias: fr.nn.softmax(q @ k.mT) @ v, shapes=SHAPES)
    np.testing.assert_array_equal(compiled(*arguments(3, 0)), np.zeros((2, 3, 12)))


def test_values_that_are_not_finite():
    q, _, v, _ = args = arguments(20, 13)
    q[0, 3], v[1, -1, 2] = np.nan, np.inf
    check(compiled(plain)(*args), plain, args)


@pytest.mark.parametrize(
    "fn",
    [
        lambda xp, q, k, v, bias: softmax(xp, q @ k.mT, axis=-2) @ v,
        lambda xp, q, k, v, bias: (p := softmax(xp, q @ k.mT)) @ v + p[..., :12],
        lambda xp, q, k, v, bias: softmax(xp, q @ k.mT + k @ q.mT) @ v,
        lambda xp, q, k, v, bias: softmax(xp, (s := q @ k.mT) + s.mT) @ v,
    ],
)
def test_what_only_looks_like_it(fn):
    args = arguments(20, 20)
    check((function := compiled(fn))(*args), fn, args)
    assert "attention" not in names(plan_of(function.compile(*args)))


@pytest.mark.parametrize(("fn", "shapes", "saturation"), [(masked, SHAPES, 1 << 17), (shared_heads, None, 4)])
def test_the_gpu_kernel_in_the_interpreter(fn, shapes, saturation):
    args = arguments(35, 70)
    program = compiled(fn, shapes).compile(*args)
    plan = gpu.plan(program._graph, replace(MACHINE, saturation=saturation, shared_bytes=100 << 10))
    [got] = run_plan(plan, [*args, *program._fixed], bind(program._arguments, args), watch=not shapes)
    check(got, fn, args)
    assert "attention" in names(plan)
