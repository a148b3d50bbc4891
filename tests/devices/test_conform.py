"""`ferrule conform` and `ferrule devices`. FERRULE_TEST_ALL=1 runs every dtype on each GPU."""

import importlib
import os
import pkgutil
from dataclasses import replace

import numpy as np
from conformance_cases import EVERY_PRIMITIVE

import ferrule as fr
from ferrule import cli
from ferrule.conformance import GROUPS, measure
from ferrule.conformance.case import Batch, Case, applying
from ferrule.graph import PRIMITIVES
from ferrule.kernels import library
from ferrule.schedule import prepare, reductions
from ferrule.schedule.attention import find_attention

for package in pkgutil.iter_modules(fr.__path__):
    if package.ispkg:  # each may define primitives
        importlib.import_module(f"ferrule.{package.name}")
#: Taken now, before any test defines one of its own.
BUILT_IN = set(PRIMITIVES)

#: It only exists between differentiation and transposition. The other is no work of an engine's.
NEVER_COMPILED = {"adjoint_of", "transfer"}


def test_every_primitive_and_library_kernel_has_a_case():
    graphs = [case.graph for batch in EVERY_PRIMITIVE for case in batch.cases if not case.eager]
    graphs += [
        reductions.split_long_reductions(prepare(graph, "cpu")[0], reductions.cut_for_threads)
        for graph in graphs
    ]
    graphs += [find_attention(graph, lambda sizes: True) for graph in graphs]
    nodes = [node for graph in graphs for node in graph.nodes]
    assert {node.primitive.name for node in nodes} == BUILT_IN - NEVER_COMPILED
    names = {
        case.name.removeprefix("tiled ") for b in EVERY_PRIMITIVE if b.group == "kernels" for case in b.cases
    }
    assert names == set(library.__all__)


def test_the_device_conforms(device, capsys):
    if not os.environ.get("FERRULE_TEST_ALL") and device.family == "webgpu":
        outcomes = [x for batch in EVERY_PRIMITIVE for x in measure.run(batch, device)]
        assert [x for x in outcomes if x.fault] == []
        assert {x.name for x in outcomes if x.refusal} == {"extension"}
    else:
        assert cli.main(["conform", "--device", device, *["--bits"] * (device.family == "cuda")]) == 0


def test_errors_are_measured_in_ulp():
    one, eps = np.float32([1, 1, 1, np.nan, np.inf, 0]), np.finfo(np.float32).eps
    got = np.float32([1, 1 + 3 * eps, np.nan, -np.nan, 1e38, -0.0])
    assert measure.ulps(got, one).tolist() == [0, 3, np.inf, 0, np.inf, 1]
    assert measure.ulps(np.complex64([1 + 2j * eps]), np.complex64([1])).tolist() == [2]
    assert measure.ulps(np.int64([2**60, 5]), np.int64([2**60 + 1, 5])).tolist() == [np.inf, 0]
    assert measure.other_bits(got, one).tolist() == [False, True, True, False, True, True]


def test_a_wrong_result_fails_the_command(monkeypatch, capsys):
    x = np.float32([1, 2, 3])
    cases = [applying("negative", x), applying("sqrt", x), applying("check_count", np.int64([1, -1]))]
    cases[1] = replace(cases[1], oracle=lambda x: np.nextafter(np.sqrt(x), 9))
    monkeypatch.setitem(GROUPS, "casts", lambda dtype: cases)
    assert cli.main(["conform", "--dtype", "float32", "--group", "casts"]) == 1
    out = capsys.readouterr().out
    assert "FAILED sqrt on float32: 1 ULP" in out and "FAILED check_count" in out
    assert out.endswith("cpu: 1 passed, 2 failed, 0 refused\n")
    del cases[1:]
    assert cli.main(["conform", "--dtype", "float32", "--group", "casts"]) == 0


def test_other_bits_than_the_cpus_are_a_fault(device):
    case = Case("add", lambda x: x + (x.device != "cpu") * 2.0**-23, [np.float32([1])], ulps=2)
    batch = Batch("elementwise", fr.float32, [case])
    assert next(measure.run(batch, device)).fault is None
    assert "differ from the CPU's" in next(measure.run(batch, device, bits=True)).fault


def test_devices_lists_every_engine(capsys):
    assert cli.main(["devices"]) == 0
    entries = capsys.readouterr().out.replace("\n  ", " ").splitlines()
    usable = [entry.split()[0] for entry in entries if "unavailable: " not in entry]
    assert usable == fr.devices()
    assert {entry.split()[0].partition(":")[0] for entry in entries} == {"cpu", "cuda", "webgpu"}
