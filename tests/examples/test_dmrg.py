import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from dmrg_libraries import numpy_namespace

import ferrule as fr

ROOT = Path(__file__).parents[2]
# By path, because the example and its benchmark have one name.
dmrg, benchmark = (
    SimpleNamespace(**runpy.run_path(str(ROOT / folder / "dmrg.py"))) for folder in ("examples", "benchmarks")
)


def exact_energy(sites):
    """The lowest eigenvalue of the whole Hamiltonian. A term is half the swap of two spins, less a quarter."""
    term = np.eye(4)[[0, 2, 1, 3]] / 2 - np.eye(4) / 4
    identity = scipy.sparse.identity
    hamiltonian = sum(
        functools.reduce(scipy.sparse.kron, (identity(2**i), term, identity(2 ** (sites - 2 - i))))
        for i in range(sites - 1)
    )
    start = np.random.default_rng(0).standard_normal(2**sites)
    return scipy.sparse.linalg.eigsh(hamiltonian, 1, which="SA", v0=start)[0][0]


@pytest.fixture(scope="module")
def solver():
    return dmrg.Solver(fr, 2, 1)


def solve(solver, sites, bond):
    solver.sites, solver.max_bond = sites, bond
    return list(solver.updates(8))


@pytest.mark.parametrize("sites", [2, 3, 4, 7, 10])
def test_it_finds_the_exact_energy(solver, sites):
    assert solve(solver, sites, 32)[-1].energy == pytest.approx(exact_energy(sites), abs=1e-10)


def test_a_narrow_bond_is_kept_to_and_gives_an_upper_bound(solver):
    updates = solve(solver, 10, 5)
    assert {update.bond for update in updates} >= {2, 4, 5}
    assert max(update.bond for update in updates) == 5
    assert 1e-6 < updates[-1].energy - exact_energy(10) < 0.05
    assert solver.lowest_state.stats.programs == solver.split_pair.stats.programs == 1


def test_the_same_solver_runs_on_numpy():
    updates = solve(dmrg.Solver(numpy_namespace(), 2, 1), 8, 16)
    assert updates[-1].energy == pytest.approx(exact_energy(8), abs=1e-10)


def test_twenty_sites_print_the_known_energy_last(capsys, monkeypatch, solver):
    solver.sites, solver.max_bond = 20, 128
    monkeypatch.setitem(dmrg.main.__globals__, "Solver", lambda *arguments: solver)
    dmrg.main(["--sites", "20", "--bond", "128"])
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(-8.6824733344, abs=1e-8)


def test_the_plot(tmp_path):
    pytest.importorskip("matplotlib")
    dmrg.plot([-1.0, -1.5, -1.51], tmp_path / "energy.png")
    assert (tmp_path / "energy.png").read_bytes().startswith(b"\x89PNG")


def test_a_chain_needs_two_sites(capsys):
    with pytest.raises(SystemExit):
        dmrg.main(["--sites", "1"])
    assert "at least 2" in capsys.readouterr().err


def test_the_benchmark_gives_no_ratio_for_a_wrong_energy(capsys):
    results = {"ferrule": {"seconds": 1.0, "energy": -4.0}, "numpy": {"seconds": 3.0, "energy": -4.0}}
    benchmark.report(results)
    assert "3.00x" in capsys.readouterr().out
    results["ferrule"]["energy"] = -4.001
    with pytest.raises(SystemExit, match="WRONG"):
        benchmark.report(results)


def test_the_benchmark_stops_a_slow_library_and_claims_no_more_than_it_saw(capsys):
    stopped = benchmark.measure("numpy", 6, 4, 2, limit=0)
    assert stopped.keys() == {"seconds", "done"} and stopped["done"] == 0.1
    ours, slow = {"seconds": 1.0, "energy": -4.0}, {"seconds": 60.0, "done": 0.2}
    benchmark.report({"ferrule": ours, "numpy": {"seconds": 3.0, "energy": -4.0}, "jax": slow})
    out = capsys.readouterr().out
    assert "stopped at 20%" in out and "numpy / ferrule: 3.00x" in out
    benchmark.report({"ferrule": slow, "numpy": ours, "torch": ours})
    assert "/ ferrule" not in capsys.readouterr().out
