"""Moving the arrays is the only change that a program needs: results stay on the device, and equal the CPU's."""

import os
import pickle

import numpy as np
import optree
import pytest

import ferrule as fr
from ferrule import nn, optim, random
from ferrule.kernels import library

X = np.random.default_rng(0).uniform(0.2, 0.9, (4, 6)).astype(np.float32)


def assigned(x):
    y = fr.asarray(x, copy=True)
    y[1:3, ::2] = 0
    y[[0, 3]] += x[0]
    y[y > 0.8] = -1
    return y


def taped(x):
    x = fr.Tape().watch(x)
    fr.sum(fr.tanh(x[:, [0, 2]]) ** 2).backward()
    return x.grad


def optimized(x):
    optimizer, params = optim.adamw(optim.cosine_decay(0.01, 5)), {"w": x}
    state = optimizer.init(params)
    for _ in range(2):
        grads = optim.clip_by_global_norm(fr.grad(lambda p: fr.sum(p["w"] ** 2))(params), 1.0)
        params, state = optimizer.step(params, grads, state)
    return params


def drawn(x):
    first, second = random.split(random.key(1).to_device(x.device))
    return random.normal(first, (5,), fr.float32), random.permutation(second, 7), nn.dropout(first, x, 0.5)


PROGRAMS = {
    "like": lambda x: (fr.zeros_like(x), fr.full_like(x, 2), fr.tril(x), x.T, fr.reshape(x, (-1,))),
    "index": lambda x: (
        x[[2, 0]],
        x[x > 0.5],
        x[::-1, None, 1],
        fr.take_along_axis(x, fr.argsort(x), axis=1),
    ),
    "assign": assigned,
    "join": lambda x: (
        fr.concat([x, x]),
        fr.roll(x, 2),
        fr.pad(x, 1),
        fr.repeat(x, 2, axis=0),
        fr.diag(x[0]),
    ),
    "reduce": lambda x: (fr.std(x, axis=0), fr.argmax(x, axis=1), fr.cumulative_sum(x, axis=1), fr.mean(x)),
    "sets": lambda x: (fr.unique_counts(fr.astype(x * 5, fr.int32)), fr.nonzero(x > 0.5)),
    "einsum": lambda x: (fr.einsum("ij,kj,kl->il", x, x, x), fr.einsum("ii->i", x[:, :4])),
    "control": lambda x: (
        fr.cond(fr.sum(x) > 0, lambda y: y * 2, lambda y: -y, x),
        fr.scan(lambda total, row: (total + row, total), fr.zeros_like(x[0]), x),
        fr.while_loop(lambda y: fr.sum(y) < 50, lambda y: y * 2, x),
    ),
    "derivatives": lambda x: (
        fr.jacobian(lambda v: v * v[0])(x[0]),
        fr.vmap(fr.grad(lambda v: fr.sum(v * fr.arange(6, dtype=fr.float32) * v)))(x),
        fr.grad(lambda v: fr.sum(fr.checkpoint(lambda u: u * u)(v)))(x),
    ),
    "nn": lambda x: (
        nn.cross_entropy(x, fr.argmin(x, axis=1)),
        nn.max_pool2d(nn.conv2d(x[None, None], x[None, None, :2, :2], padding=1), 2),
    ),
    "random": drawn,
    "optim": optimized,
    "tape": taped,
    "kernels": lambda x: library.prefix_scan(x[0]),
}


def assert_as_on_the_cpu(got, want, device):
    for a, b in zip(optree.tree_leaves(got), optree.tree_leaves(want), strict=True):
        assert a.device == device
        np.testing.assert_allclose(np.asarray(a.to_device("cpu")), np.asarray(b), 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_needs_no_other_change(device, name):
    program, x = PROGRAMS[name], fr.asarray(X)
    want = program(x)
    assert_as_on_the_cpu(program(x.to_device(device)), want, device)
    if name != "tape" and (os.environ.get("FERRULE_TEST_ALL") or name in ("like", "derivatives", "control")):
        assert_as_on_the_cpu(fr.jit(program)(x.to_device(device)), want, device)


def test_pickles_and_files(device, tmp_path):
    x = fr.asarray(X, device=device)
    assert_as_on_the_cpu(pickle.loads(pickle.dumps(x)), X, device)
    fr.save(tmp_path / "x.safetensors", {"x": x})
    assert_as_on_the_cpu(fr.load(tmp_path / "x.safetensors"), {"x": X}, "cpu")


def test_a_bad_index_raises_at_the_next_synchronization(device):
    x, rows = fr.asarray(X, device=device), fr.asarray([1, 9], device=device)
    for take in (lambda x, rows: x[rows], fr.jit(lambda x, rows: x[rows])):
        with pytest.raises(IndexError) as caught:
            take(x, rows)
            fr.synchronize()
        assert (caught.value.index, caught.value.size) == (9, 4)
        assert_as_on_the_cpu(take(x, rows[:1]), X[[1]], device)


def test_running_out_of_memory_leaves_the_device_usable(device):
    x = fr.asarray(X, device=device)
    with pytest.raises(fr.errors.OutOfMemoryError):
        fr.zeros(1 << 42, fr.float32, device=device)
    assert_as_on_the_cpu(x + 1, X + 1, device)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_the_device_and_keeps_the_cpu(device):
    x, event = fr.asarray(X, device=device), fr.Event(device)
    assert_as_on_the_cpu(x + 1, X + 1, device)  # so that the child finds its launches ready
    if not (child := os.fork()):
        status = 1
        try:
            for use in (lambda: x + 1, x.tolist, lambda: fr.asarray(X, device=device)):
                with pytest.raises(fr.errors.ForkedDeviceError):
                    use()
            with pytest.raises(fr.errors.ForeignEventError):
                event.wait()
            assert device not in fr.devices() and fr.cache_stats()[device]["bytes"] == 0
            status = int(float(fr.sum(fr.ones(3))) != 3)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_as_on_the_cpu(x + 1, X + 1, device)
