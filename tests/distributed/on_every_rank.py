"""Checks that each rank runs. A rank knows what the others hold, and so finds the answer by itself, in NumPy.

As a script: `on_every_rank.py FOLDER NAME...` runs the named checks, and leaves a file for each that passes.
Every rank pays for every import, so pytest and the example's libraries stay out.
"""

import contextlib
import gc
import os
import runpy
import sys
import types
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr
from ferrule import distributed as dist

CHECKS = {}
EXAMPLE = Path(__file__).parents[2] / "examples/train.py"


def check(function):
    CHECKS[function.__name__] = function
    return function


def held(*shape, dtype="float64", seed=0):
    """What all the ranks hold, stacked."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    values = rng.standard_normal((2, dist.size(), *shape))
    if kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, values.shape[1:], dtype)
    return {"b": values[0] > 0, "f": values[0], "c": values[0] + 1j * values[1]}[kind].astype(dtype)


def own(stack):
    return stack[dist.rank()]


def same(found, expected, rtol=1e-12):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        assert_allclose(np.asarray(found), expected, rtol=rtol, atol=rtol)
    else:
        assert_array_equal(np.asarray(found), expected)


@contextlib.contextmanager
def raises(kind, words=""):
    caught = types.SimpleNamespace()
    try:
        yield caught
    except kind as error:
        caught.value = error
    assert words in str(caught.value)


def shifted(xp, xs, offset, wrap):
    places = np.arange(len(xs)) - offset
    return [xs[i % len(xs)] * (wrap or 0 <= i < len(xs)) for i in places.tolist()]


def parts(x, axis=0):
    rows = np.array_split(np.arange(x.shape[axis]), dist.size())
    return [x[(slice(None),) * axis + (row,)] for row in rows]


def everywhere(x):
    return [x] * dist.size()


def cases():
    """Each collective, and the same in one process: from what all the ranks hold to what they all get."""
    last = dist.size() - 1
    return [
        (dist.all_reduce, lambda xp, xs: everywhere(xp.sum(xs, axis=0))),
        (lambda x: dist.all_reduce(x, "mean"), lambda xp, xs: everywhere(xp.mean(xs, axis=0))),
        (lambda x: dist.all_reduce(x, "prod"), lambda xp, xs: everywhere(xp.prod(xs, axis=0))),
        (lambda x: dist.all_reduce(x, "max"), lambda xp, xs: everywhere(xp.max(xs, axis=0))),
        (lambda x: dist.all_gather(x, 1), lambda xp, xs: everywhere(xp.concat(list(xs), axis=1))),
        (dist.reduce_scatter, lambda xp, xs: parts(xp.sum(xs, axis=0))),
        (lambda x: dist.reduce_scatter(x, "min", 1), lambda xp, xs: parts(xp.min(xs, axis=0), 1)),
        (lambda x: dist.broadcast(x, last), lambda xp, xs: everywhere(xs[last])),
        (dist.shift, lambda xp, xs: shifted(xp, xs, 1, True)),
        (lambda x: dist.shift(x, -1, wrap=False), lambda xp, xs: shifted(xp, xs, -1, False)),
    ]


def every_collective(x):
    return [collective(x) for collective, _ in cases()]


@check
def values():
    compiled = fr.jit(every_collective, shapes={"x": "n k"})
    # The last shape is large enough for the blocking calls.
    for xs, run in [
        (held(5, 3), every_collective),
        *((held(*shape), compiled) for shape in [(5, 3), (1, 1), (0, 2), (101, 90)]),
    ]:
        for found, (_, oracle) in zip(run(own(xs)), cases(), strict=True):
            same(found, own(oracle(np, xs)))
    assert compiled.stats.compilations + compiled.stats.disk_hits == 1


@check
def gradients():
    xs = held(5, 3)
    xs[0, 0, 0], xs[:, 1, 1] = 0, 0.5  # a zero factor, and a tie

    def loss(results, rank):
        return sum(fr.sum(fr.sin(y * (rank + i + 1))) for i, y in enumerate(results))

    def in_one_process(xs):
        results = [oracle(fr, xs) for _, oracle in cases()]
        return sum(loss([ys[rank] for ys in results], rank) for rank in range(dist.size()))

    expected = own(np.asarray(fr.grad(in_one_process)(xs)))
    gradient = fr.grad(lambda x: loss(every_collective(x), dist.rank()))
    same(gradient(own(xs)), expected, 1e-10)
    same(fr.jit(gradient)(own(xs)), expected, 1e-10)


@check
def transforms():
    xs, ts, step = held(2, 4, 3), held(2, 4, 3, seed=1), 1e-6
    found, tangents = fr.jvp(fr.vmap(every_collective), (own(xs),), (own(ts),))
    for y, t, (_, oracle) in zip(found, tangents, cases(), strict=True):
        at = [np.stack([own(oracle(np, (xs + h * ts)[:, i])) for i in range(2)]) for h in (0, step, -step)]
        same(y, at[0])
        same(t, (at[1] - at[2]) / (2 * step), 1e-6)
    with fr.lazy():
        lazily = dist.all_gather(dist.shift(fr.asarray(own(xs))) * 2) + 1
    same(lazily, np.concatenate(np.roll(xs, 1, 0)) * 2 + 1)
    x = fr.Tape().watch(fr.asarray(own(xs)))
    fr.sum(dist.all_reduce(x) ** 2).backward()
    same(x.grad, 2 * dist.size() * xs.sum(0))
    curved = fr.grad(lambda x: fr.sum(fr.grad(lambda x: fr.sum(dist.all_reduce(x) ** 3))(x)))(own(xs))
    same(curved, 6 * dist.size() ** 2 * xs.sum(0))


@check
def dtypes():
    ufuncs = {"sum": np.add, "max": np.maximum, "min": np.minimum, "xor": np.bitwise_xor}
    for dtype, ops in [
        ("int8", "sum min"),
        ("uint16", "xor"),
        ("uint32", "max"),
        ("uint64", "min sum"),
        ("bool", "max xor"),
        ("float32", "sum min max"),
        ("complex64", "sum"),
    ]:
        xs = held(9, dtype=dtype)
        if xs.dtype.kind == "f":
            xs[range(dist.size()), range(dist.size())] = np.nan
        for op in ops.split():
            same(dist.all_reduce(own(xs), op), ufuncs[op].reduce(xs, dtype=dtype), 1e-5)
    flags, halves = held(9, dtype="bool"), held(9, dtype="float16")
    same(dist.all_reduce(own(flags)), flags.sum(0))
    same(dist.all_reduce(own(halves)), halves.sum(0, "float64").astype("float16"), 0)
    same(dist.all_gather(own(halves)[::2]), halves[:, ::2].ravel(), 0)
    for name in ("bfloat16", "float4_e2m1fn", "int4"):
        x = fr.astype(fr.asarray([1, 0, -1]) * int(dist.rank() == 0), name)
        total, joined = dist.all_reduce(x), fr.jit(dist.all_gather)(x)
        assert total.dtype is joined.dtype is x.dtype and total.tolist() == [1, 0, -1]
        assert joined.tolist() == [1, 0, -1] + [0] * (3 * dist.size() - 3)
    nested = dist.all_gather({"rank": dist.rank(), "pair": [own(flags)]})
    same(nested["rank"], np.arange(dist.size()))
    same(nested["pair"][0], flags.ravel())
    entries = [("a", 1), ("b", 10)][:: -1 if dist.rank() else 1]
    totals = [(key, int(total)) for key, total in dist.all_reduce(dict(entries)).items()]
    assert totals == [(key, value * dist.size()) for key, value in entries]


@check
def sizes_that_differ_by_rank():
    def loss(x):
        whole = dist.all_gather(x)
        return fr.sum(whole**2 * fr.arange(whole.shape[0])[:, None]), whole

    compiled = fr.jit(fr.grad(loss, has_aux=True), shapes={"x": "n 2"})
    for growth in (1, 3):
        cuts = np.cumsum(np.arange(dist.size()) * growth)  # the first rank has nothing
        whole = held(cuts[-1], 2)[0]
        slope, found = compiled(own(np.split(whole, cuts)))
        same(found, whole)
        same(slope, own(np.split(2 * dist.size() * whole * np.arange(len(whole))[:, None], cuts)))


@check
def program_order():
    def talk(x):
        dist.all_reduce(x)  # unused
        dist.barrier()
        first, second = dist.shift(x), dist.shift(x)  # alike
        late = dist.all_reduce(fr.ones(2) * dist.rank())  # of a constant, and needed before the others
        return late, second - first

    if dist.rank() == 0:
        late, difference = fr.jit(talk)(np.ones(2))
    else:  # these speak eagerly, and send something else the second time
        dist.all_reduce(np.ones(2))
        dist.barrier()
        difference = -dist.shift(np.ones(2)) + dist.shift(np.full(2, 8.0))
        late = dist.all_reduce(np.full(2, float(dist.rank())))
    same(late, np.full(2, float(sum(range(dist.size())))))
    same(difference, np.full(2, 0.0 if dist.rank() == 1 or dist.size() == 1 else 7.0))


@check
def programs():
    """A program that is compiled already, or read from a file."""
    xs, passing = held(4), fr.jit(dist.shift).compile(np.ones(4))
    with fr.lazy() if dist.rank() == 0 else contextlib.nullcontext():
        total, passed = dist.all_reduce(own(xs)), passing(own(xs))
    same(total + passed, xs.sum(0) + xs[dist.rank() - 1])
    if dist.size() == 1:
        return
    with raises(fr.errors.UnsupportedError, "traced"):
        fr.jit(lambda x: x + passing(own(xs)))(own(xs))
    for i, bound in enumerate(
        [
            lambda x: dist.reduce_scatter(x, "max"),
            lambda x: dist.einsum("i,i", x, x),
            fr.grad(lambda x: fr.sum(dist.broadcast(x))),
        ]
    ):
        if dist.rank() == 0:
            fr.jit(bound).compile(own(xs)).save(f"bound-{i}")
            passing.save("for-all")
        dist.barrier()
        if dist.rank() > 0:
            with raises(fr.errors.RuntimeStateError, "made for rank 0"):
                fr.load_program(f"bound-{i}")
    same(fr.load_program("for-all")(own(xs)), xs[dist.rank() - 1])


@check
def nothing_runs_twice():
    """Only one rank needs BLAS, which is loaded by starting again, or has a derivative that copies the graph."""
    z = held(40, 40, dtype="complex128")
    if dist.rank() == 0:
        same(fr.jit(lambda z: dist.all_reduce(z) @ z)(z[0]), z.sum(0) @ z[0], 1e-10)
    else:
        dist.all_reduce(own(z))

    def loss(x):
        total = dist.all_reduce(fr.checkpoint(fr.positive)(x) if dist.rank() == 0 else x)
        return fr.sum(total**2) if dist.rank() == 0 else fr.sum(x)  # the others ignore the total

    xs = held(3)
    same(fr.grad(loss)(own(xs)), 2 * xs.sum(0) + (dist.rank() > 0))


@check
def halos_in_a_loop():
    def diffuse(u, left, right):
        return fr.tanh(fr.concat([left, u[:-1]]) + fr.concat([u[1:], right]) - u)

    def in_parts(u):
        return diffuse(u, dist.shift(u[-1:], wrap=False), dist.shift(u[:1], -1, wrap=False))

    def loss(step):
        return lambda u: fr.sum(fr.fori_loop(0, 3, lambda _, u: step(u), u) ** 2)

    us = held(4)
    expected = fr.grad(loss(lambda u: diffuse(u, fr.zeros(1), fr.zeros(1))))(us.ravel())
    same(fr.jit(fr.grad(loss(in_parts)))(own(us)), own(np.asarray(expected).reshape(us.shape)))


@check
def groups():
    members = [rank for rank in reversed(range(dist.size())) if rank % 2 == dist.rank() % 2]
    group, xs = dist.split(dist.rank() % 2, key=-dist.rank()), held(3)
    assert (list(group.ranks), dist.rank(group)) == (members, members.index(dist.rank()))
    both = fr.jit(lambda x: (dist.all_gather(x, group=group), dist.all_reduce(x)))(own(xs))
    same(both[0], xs[members].ravel())
    same(both[1], xs.sum(0))
    same(dist.broadcast(own(xs), group=group), xs[members[0]])
    same(dist.all_reduce(own(xs), group=dist.alone()), own(xs))
    assert dist.split(0) == dist.world()


@check
def disagreements():
    x, last = np.ones((2, 3), "float32"), dist.size() - 1
    rows = [
        (dist.all_reduce, dist.broadcast, "all_reduce(op='sum')", "broadcast(root=0)"),
        (dist.all_reduce, lambda x: dist.all_reduce(x.T), "(2, 3)", "(3, 2)"),
        (dist.all_reduce, lambda x: dist.all_reduce(x.view("int32")), "float32", "int32"),
        (dist.all_reduce, lambda x: dist.all_reduce(x, "max"), "'sum'", "'max'"),
        (dist.shift, fr.jit(dist.reduce_scatter), "shift", "reduce_scatter"),
        (lambda x: dist.all_gather(x, 1), lambda x: dist.all_gather(x[:1], 1), "(2, any)", "(1, any)"),
        (lambda x: dist.shift([x, x]), lambda x: dist.shift([x, x, x]), "one of 2", "one of 3"),
        (lambda x: dist.shift({"a": x}), lambda x: dist.shift({"b": x}), "['a']", "['b']"),
    ]
    for usual, odd, *words in rows if last else ():
        with raises(fr.errors.CollectiveMismatchError) as caught:
            (odd if dist.rank() == last else usual)(x)
        assert (caught.value.ranks, caught.value.site.file) == ((0, last), __file__)
        assert all(
            word in call and call in str(caught.value)
            for word, call in zip(words, caught.value.calls, strict=True)
        )
    for rows in (x, x[:, :0]):
        with raises(fr.errors.ShapeError, "add up to"):
            dist.all_gather(rows, length=1)
    same(dist.all_reduce(x), x * dist.size())


@check
def training():
    """Least squares by gradient descent. The batches don't divide evenly, and the last leaves a rank idle."""
    data, weights = held(12, 4)[0], np.zeros(3)

    @fr.jit(shapes={"w": "3", "rows": "n 4"})
    def step(w, rows):
        slope = fr.grad(lambda w: fr.sum((rows[:, 1:] @ w - rows[:, 0]) ** 2))(w)
        return w - 0.1 * dist.all_reduce(slope) / dist.all_reduce(rows.shape[0])

    trained = weights
    for batch in np.split(data, [7, 11]):
        trained = step(trained, own(parts(batch)))
        weights = weights - 0.2 * (batch[:, 1:] @ weights - batch[:, 0]) @ batch[:, 1:] / len(batch)
    same(trained, weights)


