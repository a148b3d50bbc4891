"""Running kernel IR on a GPU's queue, and comparing it with the reference interpreter."""

import numpy as np

from ferrule.dtypes import STANDARD, bool_, float16
from ferrule.engines.gpu.queue import Run
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder
from ferrule.ir.interpreter import interpret
from ferrule.ir.operations import OPERATIONS, reference, result_dtype
from ferrule.ir.verify import Verified

REAL = [*(dtype for dtype in STANDARD if dtype.kind != "c"), float16]
TAG = 5 << 32 | 7
#: The scheduler writes these out before a kernel has them.
_NOT_IN_KERNELS = ("scale", "cross_term", "detach", "complex", "where")


def run(queue, verified, buffers, scalars=(), groups=1):
    """The buffers afterwards, and the trap if there is one."""
    kernel, memories = queue.load(queue.translate(verified), verified), [*map(queue.upload, buffers)]
    queue.submit(Run(kernel, tuple(scalars), groups, TAG), memories)
    results = [np.empty_like(buffer) for buffer in buffers]
    for memory, result in zip(memories, results, strict=True):
        queue.download(memory, result)
    queue.unchecked[0] = None  # so that the queue looks for a trap
    try:
        return results, queue.wait()
    finally:
        del queue.unchecked[0]


def assert_as_interpreted(queue, kernel, buffers, scalars=(), groups=1):
    verified, wanted = Verified(kernel), [buffer.copy() for buffer in buffers]
    assert interpret(verified, wanted, scalars, groups) is None
    found, trap = run(queue, verified, buffers, scalars, groups)
    assert trap is None
    for buffer, got, want in zip(kernel.parameters, found, wanted, strict=True):
        np.testing.assert_array_equal(got, want, buffer.name, strict=True)


def awkward_values(dtype):
    rng = np.random.default_rng(0)
    if dtype is bool_:
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
        edges = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, -1, -2, -7, high, high - 1, low, low + 1]
        edges += [2**31, 2**32, 2**32 + 1, 2**24 + 1, 2**53 + 1, 2**40 + 2**16 + 1]
        wrapped = np.array([x % 2**64 for x in edges], np.uint64).astype(dtype.numpy)
        return np.concatenate([wrapped, rng.integers(low, high, 13, dtype.numpy)])
    info = np.finfo(dtype.numpy)
    edges = [
        0,
        -0.0,
        1,
        -1,
        0.5,
        -0.5,
        1.5,
        2.5,
        -2.5,
        np.inf,
        -np.inf,
        np.nan,
        info.max,
        -info.max,
        info.tiny,
    ]
    edges += [
        info.smallest_subnormal,
        2.0**31,
        2.0**32,
        -(2.0**31),
        2.0**63,
        2.0**64,
        -(2.0**63),
        127.9,
        255.5,
    ]
    edges += [65519.99, 1e10, 1e-6, 88, 700, 1 + 2.0**-11 + 2.0**-40]
    with np.errstate(over="ignore"):
        return np.array([*edges, *rng.normal(0, 3, 9)]).astype(dtype.numpy)


def operations_on(dtype, keep=lambda operation: True):
    """Each as its name, its result's dtype and its arity."""
    return [
        (name, result_dtype(name, (dtype,) * operation.arity), operation.arity)
        for name, operation in OPERATIONS.items()
        if dtype.kind in operation.kinds and name not in _NOT_IN_KERNELS and keep(operation)
    ]


def conversions_of(dtype, targets=REAL):
    same_bits = [other for other in targets if other.bits == dtype.bits and bool_ not in (dtype, other)]
    return [("cast", other, 1) for other in targets] + [("bitcast", other, 1) for other in same_bits]


def apply_all(queue, dtype, operations, values):
    """Run the operations on all pairs of the values. Yields the name, operands, result and NumPy's of each."""
    first, second = (x.ravel() for x in np.meshgrid(values, values))
    inputs, builder = [first, second, np.random.default_rng(1).permutation(first)], Builder()
    at = builder.let(ir.Id("group"))
    loaded = [builder.load(builder.buffer(ir.Buffer(f"x{k}", dtype, "read")), at) for k in range(3)]
    # One buffer for each dtype of result, with a column for each operation.
    results = dict.fromkeys(result for _, result, _ in operations)
    outputs = {result: builder.buffer(ir.Buffer(result.name, result, "write")) for result in results}
    for column, (name, result, arity) in enumerate(operations):
        value = loaded[0].make(name, tuple(loaded[:arity]), result)
        builder.store(outputs[result], at * len(operations) + column, [value])
    blanks = [np.zeros((len(first), len(operations)), result.numpy) for result in outputs]
    found, _ = run(queue, Verified(builder.kernel("operations", 1)), [*inputs, *blanks], groups=len(first))
    tables = dict(zip(outputs, found[3:], strict=True))
    for column, (name, result, arity) in enumerate(operations):
        defined = second >= 0 if name == "pow" and dtype.kind == "i" else slice(None)
        operands = [x[defined] for x in inputs[:arity]]
        with np.errstate(all="ignore"):
            wanted = np.asarray(reference(name, result)(*operands), result.numpy)
        yield name, operands, tables[result][defined, column], wanted


def assert_like_numpy(results, ulps):
    """`ulps` gives the error that an operation on floats may have, by its name."""
    for name, operands, got, want in results:
        good = got == want
        if want.dtype.kind == "f":
            good &= (np.signbit(got) == np.signbit(want)) | (name in ("maximum", "minimum"))
            with np.errstate(all="ignore"):
                good |= (got != want) & (abs(got - want) <= ulps(name) * np.spacing(abs(want)))
            good |= np.isnan(got) & np.isnan(want)
        at = good.argmin()
        assert good.all(), f"{name}{[x[at] for x in operands]} is {got[at]!r}, not {want[at]!r}"
