"""Running a script on several real ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

#: Ranks work out their own threads. Without bytecode, each would spend a second compiling the package.
_LEFT_OUT = ("FERRULE_THREADS", "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")


def mpiexec(ranks, *command, timeout=240, **environment):
    pytest.importorskip("mpi4py", reason="the `mpi` extra isn't installed")
    launcher = shutil.which(
        "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    if launcher is None:
        pytest.skip("there is no mpiexec: the `dev` extra has one")
    inherited = {k: v for k, v in os.environ.items() if k not in _LEFT_OUT}
    with subprocess.Popen(
        [launcher, "-n", str(ranks), sys.executable, *map(str, command)],
        env=inherited | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        finally:
            job.terminate()  # which the launcher passes on to its ranks
    return job.returncode, output
