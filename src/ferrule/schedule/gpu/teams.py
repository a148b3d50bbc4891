"""Choosing how many threads work together on a row of a nest, and over which loops they spread."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ferrule.schedule.access import Scope, extent
from ferrule.schedule.gpu.accesses import access_of
from ferrule.schedule.gpu.machine import Machine
from ferrule.schedule.gpu.policy import guess
from ferrule.schedule.looptree import Item, Loop, Recall, term_cost
from ferrule.schedule.terms import Nest, Output, loop_variables
from ferrule.shapes import Symbol, product

WARP = 32
#: Costs in issue slots: one request to the cache; one step of combining lanes; a barrier; starting a thread.
_REQUEST, _SHUFFLE, _BARRIER, _START = 4, 4, 40, 20
_SHORT_LOOP = 8
#: A thread can hold this many elements of a row in registers, and so read the row only once.
_HELD = 32


class Team(NamedTuple):
    """`size` threads run `body` for each point of `grid`."""

    grid: Scope
    body: Sequence[Item]
    size: int = 1
    #: On each path through the body, the loop whose steps the threads share out.
    spread: frozenset[Loop] = frozenset()
    #: The last loop of the grid is short, and each team does all of it, sharing what doesn't depend on it.
    jammed: bool = False


def inner_loops(items: Sequence[Item]) -> Iterator[Loop]:
    for item in items:
        if isinstance(item, Loop):
            yield item
            yield from inner_loops(item.items)


def single_threads(nest: Nest, tree: Sequence[Item]) -> Team:
    """A thread for each point, of as many loops as every output is within."""
    return [*_depths(nest, tree)][-1]


def choose_team(nest: Nest, tree: Sequence[Item], machine: Machine) -> Team:
    if not any(inner_loops((deepest := single_threads(nest, tree)).body)):
        return deepest
    largest = min(machine.max_workgroup, WARP * machine.subgroup)
    sizes = [1 << bits for bits in range(largest.bit_length())]
    candidates = [
        _Estimate(team._replace(size=size, jammed=jammed), machine).result()
        for team in _depths(nest, tree)
        for jammed in {False, _can_jam(team)}
        for size in sizes
    ]
    return min(candidates, key=lambda candidate: (candidate[0], candidate[1].jammed))[1]


def _depths(nest: Nest, tree: Sequence[Item]) -> Iterator[Team]:
    """Each way to make a grid of the outer loops. Whatever lies between those is computed by every team."""
    above: list[Item] = []
    for depth in range(len(nest.loops) + 1):
        yield Team(nest.loops[:depth], [*above, *tree])
        if any(isinstance(item, Output) for item in tree):
            return
        *here, inner = tree
        assert isinstance(inner, Loop)
        above, tree = [*above, *here], inner.items


def bounded_by(items: Sequence[Item]) -> frozenset[Symbol]:
    """The loops on which the length of an inner one depends."""
    return loop_variables(loop.stop for loop in inner_loops(items))


def _can_jam(team: Team) -> bool:
    last = team.grid[-1] if team.grid else None
    is_short = last is not None and isinstance(last.extent, int) and last.extent <= _SHORT_LOOP
    return is_short and last not in bounded_by(team.body)


class _Estimate:
    def __init__(self, team: Team, machine: Machine) -> None:
        self.team = team
        self.machine = machine
        self.grid = team.grid[:-1] if team.jammed else team.grid
        #: The loops of the grid along which the teams of one warp differ.
        self.neighbours: list[tuple[Symbol, int]] = []
        room = WARP // team.size
        for loop in reversed(self.grid):
            if room > 1:
                self.neighbours.append((loop, count := min(room, max(guess(extent(loop)), 1))))
                room //= count

    def result(self) -> tuple[float, Team]:
        """The time: a device that isn't full takes as long as one thread does."""
        work, spread = self.best(self.team.body)
        threads = guess(product(map(extent, self.grid))) * self.team.size
        time = (work + _START) * max(threads, self.machine.saturation)
        return time if spread or self.team.size == 1 else math.inf, self.team._replace(spread=spread)

    def best(self, items: Sequence[Item]) -> tuple[float, frozenset[Loop]]:
        total, chosen = 0.0, frozenset[Loop]()
        for item in items:
            spent, loops = self.best_for(item) if isinstance(item, Loop) else (self.cost([item]), chosen)
            total, chosen = total + spent, chosen | loops
        return total, chosen

    def best_for(self, loop: Loop) -> tuple[float, frozenset[Loop]]:
        size, trips = self.team.size, _trips(loop)
        serial = self.cost([loop]), frozenset[Loop]()
        if size == 1:
            return serial
        if not loop_variables([loop.stop]):  # else the teams of a workgroup would part ways inside it
            body, inner = self.best(loop.items)
            serial = trips * (body + 1), inner
        steps = math.ceil(trips / size)
        spread = steps * (self.cost(loop.items, (loop.var, min(size, WARP))) + (1 if steps <= _HELD else 4))
        across = _SHUFFLE * math.log2(min(size, self.machine.subgroup))
        across += (_BARRIER + size / self.machine.subgroup) * (size > self.machine.subgroup)
        spread += across * sum(self.copies(term.loops) for term in loop.reductions)
        return (spread, frozenset([loop])) if spread < serial[0] else serial

    def copies(self, loops: frozenset[Symbol]) -> int:
        return guess(extent(last)) if self.team.jammed and (last := self.team.grid[-1]) in loops else 1

    def cost(self, items: Sequence[Item], *lanes: tuple[Symbol, int]) -> float:
        """One thread's pass over `items`, with no spreading beyond that of `lanes`."""
        total = 0.0
        for item in items:
            assert not isinstance(item, Recall)
            if isinstance(item, Loop):
                total += _trips(item) * (self.cost(item.items, *lanes) + 1)
            elif access := access_of(item):
                total += self.copies(item.loops) * _REQUEST * access.lines([*lanes, *self.neighbours])
            elif not isinstance(item, Output):
                total += self.copies(item.loops) * term_cost(item)
        return total


def _trips(loop: Loop) -> int:
    return max(guess(loop.stop), 1)
