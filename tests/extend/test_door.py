import ctypes
import pickle

import numpy as np
import pytest
from interpreted import interpreted

import ferrule as fr
from ferrule import errors, extend
from ferrule.graph.extension import DEFINITIONS, NATIVE_FUNCTION

family = extend.Family("tests.door", version=1)
rng = np.random.default_rng(0)
modes = pytest.mark.parametrize("mode", [lambda f: f, fr.jit], ids=["eager", "jit"])


@family.operation
def weighted(require, x, w, *, scale=1.0):
    require(x.shape[-1], "==", w.shape[-1], "there must be one weight for each column")
    return extend.ArrayType(x.shape[:-1], x.dtype)


weighted.callback(lambda x, w, *, scale=1.0: scale * (x * w).sum(-1))
weighted.jvp(lambda xs, y, ts, **kw: weighted(ts[0], xs[1], **kw) + weighted(xs[0], ts[1], **kw))


@weighted.transpose
def _(cotangent, x, w, *, scale=1.0):
    spread = scale * cotangent[..., None]
    if isinstance(x, extend.ArrayType):
        return spread * w, None
    return None, fr.sum(spread * x, axis=tuple(range(x.ndim - 1)))


def plain(x, w, scale=1.0):
    return scale * fr.sum(x * w, axis=-1)


def define(name, callback, infer=lambda require, x, **attributes: x):
    operation = family.operation(infer, name)
    operation.callback(callback)
    return operation


def test_one_compilation_serves_all_sizes():
    f = fr.jit(lambda x, w: weighted(x + 1, w, scale=2.0) * 3, shapes={"x": "n k", "w": "j"})
    for n, k in [(3, 4), (0, 2), (5, 0), (1, 1)]:
        x, w = rng.normal(size=(n, k)), rng.normal(size=k)
        np.testing.assert_allclose(f(x, w), 6 * (x + 1) @ w)
        np.testing.assert_allclose(interpreted(f.compile(x, w), x, w)[0], 6 * (x + 1) @ w)
    assert f.stats.compilations == 1
    assert "call weighted of tests.door.v1" in f.explain(x, w)


@modes
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: fr.grad(lambda x, w: fr.sum(f(x, w, scale=3.0) ** 2), (0, 1)),
        lambda f: lambda x, w: fr.jvp(f, (x, w), (x * x, w + 1)),
        lambda f: fr.hessian(lambda x, w: fr.sum(fr.sin(f(x, w))), 1),
        lambda f: fr.vmap(f, (0, None)),
        lambda f: fr.grad(fr.checkpoint(lambda x, w: fr.sum(f(x, w) ** 2))),
        lambda f: fr.grad(lambda x, w: fr.scan(lambda c, row: (c * f(row, w), c), x[0, 0], x)[0]),
        lambda f: lambda x, w: fr.cond(x[0, 0] > 9, lambda: x[:, 0], lambda: f(x, w)),
        lambda f: lambda x, w: f(x[x[:, 0] > 0], w),
    ],
)
def test_transforms_agree_with_the_plain_function(mode, transform):
    x, w = map(fr.asarray, (rng.normal(size=(3, 3)), rng.normal(size=3)))
    got, expected = mode(transform(weighted))(x, w), transform(plain)(x, w)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b)


def test_tape_lazy_mode_and_placeholders():
    x, w = rng.normal(size=(2, 3)), rng.normal(size=3)
    watched = fr.Tape().watch(w)
    fr.sum(weighted(x, watched)).backward()
    np.testing.assert_allclose(watched.grad, x.sum(0))
    with fr.lazy():
        y = weighted(fr.asarray(x) * 2, w)
    np.testing.assert_allclose(y, 2 * x @ w)
    p = fr.placeholder("p", "n 3", fr.float64)
    np.testing.assert_allclose(fr.compile([weighted(p, w)], inputs=[p])(x)[0], x @ w)


@pytest.mark.parametrize("f", [weighted, fr.jit(lambda x, w: weighted(x, w), shapes={"x": "n k", "w": "j"})])
def test_a_constraint_names_family_and_instruction(f):
    with pytest.raises(errors.ConstraintError) as caught:
        f(np.ones((2, 3)), np.ones(4))
    e = caught.value
    assert (e.family, e.instruction, e.left_value, e.right_value) == ("tests.door.v1", "weighted", 3, 4)


@modes
@pytest.mark.parametrize(
    ("cause", "kind"),
    [(ZeroDivisionError(), fr.ErrorKind.INTERNAL), (errors.ShapeError("no"), fr.ErrorKind.VALIDATION)],
)
def test_an_exception_comes_back_typed_with_its_cause(mode, cause, kind):
    def fail(x):
        raise cause

    operation = define("failing", fail)
    with pytest.raises(errors.ExtensionError) as caught:
        mode(lambda x: operation(x) + 1)(np.ones(2))
    e = caught.value
    assert (e.family, e.operation, e.kind, e.phase) == (family.id, "failing", kind, fr.Phase.EXECUTION)
    assert e.__cause__ is cause and e.site.file == __file__
    assert pickle.loads(pickle.dumps(e)).kind is kind


