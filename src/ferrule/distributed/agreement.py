"""What happens when ranks disagree on a collective, or one of them has come to the end of its script.

Before it moves any data, each collective finds the greatest of the ranks' fingerprints and of their
complements. Every rank learns from that whether all were equal. If not, they meet again here to compare calls.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.errors import CollectiveMismatchError

_ENDED = "the end of its script"
#: The fingerprint of a rank that has ended. Those of collectives are odd.
_FAREWELL = 0
_POLL_SECONDS = 0.001


def mismatch(communicator: Any, fingerprint: int, call: str) -> CollectiveMismatchError:
    """Every rank of the group calls this, and all get the same error."""
    from mpi4py import MPI

    first, *others = communicator.allgather((fingerprint, MPI.COMM_WORLD.rank, call))
    other = next(entry for entry in others if entry[0] != first[0])
    ranks, calls = (first[1], other[1]), (first[2], other[2])
    lines = (f"\n  rank {rank} is at {call}" for rank, call in zip(ranks, calls, strict=True))
    return CollectiveMismatchError(
        "the ranks disagree on a collective:" + "".join(lines),
        ranks=ranks,
        calls=calls,
        fix="make every rank of the group call the same collectives in the same order, on the same types",
    )


def take_leave(communicators: Sequence[Any]) -> None:
    """Answer every collective with a farewell, until all the members of each group have ended too."""
    from mpi4py import MPI

    def farewell(communicator: Any) -> tuple[Any, Any, Any]:
        words = np.array([_FAREWELL, ~_FAREWELL], np.int64)
        return communicator, words, communicator.Iallreduce(MPI.IN_PLACE, [words, MPI.INT64_T], MPI.MAX)

    waiting = [] if MPI.Is_finalized() else [*map(farewell, communicators)]
    while waiting:
        position, done = MPI.Request.Testany([request for _, _, request in waiting])
        if not done:
            time.sleep(_POLL_SECONDS)
            continue
        communicator, words, _ = waiting.pop(position)
        if words[0] != ~words[1]:
            mismatch(communicator, _FAREWELL, _ENDED)  # the ranks that are still at work raise it
            waiting.append(farewell(communicator))
