"""Each fault has its class, kind, phase and facts, points at the user's line and survives pickling."""

import pickle
import traceback

import numpy as np
import pytest

import ferrule as fr
from ferrule import errors as E

VALIDATION, STATE = fr.ErrorKind.VALIDATION, fr.ErrorKind.RUNTIME_STATE
BUILD, COMPILE, RUN = fr.Phase.GRAPH_BUILD, fr.Phase.COMPILE, fr.Phase.EXECUTION

A = np.ones((2, 3))
x, y, z = fr.placeholder("x", "n 3"), fr.placeholder("y", "n 3"), fr.placeholder("z", "m 3")


def adder():
    return fr.compile([x + y], inputs=[x, y])


def on_rows(fn, **options):
    return fr.jit(fn, shapes={"a": "n 3"}, **options)


def check(action, cls, builtin, kind, phase, **facts):
    with pytest.raises(cls) as caught:
        action()
    error = caught.value
    assert type(error) is cls and isinstance(error, fr.Error) and isinstance(error, builtin)
    assert all(frame.filename == __file__ for frame in traceback.extract_tb(error.__traceback__))
    assert error.site.file == __file__
    assert error.op and error.fix and error.fix in str(error) and len(str(error).splitlines()) <= 10
    for copy in (error, pickle.loads(pickle.dumps(error))):
        assert (type(copy), copy.kind, copy.phase, str(copy)) == (cls, kind, phase, str(error))
        assert {name: getattr(copy, name) for name in facts} == facts
        assert copy.suppressed is None
    return error


BINDING = {
    "missing": (lambda: adder().run([(x, A)]), E.MissingInputError, STATE, ("x", "y"), ("x",)),
    "unbound": (
        lambda: fr.compile([x + y], inputs=[x]),
        E.UnboundPlaceholderError,
        STATE,
        ("x", "y"),
        ("x",),
    ),
    "bound twice": (lambda: adder().run([(x, A), (x, A)]), E.DuplicateBindingError, STATE, 1, 2),
    "listed twice": (lambda: fr.compile([x], inputs=[x, x]), E.DuplicateBindingError, STATE, 1, 2),
    "a result": (
        lambda: adder().run([(-x, A)]),
        E.NotAPlaceholderError,
        STATE,
        "a placeholder",
        "the result of negative",
    ),
    "data": (
        lambda: fr.compile([x], inputs=A),
        E.NotAPlaceholderError,
        STATE,
        "a placeholder",
        "a concrete ndarray",
    ),
    "foreign": (lambda: adder().run([(z, A)]), E.NotAPlaceholderError, STATE, ("x", "y"), "z"),
    "unknown name": (lambda: adder().run({"q": A}), E.NotAPlaceholderError, STATE, ("x", "y"), "q"),
    "count": (lambda: adder()(A), E.InputCountError, VALIDATION, 2, 1),
    "jit count": (lambda: fr.jit(lambda a, b: a)(A), E.InputCountError, VALIDATION, 2, 1),
    "dtype": (lambda: adder()(A, A.astype("f4")), E.InputDTypeError, VALIDATION, fr.float64, fr.float32),
    "shape": (lambda: adder()(A, np.ones((2, 4))), E.InputShapeError, VALIDATION, ("n", 3), (2, 4)),
    "jit shape": (lambda: on_rows(lambda a: a)(A.T), E.InputShapeError, VALIDATION, ("n", 3), (3, 2)),
    "rank": (lambda: adder()(A, A[0]), E.InputRankError, VALIDATION, 2, 1),
    "jit rank": (lambda: on_rows(lambda a: a)(A[0]), E.InputRankError, VALIDATION, 2, 1),
    "bound": (lambda: fr.compile(x, bounds={"n": 1})(A), E.InputBoundError, VALIDATION, 1, 2),
    "jit bound": (lambda: on_rows(lambda a: a, bounds={"n": 1})(A), E.InputBoundError, VALIDATION, 1, 2),
}


@pytest.mark.parametrize("case", BINDING)
def test_binding(case):
    action, cls, kind, expected, actual = BINDING[case]
    builtin = TypeError if cls is E.InputDTypeError else ValueError
    check(action, cls, builtin, kind, RUN, expected=expected, actual=actual, reason=E.Other())