def train_the_example():
    """Its steps on one layer, which compiles much sooner than the whole network and is shared out alike."""
    unused = {"matplotlib.figure", "sklearn.datasets", "sklearn.model_selection"} - sys.modules.keys()
    stub = types.SimpleNamespace(Figure=None, load_digits=None, train_test_split=None)
    sys.modules.update(dict.fromkeys(unused, stub))
    try:
        train = runpy.run_path(str(EXAMPLE))["train"]
    finally:
        for name in unused:
            del sys.modules[name]

    def predict(params, x, mask=1):
        return fr.nn.linear(fr.reshape(x, (-1, 64)) * mask, *params["dense"])

    train.__globals__.update(EPOCHS=2, FEATURES=64, LAYERS={"dense": (10, 64)}, predict=predict)
    rng = np.random.default_rng(0)
    images, labels = rng.random((101, 1, 8, 8), "float32"), rng.integers(0, 10, 101)
    losses, scores = train(images, labels, (images, labels), 0)
    return np.array([*losses, *scores[:, 0]])


@check
def example():
    same(train_the_example(), np.load("one-process.npy"), 1e-4)


@check
def sliced_contraction():
    rng, equation = np.random.default_rng(0), "abc,cde,efa,bdfg->g"
    sizes = dict(zip("abcdefg", (3, 5, 4, 2, 3, 4, 2), strict=True))
    arrays = [rng.standard_normal([sizes[c] for c in term]) for term in equation[:-3].split(",")]
    expected = np.einsum(equation, *arrays)
    for options in ({}, {"memory_limit": 100}, {"sliced": "g"}):  # the last may leave ranks idle
        same(dist.einsum(equation, *arrays, **options), expected)

    def loss(a):
        return fr.sum(dist.einsum(equation, a, *arrays[1:], sliced="bg") ** 2)

    slope = np.einsum("g,cde,efa,bdfg->abc", 2 * expected, *arrays[1:])
    same(fr.jit(fr.grad(loss))(arrays[0]), slope, 1e-10)
    if dist.size() > 1:
        with raises(fr.errors.CollectiveMismatchError):
            dist.einsum(equation, *arrays, sliced="a" if dist.rank() else "e")


