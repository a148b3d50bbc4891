"""Groups of ranks, and the MPI communicator behind each."""

from __future__ import annotations

import atexit
import ctypes
import functools
from dataclasses import dataclass
from typing import Any

from ferrule.distributed import agreement, deadlocks, job
from ferrule.errors import ArgumentError, RuntimeStateError
from ferrule.errors.sites import public

#: Groups and their communicators, by name. None is ever freed, since a compiled program may hold it.
_known: dict[str, tuple[Group, Any]] = {}
_watches: list[deadlocks.Watch] = []


@dataclass(frozen=True)
class Group:
    """Ranks that take part in a collective. `world`, `alone` and `split` give them."""

    #: The members' ranks in the world, in their order in the group.
    ranks: tuple[int, ...]
    #: This process's place among them.
    rank: int

    @property
    def size(self) -> int:
        return len(self.ranks)

    @functools.cached_property
    def _name(self) -> str:
        """What graphs know it by: the same in every member, and in the next job."""
        in_order = self.ranks == tuple(range(self.ranks[0], self.ranks[-1] + 1))
        return f"{self.ranks[0]} to {self.ranks[-1]}" if in_order else ", ".join(map(str, self.ranks))


@functools.cache
def _world() -> Group:
    if (everyone := job.join()) is None:
        return Group((0,), 0)
    return register(Group(tuple(range(everyone.size)), everyone.rank), everyone)


@atexit.register
def _leave() -> None:
    """A rank that ends before its first collective joins the job now, or the others would wait for it for ever."""
    if job.is_awaited():
        _world()
    if _known and job.is_rank():
        agreement.take_leave([communicator for _, communicator in _known.values()])
        _stop_watching()


def _stop_watching() -> None:
    while _watches:
        _watches.pop().stop()


def _start_watching() -> None:
    from mpi4py import MPI

    if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
        _watches.append(deadlocks.Watch(job.join()))
        _watches[-1].start()
        # MPI deletes this attribute first of all when it is finalized, which a script may do by itself.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _stop_watching()), None)


@public
def world() -> Group:
    """Every rank of the job. The first use of `ferrule.distributed` waits for all of them."""
    return _world()


@public
def alone() -> Group:
    """This rank by itself."""
    return Group((_world().rank,), 0)


@public
def rank(group: Group | None = None) -> int:
    """This process's number, from 0."""
    return as_group(group).rank


@public
def size(group: Group | None = None) -> int:
    """How many ranks there are."""
    return as_group(group).size


def as_group(group: Any) -> Group:
    if group is not None and not isinstance(group, Group):
        raise ArgumentError(f"{group!r:.60} isn't a group", fix="pass what world, alone or split gave")
    return group or _world()


def register(group: Group, communicator: Any) -> Group:
    """Groups with the same members in the same order are one group."""
    if group._name in _known:
        communicator.Free()
        return group
    _known[group._name] = group, communicator
    deadlocks.progress[group.ranks] = (ctypes.c_int64 * 2)()
    if len(_known) == 2:  # within one group, the fingerprints find every disagreement
        _start_watching()
    return group


def group_named(name: str) -> Group:
    _world()
    if name not in _known:
        raise RuntimeStateError(
            f"this process is in no group of the ranks {name}",
            fix="start as many ranks, and split them in the same way, as when the program was made",
        )
    return _known[name][0]


def communicator_of(name: str) -> Any:
    return _known[group_named(name)._name][1]