CONSTRAINTS = {
    "guard": (lambda: fr.compile(x @ z.T @ x)(A, np.ones((4, 3))), RUN, "matmul", "m", "n", 4, 2),
    "one name": (lambda: adder()(A, np.ones((5, 3))), RUN, "input", "y.shape[0]", "n", 5, 2),
    "no broadcast": (lambda: fr.compile(x + z)(A, A[:1]), RUN, "broadcast", "n", "m", 2, 1),
    "never": (lambda: fr.concat([x, A]) + x, BUILD, "broadcast", "n + 2", "n", None, None),
    "never together": (lambda: fr.compile([x.T @ A, x.T @ A.T]), COMPILE, "matmul", "n", "3", None, 3),
    "eager": (lambda: fr.matmul(A, A), RUN, "matmul", "3", "2", 3, 2),
    "traced": (lambda: fr.jit(lambda a: a @ a)(A), BUILD, "matmul", "3", "2", 3, 2),
    "empty": (lambda: on_rows(lambda a: fr.max(a))(A[:0]), RUN, "max", "0", "n", 0, 0),
}


@pytest.mark.parametrize("case", CONSTRAINTS)
def test_constraint(case):
    action, phase, *facts = CONSTRAINTS[case]
    names = ("instruction", "left", "right", "left_value", "right_value")
    facts = dict(zip(names, facts, strict=True))
    check(action, E.ConstraintError, ValueError, VALIDATION, phase, family="core", **facts)


def test_a_contradiction_names_both_of_its_halves():
    with pytest.raises(E.ConstraintError, match=r"n == 2.*n == 3"):
        fr.compile([x.T @ A, x.T @ A.T])


def nested(spec):
    return fr.jit(lambda p: p, shapes={"p": spec})


def changes(a):
    a += 1


