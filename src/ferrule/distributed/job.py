"""Joining the MPI job that started this process, sharing its machine, and ending the job when a rank fails."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import os
import signal
import sys
import time
from collections import Counter
from types import TracebackType
from typing import Any

from ferrule.engines.devices import CPU, started
from ferrule.errors import RuntimeStateError

#: Launchers announce themselves by these: PMI's (MPICH, Intel MPI, Slurm), Open MPI's, and PMIx's.
_RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK")
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
#: Holds the id of the process that is the rank.
_OWNER = "_FERRULE_RANK_PROCESS"
#: Seconds for the launcher to pass a traceback on, since it stops reading once the job is aborted.
_GRACE = 0.2


def _announced(names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


@functools.cache
def join() -> Any:
    """Ferrule's own communicator of all the ranks, or None if this process is alone."""
    expected = _announced(_SIZE_VARIABLES)
    if expected == "1" or not (_announced(_RANK_VARIABLES) or "mpi4py.MPI" in sys.modules):
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as cause:
        raise RuntimeStateError(
            f"an MPI launcher started this process, but mpi4py doesn't load: {cause}",
            fix='install it with pip install "ferrule[mpi]"',
        ) from cause
    if expected not in (None, str(MPI.COMM_WORLD.size)):
        raise RuntimeStateError(
            f"the launcher started {expected} ranks, but MPI sees {MPI.COMM_WORLD.size}",
            fix="use the launcher of the MPI library that mpi4py loads",
        )
    if MPI.COMM_WORLD.size == 1:
        return None
    os.environ[_OWNER] = str(os.getpid())
    communicator = MPI.COMM_WORLD.Dup()
    communicator.Set_errhandler(MPI.ERRORS_ARE_FATAL)  # MPI reports its own faults, so no call needs a check
    _share_cores(communicator)
    return communicator


def _share_cores(communicator: Any) -> None:
    """Unless the user has chosen a number of threads, divide each core among the ranks that may run on it."""
    from mpi4py import MPI
    from threadpoolctl import threadpool_limits

    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    neighbours = communicator.Split_type(MPI.COMM_TYPE_SHARED)
    users = Counter(core for cores in neighbours.allgather(own) for core in cores)
    neighbours.Free()
    if os.environ.get("FERRULE_THREADS") or os.environ.get("OMP_NUM_THREADS"):
        return
    threads = max(1, int(sum(1 / users[core] for core in own) + 1e-6))
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for an engine or a BLAS that starts later
    threadpool_limits(threads)
    if CPU in started:
        engine: Any = started[CPU]
        engine.runtime.limit_threads(threads)


def _has_company() -> bool:
    return _announced(_RANK_VARIABLES) is not None and _announced(_SIZE_VARIABLES) != "1"


def is_rank() -> bool:
    """A rank's children inherit the launcher's variables, but the job is no business of theirs."""
    return os.environ.get(_OWNER, str(os.getpid())) == str(os.getpid())


def is_awaited() -> bool:
    """Whether other ranks may be waiting for this process to join them."""
    if (mpi := sys.modules.get("mpi4py.MPI")) is not None and (
        mpi.Is_finalized() or not mpi.Is_initialized()
    ):
        return False
    return _has_company() and is_rank() and importlib.util.find_spec("mpi4py") is not None


def end_together() -> None:
    """Under a launcher, make an uncaught exception end every rank. The others would wait for this one for ever."""
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not is_rank():
            show(kind, error, traceback)
            return
        try:
            with contextlib.redirect_stderr(io.StringIO()) as text:
                show(kind, error, traceback)
        finally:
            fail(text.getvalue())

    if _has_company():
        os.environ.setdefault(_OWNER, str(os.getpid()))
        sys.excepthook = hook


def fail(report: str) -> None:
    """Say why, and end the job."""
    try:
        rank = _announced(_RANK_VARIABLES) or join().rank
        # In one write, so that the reports of several ranks don't mingle.
        print(f"Rank {rank} failed:\n{report}", end="", file=sys.stderr, flush=True)
        sys.stdout.flush()
    finally:
        _abort()


def _abort() -> None:
    time.sleep(_GRACE)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    # A launcher lets a rank exit before it has started MPI, whatever its status, but heeds a signal.
    os.kill(os.getpid(), signal.SIGKILL)
