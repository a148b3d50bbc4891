"""The benchmark gives a time only to a right answer."""

import numpy as np
import pytest
from answers import Reference, Sample
from report import report
from run import read_workloads, select
from timing import Measurement, measure_all
from workloads import WORKLOADS, Workload, once

EXACT = np.random.default_rng(0).standard_normal((30, 7))
SINGLE = EXACT.astype("f4")


def with_first(array, value):
    changed = array.copy()
    changed[0, 0] = value
    return changed


def accepts(bits, outputs):
    return Reference(bits, [Sample.of(EXACT)]).accepts([Sample.of(output) for output in outputs])


def test_rounding_is_accepted():
    assert accepts(32, [SINGLE])
    assert accepts(64, [EXACT * (1 + 1e-14)])


WRONG = {
    "scaled": (32, [SINGLE * 1.001]),
    "one element": (32, [with_first(SINGLE, 9)]),
    "nan": (32, [with_first(SINGLE, np.nan)]),
    "shape": (32, [SINGLE.reshape(7, 30)]),
    "no output": (32, []),
    "extra output": (32, [SINGLE, SINGLE]),
    "widened": (32, [EXACT]),
    "narrowed": (64, [SINGLE]),
    "computed narrow": (64, [SINGLE.astype("f8")]),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_answer_is_rejected(fault):
    assert not accepts(*WRONG[fault])


def test_only_right_answers_are_ranked(capsys):
    def took(seconds, output):
        return Measurement(1.0, seconds, [Sample.of(output)])

    works = dict.fromkeys(("good", "bad"), WORKLOADS["axpy"])
    results = {
        "ferrule": {"good": took(2.0, EXACT), "bad": took(0.1, -EXACT)},
        "numpy": {"good": took(6.0, EXACT), "bad": took(6.0, EXACT)},
        "jax": {"good": took(0.1, -EXACT)},
    }
    rows = report(works, results, dict.fromkeys(works, Reference(64, [Sample.of(EXACT)])))
    assert rows["good"]["speedup"] == 3.0
    assert rows["bad"] == {
        "group": "small",
        "runners": {"numpy": {"time": 6.0, "first": 1.0}},
        "speedup": None,
    }
    printed = capsys.readouterr().out
    assert printed.count("WRONG") == 2
    assert "geometric mean" not in printed


def test_a_failing_workload_leaves_the_others_to_run(capsys):
    make = once("f8", lambda k: [(5,)])
    works = {
        "broken": Workload("small", lambda xp, x: x @ x[1:], make),
        "double": Workload("small", lambda xp, x: x + x, make),
    }
    results = measure_all("ferrule", works, seed=3, device="cpu")
    assert list(results) == ["double"]
    assert (results["double"].outputs[0].values == 2 * np.random.default_rng(3).standard_normal(5)).all()
    assert "ferrule failed on broken" in capsys.readouterr().err


def test_workloads_come_from_the_file_that_is_named(tmp_path):
    path = tmp_path / "workloads.py"
    path.write_text("from workloads import Workload\nWORKLOADS = {'mine': Workload('small', None, None)}")
    assert list(read_workloads(path)) == ["mine"]


def test_selection_by_name_and_group():
    assert list(select(WORKLOADS, ["small", "heat"])) == ["heat", "axpy", "runge_kutta"]
    with pytest.raises(SystemExit, match="no workload or group 'sofmax'"):
        select(WORKLOADS, ["sofmax"])