@check
def kernels():
    from ferrule import kernels as k

    @k.kernel(workgroup=4)
    def exchange(x: k.In[fr.int32], g: k.InOut[fr.int32], joined: k.Out[fr.int32], part: k.Out[fr.int32]):
        i = k.global_id(0)
        if i < len(g):
            g[i] = x[i] >> 4
        k.all_reduce(g, combine="maximum")
        if i < len(g):
            g[i] += x[i] & 15
        k.all_gather(g, joined)
        k.reduce_scatter(g, part)
        k.broadcast(g)

    xs = held(6, dtype="int32")
    gs = (xs >> 4).max(0) + (xs & 15)
    expected = gs[0], gs.ravel(), own(parts(gs.sum(0, "int32")))
    for run in (exchange.launch, exchange.interpret):

        def launch(x, run=run):
            buffers = [fr.zeros(y.shape, fr.int32) for y in expected]
            run(x, *buffers, groups=2)
            return buffers

        for found, y in zip(
            (fr.jit(launch) if run == exchange.launch else launch)(own(xs)), expected, strict=True
        ):
            same(found, y)


@check
def shared_cores():
    from threadpoolctl import threadpool_info

    from ferrule.options import Options

    share = max(1, len(os.sched_getaffinity(0)) // dist.size())
    if dist.size() > 1:
        assert {Options.from_environment().threads, *(pool["num_threads"] for pool in threadpool_info())} == {
            share
        }
    assert fr.cache_stats()["disk"]["damaged"] == 0


def on_a_device(device):
    """The arrays go through the host, and come back."""
    xs = held(5, 3, dtype="float32")
    x = fr.asarray(own(xs), device=device)
    slope = fr.jit(fr.grad(lambda x: fr.sum(dist.all_reduce(x * 2) ** 2)))(x)
    found = [*every_collective(x), *fr.jit(every_collective)(x), slope]
    expected = [own(oracle(np, xs)) for _, oracle in cases()] * 2 + [8 * dist.size() * xs.sum(0)]
    for y, right in zip(found, expected, strict=True):
        assert y.device == x.device != fr.ones(1).device
        same(y.to_device("cpu"), right, 1e-4)


def mismatch():
    """This and the next end the job."""
    (dist.all_gather if dist.rank() == 1 else fr.jit(dist.all_reduce))(np.ones(2, "int8"))


def circle():
    """Each rank waits for the next, in a group of the two."""
    pairs = [dist.split(dist.rank() in (i, (i + 1) % dist.size())) for i in range(dist.size())]
    dist.barrier(group=own(pairs))


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    os.chdir(folder)
    gc.disable()  # a short life, which needs no collecting
    for name in names:
        function, *arguments = name.split("=")
        globals()[function](*arguments)
        Path(f"{name}-{dist.rank()}").touch()
