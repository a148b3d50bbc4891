import numpy as np
import pytest

import ferrule as fr
from ferrule.dtypes.vocabulary import ALL
from ferrule.engines.llvm.operations import native
from ferrule.ir import nodes as ir
from ferrule.ir.interpreter import interpret
from ferrule.ir.math import library_function
from ferrule.ir.operations import OPERATIONS
from ferrule.ir.verify import Verified
from ferrule.schedule.complex_math import COMPLEX

#: The scheduler turns these into their operands or into other operations, or applies them to each part.
STRUCTURAL = ("complex", "copy", "cross_term", "detach", "scale", "where")
LIBRARY = [(name, d) for name in OPERATIONS for d in (fr.float32, fr.float64) if library_function(name, d)]


def is_defined(name, dtype):
    dtype = dtype.arithmetic if OPERATIONS[name].widens({}) else dtype
    if dtype.kind == "c":
        return name in COMPLEX
    return bool(native(name, dtype, dtype) or library_function(name, dtype))


def test_every_primitive_compiles_for_every_dtype_that_it_takes():
    wanted = [
        (n, d) for n, op in OPERATIONS.items() for d in ALL if d.kind in op.kinds and n not in STRUCTURAL
    ]
    assert not [case for case in wanted if not is_defined(*case)]


def dtypes_in(function):
    return {e.dtype for statement in ir.walk(function.body) for e in ir.subexpressions(statement)}


def test_single_precision_needs_no_doubles():
    assert not [n for n, d in LIBRARY if d is fr.float32 and fr.float64 in dtypes_in(library_function(n, d))]


def interpreted(function, args):
    """Run the function's own statements, after the verifier has passed them."""
    dtype, lane = function.result.dtype, ir.Id("local")
    inputs = [ir.Buffer(f"in_{parameter.name}", dtype, "read") for parameter in function.parameters]
    loads = [ir.Let(p, ir.Load(f"in_{p.name}", lane, dtype)) for p in function.parameters]
    body = (ir.Region("call", (*loads, *function.body, ir.Store("out", lane, (function.result,)))),)
    kernel = ir.Kernel(function.name, (len(args[0]),), (*inputs, ir.Buffer("out", dtype, "write")), (), body)
    result = np.empty_like(args[0])
    assert interpret(Verified(kernel), [*args, result], [], 1) is None
    return result


@pytest.mark.parametrize(("name", "dtype"), LIBRARY, ids=str)
def test_the_interpreter_and_the_cpu_give_the_same_bits(name, dtype, accuracy, edges, assert_same):
    function, rng = library_function(name, dtype), np.random.default_rng(0)
    values = np.concatenate([edges(dtype.numpy), accuracy.reals(rng, dtype.numpy, 30)])
    args = [rng.permutation(values) for _ in function.parameters]
    assert_same(fr.jit(getattr(fr, name))(*args), interpreted(function, args), args)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "pow", "remainder"])
def test_scalars_and_repeated_uses_give_the_same_bits_as_vectors(name, edges, assert_same):
    """A scalar has no lanes, and a function that is used often is called, not written out."""
    x = edges("float64")

    def function(x):
        return getattr(fr, name)(*[x, x / 3][: OPERATIONS[name].arity])

    single = fr.jit(function)
    expected = np.asarray(single(x))
    assert_same(np.array([np.asarray(single(np.asarray(value))) for value in x]), expected, [x])
    for got in fr.jit(lambda *xs: [function(x) for x in xs])(*(x.copy() for _ in range(8))):
        assert_same(got, expected, [x])


@pytest.mark.parametrize("dtype", [d.numpy for d in ALL if d.kind in "iu"], ids=str)
def test_integer_powers_wrap(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    base = rng.integers(info.min, info.max, 300, dtype, endpoint=True)
    exponent = rng.integers(0, info.max, 300, dtype, endpoint=True)
    base[:3], exponent[:100], exponent[-1] = [0, 0, 1], np.arange(100), info.max
    expected = [pow(int(b), int(e), 2**info.bits) for b, e in zip(base, exponent, strict=True)]
    assert np.asarray(fr.jit(fr.pow)(base, exponent)).view(f"uint{info.bits}").tolist() == expected
