"""Operations that hand-written kernels implement."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import errors, extend
from ferrule import kernels as k

family = extend.Family("tests.kernels", version=1)
X = np.arange(1.0, 20, dtype=np.float32)


@k.kernel(workgroup=8)
def scaled_squares(x: k.In[fr.float32], factor: fr.float32):
    out = k.output(fr.float32, len(x))
    i = k.global_id(0)
    if i < len(x):
        out[i] = factor * x[i] * x[i]


def launched(x, *, factor):
    return scaled_squares.launch(x, factor, groups=(x.shape[0] + 7) // 8)


def defined(name):
    return family.operation(lambda require, x, factor: x, name)


def test_a_kernel_serves_eager_mode_jit_the_transforms_and_a_saved_program(tmp_path):
    square = defined("square")
    square.kernel()(launched)
    square.jvp(lambda operands, result, tangents, factor: 2 * factor * operands[0] * tangents[0])

    def loss(x):
        return fr.sum(fr.fori_loop(0, 1, lambda i, x: square(x, factor=3.0), x))

    np.testing.assert_array_equal(square(X, factor=3.0), 3 * X * X)
    np.testing.assert_array_equal(fr.grad(loss)(X), 6 * X)
    np.testing.assert_array_equal(fr.vmap(loss)(np.stack([X, -X])), [3 * X @ X] * 2)
    f = fr.jit(fr.value_and_grad(loss), shapes={"x": "n"})
    f.compile(X).save(tmp_path / "p")
    for run in (f, fr.load_program(tmp_path / "p")):
        for x in (X, X[:1], X[:0]):
            value, gradient = run(x)
            assert (value, gradient.tolist()) == (3 * x @ x, (6 * x).tolist())
    assert f.stats.compilations == 1


def test_each_engine_compiles_its_own_and_a_decomposition_serves_the_rest():
    square = defined("tuned")
    square.decomposition(lambda x, factor: factor * x * x)
    square.kernel("cuda")(launched)
    f = fr.jit(lambda x: square(x, factor=3.0))
    texts = {language: "".join(f.compile(X).emit(language)) for language in ("llvm", "ptx")}
    assert "scaled_squares" in texts["ptx"]
    assert "scaled_squares" not in texts["llvm"]
    for found in (f(X), square(X, factor=3.0)):
        np.testing.assert_array_equal(found, 3 * X * X)
    np.testing.assert_array_equal(fr.grad(lambda x: fr.sum(square(x, factor=3.0)))(X), 6 * X)


def test_on_a_gpu_with_a_callback_on_the_cpu(tmp_path):
    pytest.importorskip("wgpu")
    if "webgpu" not in fr.devices():
        pytest.skip("there is no WebGPU adapter")
    square, count = defined("placed"), fr.zeros((2,), dtype=fr.float32)
    square.callback(lambda x, factor: -x)  # another meaning, which shows who ran
    square.kernel("webgpu")(launched)

    def step(x):
        count[...] += 1
        return square(x, factor=3.0) + count[0]

    fr.jit(step, shapes={"x": "n"}).compile(X).save(tmp_path / "p")
    loaded, x = fr.load_program(tmp_path / "p"), fr.asarray(X, device="webgpu")
    found = [square(x, factor=3.0), loaded(x), loaded(X), loaded(x)]
    found.append(fr.load_program(tmp_path / "p", device="webgpu")(x))
    assert [y.device for y in found] == ["webgpu", "webgpu", "cpu", "webgpu", "webgpu"]
    wanted = [3 * X * X, 3 * X * X + 1, 2 - X, 3 * X * X + 3, 3 * X * X + 1]
    np.testing.assert_array_equal([np.asarray(y.to_device("cpu")) for y in found], wanted)


@pytest.mark.parametrize("mode", [lambda f: f, fr.jit], ids=["eager", "jit"])
def test_faults_are_named(mode):
    square = defined("faulty")
    run = mode(lambda x: square(x, factor=1.0))
    square.kernel("cuda")(launched)
    with pytest.raises(errors.UnsupportedError, match="no implementation for the CPU"):
        run(X)
    square.kernel("cpu")(lambda x, factor: x[1:])
    with pytest.raises(errors.ShapeError):
        run(X)
    square.kernel("cpu")(lambda x, factor: {}[0])
    with pytest.raises(errors.ExtensionError, match="its cpu kernel raised KeyError"):
        run(X)
    for engine in ("gpu", launched):
        with pytest.raises(errors.ArgumentError):
            square.kernel(engine)