OTHERS = {
    "negative size": (
        lambda: on_rows(lambda a: fr.zeros(a.shape[0] - 5))(A),
        E.NegativeSizeError,
        ValueError,
        RUN,
        {"value": -3},
    ),
    "size over zero": (
        lambda: on_rows(lambda a: fr.zeros(6 // a.shape[0]))(A[:0]),
        E.SizeDivisionError,
        ZeroDivisionError,
        RUN,
        {},
    ),
    "size overflow": (
        lambda: fr.jit(lambda k: fr.zeros(k * k))(1 << 40),
        E.SizeOverflowError,
        OverflowError,
        RUN,
        {},
    ),
    "size with no axis": (lambda: nested("2*n 3")(A), E.MissingSizeError, ValueError, RUN, {"name": "n"}),
    "bound with no axis": (
        lambda: on_rows(lambda a: a, bounds={"m": 3}),
        E.MissingSizeError,
        ValueError,
        BUILD,
        {"name": "m"},
    ),
    "no parameter": (lambda: on_rows(lambda b: b), E.UnknownParameterError, ValueError, BUILD, {"name": "a"}),
    "no key": (
        lambda: nested({"W": "n 3"})({"w": A}),
        E.UnknownParameterError,
        ValueError,
        RUN,
        {"name": "p['W']"},
    ),
    "no item": (
        lambda: nested(["n 3", "m"])([A]),
        E.UnknownParameterError,
        ValueError,
        RUN,
        {"name": "p[1]"},
    ),
    "unreadable": (lambda: nested("n, 3"), E.ArgumentError, ValueError, BUILD, {"op": "jit"}),
    "shape": (
        lambda: fr.add(A, A.T),
        E.ShapeError,
        ValueError,
        RUN,
        {"shapes": ((2, 3), (3, 2)), "op": "add"},
    ),
    "symbolic shape": (lambda: x + np.ones(4), E.ShapeError, ValueError, BUILD, {"op": "add"}),
    "sizes as facts": (lambda: on_rows(lambda a: fr.squeeze(a, 1))(A), E.ShapeError, ValueError, BUILD, {}),
    "round": (lambda: fr.jit(lambda s: round(s))(0.5), E.TracedValueError, TypeError, BUILD, {"op": "round"}),
    "rank": (lambda: fr.matmul(A, 2), E.RankError, ValueError, RUN, {"expected": 1, "actual": 0}),
    "dtype": (lambda: x & x, E.DTypeError, TypeError, BUILD, {"dtypes": (fr.float64,)}),
    "axis": (lambda: fr.sum(A, axis=3), E.AxisError, np.exceptions.AxisError, RUN, {"axis": 3, "ndim": 2}),
    "indices": (lambda: x[0, 0, 0], E.IndexingError, IndexError, BUILD, {}),
    "index": (lambda: fr.asarray(A)[-3], E.OutOfRangeError, IndexError, RUN, {"index": -3, "size": 2}),
    "guarded index": (
        lambda: on_rows(lambda a: a[5])(A),
        E.OutOfRangeError,
        IndexError,
        RUN,
        {"index": 5, "size": 2},
    ),
    "hopeless index": (lambda: x[x.shape[0]], E.OutOfRangeError, IndexError, BUILD, {}),
    "keyword": (lambda: fr.sum(A, axes=1), E.ArgumentError, TypeError, RUN, {"op": "sum"}),
    "no sequence": (lambda: fr.concat(3), E.ArgumentError, TypeError, RUN, {"op": "concat"}),
    "endless": (lambda: fr.arange(0, np.inf), E.ArgumentError, ValueError, RUN, {"op": "arange"}),
    "too few": (lambda: fr.add(A), E.ArgumentError, TypeError, RUN, {"op": "add"}),
    "no pairs": (lambda: adder().run(3), E.ArgumentError, TypeError, RUN, {"op": "run"}),
    "wide number": (
        lambda: fr.jit(fr.add)(A.astype("i1"), 300),
        E.NumberOverflowError,
        OverflowError,
        RUN,
        {"value": 300},
    ),
    "wide item": (
        lambda: fr.asarray([1, 300], fr.int8),
        E.NumberOverflowError,
        OverflowError,
        RUN,
        {"value": 300},
    ),
    "len": (lambda: on_rows(lambda a: len(a))(A), E.TracedValueError, TypeError, BUILD, {"op": "len"}),
    "if": (lambda: fr.jit(lambda a: 1 if a[0, 0] else 2)(A), E.TracedValueError, TypeError, BUILD, {}),
    "NumPy": (lambda: fr.jit(lambda a: np.ptp(a))(A), E.TracedValueError, TypeError, BUILD, {}),
    "changed NumPy": (lambda: fr.jit(changes)(A), E.ArgumentError, ValueError, RUN, {}),
}


@pytest.mark.parametrize("case", OTHERS)
def test_validation(case):
    action, cls, builtin, phase, facts = OTHERS[case]
    check(action, cls, builtin, VALIDATION, phase, **facts)


def test_runtime_state():
    check(lambda: fr.asarray(A, device="tpu"), E.NoDeviceError, RuntimeError, STATE, RUN, device="tpu")
    check(lambda: fr.zeros(1 << 55), E.OutOfMemoryError, MemoryError, STATE, RUN, op="zeros")
    check(lambda: fr.jit(lambda k: fr.zeros(k))(1 << 55), E.OutOfMemoryError, MemoryError, STATE, RUN)
    leaked = []
    fr.jit(lambda a: leaked.append(a))(A)
    check(lambda: leaked[0] + 1, E.EscapedTracerError, RuntimeError, STATE, RUN)


def test_a_reason_survives_wrapping_and_pickling():
    reason = E.UnsupportedOperation("emit")
    cause = check(
        lambda: adder().emit("cobol"),
        E.UnsupportedError,
        NotImplementedError,
        fr.ErrorKind.UNSUPPORTED,
        None,
        reason=reason,
    )
    outer = E.InternalError("outer", suppressed=E.ShapeError("during clean-up"))
    outer.__cause__ = OSError("between")
    outer.__cause__.__cause__ = cause
    assert outer.reason == reason
    outer.__cause__ = cause
    copy = pickle.loads(pickle.dumps(outer))
    assert (copy.reason, type(copy.suppressed), copy.kind) == (reason, E.ShapeError, fr.ErrorKind.INTERNAL)
    assert "during clean-up" in str(copy)


def test_a_fault_at_run_time_names_the_line_that_built_the_operation():
    def lookup(table, first, second):
        table[first]  # unused, and still checked
        return table[second]

    good, bad = np.array([0, -2]), np.array([0, 7])
    for _ in range(2):  # the second comes from the disk
        f = fr.jit(lookup)
        for line, args in enumerate([(bad, good), (good, bad)], lookup.__code__.co_firstlineno + 1):
            error = check(
                lambda f=f, args=args: f(A, *args),
                E.OutOfRangeError,
                IndexError,
                VALIDATION,
                RUN,
                index=7,
                size=2,
            )
            assert error.site.line == line
        assert f(A, good, good).shape == (2, 3)


def test_the_users_own_error_passes_through():
    with pytest.raises(TypeError) as caught:
        fr.jit(lambda a: len(3))(A)
    assert type(caught.value) is TypeError


def test_a_fault_in_the_compiler_is_an_internal_error(monkeypatch):
    monkeypatch.setattr("ferrule.transforms.program.prepare", lambda *args: {}["broken"])
    with pytest.raises(E.InternalError) as caught:
        adder()
    assert (caught.value.phase, type(caught.value.__cause__)) == (COMPILE, KeyError)
