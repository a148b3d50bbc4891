"""Collectives on a GPU's arrays, between two real ranks."""

from pathlib import Path

from launcher import mpiexec

SCRIPT = Path(__file__).parents[1] / "distributed/on_every_rank.py"


def test_arrays_are_staged_through_the_host(device, tmp_path):
    status, output = mpiexec(2, SCRIPT, tmp_path, f"on_a_device={device}")
    assert status == 0 and len([*tmp_path.glob("on_a_device*")]) == 2, output
