"""A loaded program does what the one that was saved did."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import processes
import pytest
import saved_example
from random_programs import BUILD_SIZES, Program

import ferrule as fr
from ferrule import errors, extend
from ferrule.graph.extension import DEFINITIONS

FIXTURE = Path(__file__).with_name("version1.program")


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(program):
        program.save(tmp_path / "saved")
        return fr.load_program(tmp_path / "saved")

    return reloaded


def check_example(program):
    for n, shift in [(5, 0.5), (1, -3.0), (20, 2.0)]:
        x, rows = np.random.default_rng(n).normal(size=(n, 3)), np.array([-1, 0])
        found = program(x, {"rows": rows, "shift": shift})
        assert (found["mode"], found["count"]) == ("exact", n)
        wanted = saved_example.expected(x, shift, rows)
        for got, want in zip([found["positive"], *found["rest"]], wanted, strict=True):
            np.testing.assert_allclose(np.asarray(got), want, 1e-12, 1e-12, strict=True)
    with pytest.raises(errors.InputBoundError):
        program(np.ones((51, 3)), {"rows": rows, "shift": shift})
    with pytest.raises(errors.OutOfRangeError) as caught:
        program(x, {"rows": rows + 20, "shift": shift})
    assert caught.value.site.file == "saved_example.py"
    assert "rows" in str(caught.value)


def test_a_file_of_version_1_opens():
    check_example(fr.load_program(FIXTURE))


def test_a_loaded_program_can_be_saved_again(reloaded):
    check_example(reloaded(reloaded(saved_example.compiled(np.ones((4, 3))))))


def test_it_runs_in_a_process_without_the_source_on_another_cpu(tmp_path):
    loss = fr.custom_vjp(lambda x: fr.sum(x * x))
    loss.defvjp(lambda x: (loss(x), x), lambda x, g: (3 * x * g,))
    f = fr.jit(lambda x: (loss(x), fr.grad(fr.checkpoint(loss))(x)), shapes={"x": "n"})
    f.compile(np.ones(2)).save(tmp_path / "p")
    script = "report([x.tolist() for x in fr.load_program(sys.argv[1])(np.arange(3.0))])"
    assert processes.run(script, tmp_path / "p", FERRULE_CPU="x86-64-v2") == [5, [0, 3, 6]]


@pytest.mark.parametrize("seed", range(200, 216))
def test_random_programs_give_the_same_bits_or_error(seed, reloaded):
    program = Program(seed)
    f = fr.jit(program.function(fr), shapes=program.shapes())
    original = f.compile(*program.arguments(BUILD_SIZES, seed))
    loaded = reloaded(original)
    for sizes in (BUILD_SIZES, {"a": 0, "b": 1, "c": 4}, {"a": 5, "b": 0, "c": 1}, {"a": 1, "b": 6, "c": 0}):
        args = program.arguments(sizes, seed)
        try:
            wanted = original(*args)
        except fr.Error as error:
            with pytest.raises(type(error)):
                loaded(*args)
            continue
        for got, want in zip(loaded(*args), wanted, strict=True):
            np.testing.assert_array_equal(np.asarray(got), np.asarray(want), strict=True)


def test_a_graph_of_placeholders(reloaded):
    x, y = fr.placeholder("x", "n k"), fr.placeholder("y", "k", fr.float32)
    table = np.array([1j, -0.0, np.nan], np.complex64)
    loaded = reloaded(fr.compile([x @ y, fr.sum(y) * table], inputs=[y, x]))
    a, b = np.arange(6.0).reshape(3, 2), np.ones(2, np.float32)
    for product, scaled in (loaded(b, a), loaded.run({"x": a, "y": b})):
        np.testing.assert_array_equal(product, a @ b)
        np.testing.assert_array_equal(scaled, 2 * table)
    with pytest.raises(errors.ConstraintError):
        loaded(b, a.T)
    assert reloaded(fr.compile(fr.sum(x)))(a) == 15


def test_captured_arrays_are_copies_that_the_program_goes_on_changing(reloaded):
    count, half = fr.zeros(()), np.full((2, 2), 0.5, np.float16).T

    def step(x):
        count[...] += 1
        x *= 2
        return count * half

    program = fr.jit(step).compile(x := fr.ones(2))
    program(x)
    loaded = reloaded(program)
    half[...] = 7
    assert [loaded(x)[0, 0].item() for _ in range(2)] == [1, 1.5]
    assert (count.item(), x.tolist()) == (1, [8, 8])


def test_a_branch_on_a_size_is_refused_on_its_other_side(reloaded):
    f = fr.jit(lambda x: x * 2 if x.shape[0] > 3 else x, shapes={"x": "n"})
    loaded = reloaded(f.compile(np.ones(4)))
    assert loaded(np.ones(9)).tolist() == [2] * 9
    with pytest.raises(errors.ConstraintError, match="one side of a branch"):
        loaded(np.ones(3))


def test_results_keep_their_nesting_and_their_types(reloaded):
    def f(a, n):
        return fr.linalg.truncated_svd(a, n, 1e-9), [None, {3: -0.0, "é": np.float32(1)}], n + 1, a.dtype

    loaded = reloaded(fr.jit(f, shapes={"a": "m k"}).compile(np.eye(2), 1))
    svd, *others = loaded(np.diag([1.0, 3, 2]), 2)
    assert svd.S.tolist() == [3, 2]
    assert repr(others) == repr([[None, {3: -0.0, "é": np.float32(1)}], 3, fr.float64])


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float


class Model:
    @fr.jit(static=("settings", "activation"))
    def forward(self, x, settings, activation, bias=0.0, *more, note=None, **named):
        return activation(x * settings.scale) + named["extra"]


def test_arguments(reloaded):
    x = np.ones(2)
    loaded = reloaded(Model().forward.compile(x, Settings(2.0), fr.square, note=None, extra=1.0))
    assert (
        loaded(x, Settings(2.0), extra=3.0, note=None).tolist() == loaded(extra=3.0, x=x).tolist() == [7, 7]
    )
    wrong = {
        "settings is part of it, as Settings(2.0)": lambda: loaded(x, Settings(2), extra=1.0),
        "compiled without bias": lambda: loaded(x, bias=1.0, extra=1.0),
        "no input note": lambda: loaded(x, note=1.0, extra=1.0),
        "note is part of it, as None": lambda: loaded(x, note="text", extra=1.0),
        "given for extra": lambda: loaded(x),
        "given for x": lambda: loaded([x], extra=1.0),
        "multiple values": lambda: loaded(x, x=x),
    }
    for message, call in wrong.items():
        with pytest.raises(errors.InputCountError, match=re.escape(message)):
            call()
    with pytest.raises(errors.InputDTypeError):
        loaded(x.astype(int), extra=1.0)


def test_an_extension_is_found_by_its_id(tmp_path):
    family = extend.Family("tests.saved", version=3)
    shift = family.operation(lambda require, x, by: x, "shift")
    shift.callback(lambda x, by: x + by[0] * by[1])
    fr.jit(lambda x: shift(x, by=(0.5, x.shape[0])), shapes={"x": "n"}).compile(np.ones(2)).save(
        tmp_path / "p"
    )
    assert fr.load_program(tmp_path / "p")(np.ones(4)).tolist() == [3] * 4
    del DEFINITIONS[family.id, "shift"]
    with pytest.raises(errors.MissingExtensionError) as caught:
        fr.load_program(tmp_path / "p")
    assert caught.value.reason == errors.MissingExtension("tests.saved.v3")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "folder" / "p"
    program = fr.jit(fr.sin).compile(np.ones(2))
    with pytest.raises(errors.MissingFileError):
        program.save(path)
    path.parent.mkdir()
    path.write_bytes(b"old")
    with pytest.raises(errors.UnsupportedError, match="returns a Settings"):
        fr.jit(lambda x: (x, Settings(1))).compile(np.ones(2)).save(path)

    def full(handle):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(errors.FileError, match="No space"):
        program.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_the_manual(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope := {})
    np.testing.assert_allclose(scope["y"], np.full((100, 2), np.tanh(1.5)))


def test_narrow_and_quantized_arrays(reloaded):
    w = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
    codes, scale = fr.asarray([-8, 7, 1], dtype=fr.dtypes.int4), fr.asarray([1.5], dtype=fr.dtypes.bfloat16)

    def f(q):
        return (q @ w[0]) * fr.astype(codes, fr.float32) * fr.astype(scale, fr.float32)

    program = fr.jit(f).compile(q := fr.quantize(w, "q4_0"))
    loaded = reloaded(program)
    np.testing.assert_array_equal(loaded(q), program(q))
    with pytest.raises(errors.InputCountError, match="must be q4_0"):
        loaded(fr.quantize(w, "q8_0"))