@modes
def test_an_interrupt_is_not_wrapped(mode):
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mode(define("interrupted", interrupt))(np.ones(2))


@modes
@pytest.mark.parametrize(
    "callback",
    [lambda x: x[1:], lambda x: x.astype("f4"), lambda x: (x, x), lambda x: None, lambda x: x.fill(0)],
)
def test_a_callback_is_held_to_its_inference_and_cannot_write(mode, callback):
    with pytest.raises(errors.ExtensionError):
        mode(define("wrong", callback))(np.ones(2))


@modes
def test_attributes_may_be_sizes_and_are_told_apart_exactly(mode):
    shown = define("shown", lambda x, *, value: x * 0 + len(repr(value)))
    f = mode(lambda x: [shown(x, value=v) for v in (1, True, 0.0, -0.0, (x.shape[0], "a"))])
    for n in (2, 3, 10):
        assert [int(y[0]) for y in f(np.ones(n))] == [1, 4, 3, 4, len(repr((n, "a")))]
    with pytest.raises(errors.ArgumentError):
        shown(np.ones(2), value={})


def test_missing_rules_and_families():
    bare = define("bare", lambda x: x + 1)
    with pytest.raises(errors.NoRuleError) as caught:
        fr.grad(lambda x: bare(x))(1.0)
    assert caught.value.reason == errors.UnsupportedOperation("bare")
    bare.jvp(lambda *args: 1 / 0)
    with pytest.raises(errors.RuleError) as caught:
        fr.grad(lambda x: bare(x))(1.0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    p = fr.placeholder("p", "n", fr.float64)
    y = bare(p)
    del DEFINITIONS[family.id, "bare"]
    with pytest.raises(errors.MissingExtensionError) as caught:
        fr.compile([y], inputs=[p])(np.ones(2))
    assert caught.value.reason == errors.MissingExtension(family.id)


def scaling(factor, version=1):
    """A native operation, with a new address each time."""

    @NATIVE_FUNCTION
    def function(buffers, sizes, first, end):
        x, y = (ctypes.cast(buffers[i], ctypes.POINTER(ctypes.c_double)) for i in range(2))
        for i in range(first * sizes[0], end * sizes[0]):
            if x[i] < 0:
                return 7
            y[i] = factor * x[i]
        return 0

    operation = extend.Family("tests.native", version).operation(lambda require, x: x, "scaled")
    operation.native(lambda x: extend.Native(function, (x.shape[1],), parts=x.shape[0], work=10**9))
    return operation


@modes
def test_native_code_and_its_statuses(mode):
    operation, x = scaling(2), rng.random((3, 5)).T
    np.testing.assert_array_equal(mode(operation)(x), 2 * x)
    with pytest.raises(errors.ExtensionError, match="status 7"):
        mode(operation)(-x)
    operation.failure(lambda status: errors.NumericalError(f"negative {status}", fix="negate it"))
    with pytest.raises(np.linalg.LinAlgError, match="negative 7"):
        mode(operation)(-x)


def test_cached_code_holds_no_address_and_knows_the_version():
    x = np.ones((2, 2))
    for factor, version, hits in [(2, 1, 0), (3, 1, 1), (4, 2, 0)]:
        f = fr.jit(scaling(factor, version))
        np.testing.assert_array_equal(f(x), factor * x)
        assert f.stats.disk_hits == hits


@modes
def test_a_decomposition_fuses_and_may_have_its_own_derivative(mode):
    both = family.operation(lambda require, x: (x, x), "both")
    both.decomposition(lambda x: (2 * x, -x))
    assert "kernels (1)" in fr.jit(lambda x: sum(both(x + 1)) ** 2).explain(np.ones(4))
    assert float(mode(fr.grad(lambda x: both(x)[0]))(1.0)) == 2
    both.jvp(lambda xs, ys, ts: both(5 * ts[0]))
    np.testing.assert_array_equal(mode(fr.vmap(fr.grad(lambda x: both(x)[0])))(np.ones(2)), [10, 10])


@modes
def test_a_batching_rule_replaces_the_loop(mode):
    shapes = []
    negated = define("negated", lambda x: shapes.append(x.shape) or -x)
    x = rng.random((3, 2))
    np.testing.assert_array_equal(mode(fr.vmap(negated))(x), -x)
    negated.maps_leading_axes()
    np.testing.assert_array_equal(mode(fr.vmap(negated))(x), -x)
    assert shapes == [(2,)] * 3 + [(3, 2)]
