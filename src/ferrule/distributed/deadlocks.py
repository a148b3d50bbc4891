"""Finding ranks that wait for each other in different groups, where no fingerprint can be compared.

A rank that has waited long sends a trail to its group. A member that hasn't come to that collective, because it
waits in another, adds its own wait and passes the trail to that group. One that comes home has gone round a
circle that nothing can break, so a slow rank is never mistaken for one.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any, NamedTuple

from ferrule.distributed import job
from ferrule.errors import CollectiveMismatchError

#: The words of a group's progress. The driver counts a turn on entering an agreement, and another on leaving it.
TURN, LABEL = range(2)
#: Seconds between looks, and how many must find the same wait before a trail is sent.
_POLL_SECONDS, _PATIENCE = 0.25, 8
#: Shifts have tag 0.
_TAG = 1

#: By a group's ranks.
progress: dict[tuple[int, ...], ctypes.Array[ctypes.c_int64]] = {}
#: What each label stands for: a call's text, and the axis on which the ranks' sizes may differ.
labels: dict[int, tuple[str, int | None]] = {}


class Wait(NamedTuple):
    rank: int
    group: tuple[int, ...]
    turn: int
    call: str


class Watch(threading.Thread):
    """A thread of its own, so that no Python, and so no signal handler, runs in the middle of a collective."""

    def __init__(self, everyone: Any) -> None:
        super().__init__(name="ferrule-deadlocks", daemon=True)
        self.everyone = everyone
        self.stopped = threading.Event()
        #: For each rank, the last of its waits whose trail was passed on.
        self.passed: dict[int, Wait] = {}
        self.sending: list[Any] = []

    def run(self) -> None:
        last, looks, stopped = None, 0, False
        while not stopped:
            stopped = self.stopped.wait(_POLL_SECONDS)  # the last look leaves no message unread
            own = self.own_wait()
            last, looks = own, looks + 1 if own == last else 0
            if own is not None and looks == _PATIENCE:
                self.send([own])
            while (message := self.everyone.improbe(tag=_TAG)) is not None:
                self.follow(message.recv())
            self.sending = [request for request in self.sending if not request.Test()]

    def stop(self) -> None:
        self.stopped.set()
        self.join()

    def own_wait(self) -> Wait | None:
        if sum(not thread.daemon for thread in threading.enumerate()) > 1:
            return None  # another thread may yet come to the collective that is missed
        for group, words in list(progress.items()):
            if (turn := words[TURN]) % 2:
                return Wait(self.everyone.rank, group, turn, labels[words[LABEL]][0])
        return None

    def send(self, trail: list[Wait]) -> None:
        own = trail[-1]
        self.passed[trail[0].rank] = trail[0]
        self.sending += [self.everyone.isend(trail, rank, _TAG) for rank in own.group if rank != own.rank]

    def follow(self, trail: list[Wait]) -> None:
        # In this order, the wait is known to have begun before the missed collective could have.
        own, first, missed = self.own_wait(), trail[0], trail[-1]
        if own is None or missed.group not in progress or progress[missed.group][TURN] >= missed.turn:
            return
        if own == first:
            error = _circle(trail)
            job.fail(f"{type(error).__name__}: {error}\n")
        elif first.rank != own.rank and self.passed.get(first.rank) != first:
            self.send([*trail, own])


def _circle(trail: list[Wait]) -> CollectiveMismatchError:
    lines = (f"\n  rank {w.rank} is at {w.call}, in the group {w.group}" for w in sorted(trail))
    return CollectiveMismatchError(
        "ranks wait for each other in different groups:" + "".join(lines),
        fix="make all ranks use their groups in one order, and check each call's group=",
    )
