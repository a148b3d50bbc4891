"""Real jobs. Each costs every rank an import, so there are few of them."""

import re
from pathlib import Path

import numpy as np
import on_every_rank
import pytest
from launcher import mpiexec
from on_every_rank import CHECKS

import ferrule as fr
from ferrule import distributed as dist

MAIN_CHECKS = ["values", "gradients", "sizes_that_differ_by_rank", "training", "sliced_contraction", "groups"]


@pytest.mark.parametrize("name", [name for name in CHECKS if name != "shared_cores"])
def test_one_rank_without_a_launcher(name):
    assert (dist.rank(), dist.size()) == (0, 1)
    CHECKS[name]()


@pytest.mark.parametrize(("ranks", "names"), [(2, MAIN_CHECKS), (3, [*CHECKS]), (4, MAIN_CHECKS)])
def test_several_ranks(ranks, names, tmp_path):
    status, output = mpiexec(ranks, on_every_rank.__file__, tmp_path, *names)
    assert status == 0, output
    assert all((tmp_path / f"{name}-{rank}").exists() for name in names for rank in range(ranks))


TRAINING = """
import sys, numpy as np
sys.path.append(sys.argv[1])
import train

# One layer compiles much sooner than the whole network, and is shared out in the same way.
train.EPOCHS, train.FEATURES, train.LAYERS = 2, 64, {"dense": (10, 64)}
train.predict = lambda params, x, mask=1: train.nn.linear(train.fr.reshape(x, (-1, 64)) * mask, *params["dense"])
rng = np.random.default_rng(0)
images, labels = rng.random((101, 1, 8, 8), "float32"), rng.integers(0, 10, 101)
losses, scores = train.train(images, labels, (images, labels), 0)
np.save(f"{sys.argv[2]}/{train.dist.rank()}-of-{train.dist.size()}", [*losses, *scores[:, 0]])
"""


def test_the_example_takes_the_steps_of_one_process(tmp_path, monkeypatch):
    pytest.importorskip("sklearn", reason="the example needs the `examples` extra")
    pytest.importorskip("matplotlib", reason="the example needs the `examples` extra")
    import train

    arguments = [train.__file__.removesuffix("train.py"), str(tmp_path)]
    monkeypatch.setattr("sys.argv", ["-c", *arguments])
    for name in ("EPOCHS", "FEATURES", "LAYERS", "predict"):  # so that they are put back afterwards
        monkeypatch.setattr(train, name, getattr(train, name))
    exec(TRAINING, {})
    status, output = mpiexec(2, "-c", TRAINING, *arguments)
    assert status == 0, output
    for rank in range(2):
        np.testing.assert_allclose(
            np.load(tmp_path / f"{rank}-of-2.npy"), np.load(tmp_path / "0-of-1.npy"), 1e-4
        )


FAULTY = """
import os, sys, numpy as np, ferrule as fr
from ferrule import distributed as dist
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    exec(sys.argv[1])
fr.jit(dist.all_reduce)(np.ones(3))
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("dist.rank(); os.kill(os.getpid(), 9)", r"signal 9"),
        ("1 / 0", r"Rank 1 failed:\nTraceback.*ZeroDivisionError"),  # before it has started MPI
        (
            "dist.all_gather(np.ones(2, 'int8'))",
            r"MismatchError.*0 is at all_reduce.*1 is at all_gather of x: int8",
        ),
        ("dist.rank(); sys.exit()", r"Rank 0 failed:.*MismatchError.*rank 1 is at the end of its script"),
    ],
)
def test_a_fault_ends_the_job_and_is_named(fault, cause):
    status, output = mpiexec(2, "-c", FAULTY, fault, timeout=60)
    assert status != 0 and re.search(cause, output, re.DOTALL), output


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: dist.all_reduce(x, "median"), fr.errors.ArgumentError),
        (lambda x: dist.all_reduce(x, "xor"), fr.errors.DTypeError),
        (lambda x: dist.all_reduce(x, group=[0]), fr.errors.ArgumentError),
        (lambda x: dist.all_gather(x, 1), fr.errors.AxisError),
        (lambda x: dist.broadcast(x, 1), fr.errors.ArgumentError),
        (fr.jit(lambda x: dist.split(0)), fr.errors.UnsupportedError),
    ],
)
def test_refusals(call, error):
    with pytest.raises(error):
        call(np.ones(3))


def test_a_result_is_not_its_operand():
    x = fr.ones(2)
    dist.all_reduce(x)[0] = 5
    assert x.tolist() == [1, 1]


def test_the_manual_s_examples_run():
    page, scope = (Path(__file__).parents[2] / "docs/distributed.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, scope)
    assert (float(scope["total"]), scope["smooth"](fr.full(3, 3.0)).tolist()) == (8**6, [2, 3, 2])
