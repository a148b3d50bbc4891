"""Deciding which nodes are computed together, and which arrays exist in memory.

The graph is walked from its outputs back. By the time a node is reached, every use of it is known: in
which group, at which index, inside which loops. It is then computed at each use if that is cheaper
than a trip to memory. Otherwise it is stored, by the first group that uses it if that one visits every
element anyway, and else by a group of its own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ferrule.graph import Graph, Node, indexing, reductions, sources, views
from ferrule.graph.opaque import result
from ferrule.graph.views import Index
from ferrule.schedule import cost
from ferrule.schedule.access import (
    Access,
    Element,
    Scope,
    access,
    is_unwieldy,
    needed_scope,
    new_loops,
    patches,
)
from ferrule.schedule.custom import LOWERINGS
from ferrule.schedule.policy import Policy
from ferrule.schedule.reductions import partial
from ferrule.shapes import estimate, symbols_of

#: Compile time grows faster than linearly with the size of a kernel.
_MAX_MEMBERS = 400
_MAX_WRITES = 8
_MAX_SHARED = 8
_MAX_PATCHES = 3
_PATCHED = (indexing.concat, views.update_slice)


class Write(NamedTuple):
    target: Element
    value: Element


@dataclass(eq=False)
class Group:
    """The elements that one kernel computes. Groups run in order of `position`."""

    position: float
    loops: Scope
    #: In place of a kernel: a node that brings its own steps.
    opaque: Node | None = None
    writes: list[Write] = field(default_factory=list)
    #: From the results back to the operands.
    members: dict[Element, Access] = field(default_factory=dict)
    #: Arrays that it reads and others do too.
    shared: frozenset[Node] = frozenset()
    reduces: bool = False
    contracts: bool = False
    #: It has a reduction outside all its loops, which threads can't share.
    is_serial: bool = False


class _Use(NamedTuple):
    group: Group
    at: Index


def fuse(graph: Graph, policy: Policy) -> list[Group]:
    fuser = _Fuser(graph, policy)
    for node in reversed(graph.nodes):
        if node.primitive is not sources.input_:
            fuser.place(node)
    return sorted(fuser.groups, key=lambda group: group.position)


class _Fuser:
    def __init__(self, graph: Graph, policy: Policy) -> None:
        self.policy = policy
        self.weights = cost.weigh(graph, policy.round_trip)
        self.consumers = cost.count_consumers(graph)
        self.shared = self._shared_ancestors(graph)
        self.groups: list[Group] = []
        self.earliest: dict[Scope, Group] = {}
        self.uses: dict[Node, dict[_Use, Scope]] = defaultdict(dict)
        #: The arrays that must be in memory, each with the position that first needs it there.
        self.due: dict[Node, float] = dict.fromkeys((*graph.outputs, *graph.effects), math.inf)

    def _shared_ancestors(self, graph: Graph) -> dict[Node, frozenset[Node]]:
        """For each node, the nearest few arrays that it streams through and that have other consumers."""
        shared: dict[Node, frozenset[Node]] = {}
        for node in graph.nodes:
            args = () if node.primitive in (views.broadcast, reductions.matmul) else node.args
            found = {arg for arg in args if self.consumers[arg] > 1 and arg.primitive is not views.broadcast}
            found = found.union(*(shared[arg] for arg in args))
            shared[node] = frozenset(sorted(found, key=lambda other: other.serial)[-_MAX_SHARED:])
        return shared

    def place(self, node: Node) -> None:
        uses = self.uses.pop(node, {})
        if node not in self.due and not uses:
            return
        if node.primitive is result:
            self.need(node.args[0], math.inf)
        elif node.primitive in LOWERINGS:
            self.run_alone(node, node.args, node.serial)
        elif node.primitive in _PATCHED and node not in self.due and self.worth_patching(node, uses):
            self.recompute(node, uses)
        elif node.primitive is views.update_slice:
            self.update(node)
        elif node in self.due and node.primitive is views.broadcast and not self.weights[node]:
            # A constant that must also be in memory. Reading it there would keep it from being updated in place.
            self.recompute(node, uses)
            if 0 not in node.shape:
                self.store(node, self.due[node])
        elif node not in self.due and self.worth_recomputing(node, uses):
            self.recompute(node, uses)
        elif 0 not in node.shape and not self.store_in_passing(node, uses):
            deadline = min([self.due.get(node, math.inf), *(use.group.position for use in uses)])
            self.store(node, deadline)

    def recompute(self, node: Node, uses: dict[_Use, Scope]) -> None:
        for use, scope in uses.items():
            self.compute(node, use, scope)

    def worth_recomputing(self, node: Node, uses: dict[_Use, Scope]) -> bool:
        if not node.args:
            return True
        if not all(self.fits(node, use, scope) for use, scope in uses.items()):
            return False
        if isinstance(node.primitive, views.View):
            return True
        needed = estimate(node.size)
        computed = sum(self.policy.evaluations(use.group.loops, scope) for use, scope in uses.items())
        if node.primitive is reductions.matmul:
            return len(uses) == 1
        stored = needed * (self.weights[node] + self.policy.round_trip(node)) + computed * cost.LOAD
        return computed * self.weights[node] <= stored + self.policy.launch

    def worth_patching(self, node: Node, uses: dict[_Use, Scope]) -> bool:
        """Padding, and joining a few arrays that are in memory anyway, are cheaper as choices between loads."""
        computed = sum(self.policy.evaluations(use.group.loops, scope) for use, scope in uses.items())
        roomy = all(len(use.group.members) <= _MAX_MEMBERS and not is_unwieldy(use.at) for use in uses)
        # Narrower elements have no masked load.
        if not roomy or computed > 2 * estimate(node.size) or node.dtype.itemsize < 4:
            return False
        if node.primitive is views.update_slice:
            return (
                not _viewed(node.args[0]).args
                and not _viewed(node.args[0]).shape
                and {*node.attrs["steps"]} <= {1}
            )
        return len(node.args) <= _MAX_PATCHES and all(
            not x.args or self.consumers[x] > 1 for x in map(_viewed, node.args)
        )

    def fits(self, node: Node, use: _Use, scope: Scope) -> bool:
        """Whether `node` can be computed at this use at all."""
        group, primitive = use.group, node.primitive
        if primitive.can_fail or primitive in (partial, indexing.concat) or is_unwieldy(use.at):
            return False
        if len(group.members) > _MAX_MEMBERS and not isinstance(primitive, views.View):
            return False
        if primitive is reductions.matmul:
            alone = not (group.reduces or group.contracts) and self.policy.fuses_product(node)
            full_depth = all(symbols_of(write.target.at) >= set(scope) for write in group.writes)
            return alone and full_depth and scope == group.loops and _covers(node, use, scope)
        if not isinstance(primitive, reductions.Reduction):
            return True
        # As when one row is multiplied by a matrix and then normalized.
        wants_threads = (
            group.is_serial and scope and estimate(node.size) * self.weights[node] >= 2 * cost.GRAIN
        )
        return not (group.contracts or wants_threads)

    def compute(self, node: Node, use: _Use, scope: Scope) -> None:
        group = use.group
        needs = group.members[Element(node, use.at)] = access(node, use.at, len(scope))
        if node.primitive is reductions.matmul:
            group.contracts = True
        elif needs.loops:
            group.reduces = True
            group.is_serial |= not scope
        for operand in needs.operands:
            self.use(group, operand, scope + needs.loops)
        for read in needs.reads:
            self.need(read.node, group.position)

    def need(self, node: Node, position: float) -> None:
        self.due[node] = min(self.due.get(node, math.inf), position)

    def run_alone(self, node: Node, operands: Sequence[Node], position: float) -> None:
        self.groups.append(Group(position, (), node))
        for operand in operands:
            self.need(operand, position)

    def update(self, node: Node) -> None:
        """Take over or copy the old array, then write the new values into it."""
        old, values = node.args
        self.run_alone(node, [old], node.serial - 0.5)
        if 0 in values.shape:
            return
        loops, index = new_loops(values.shape, 0)
        target = tuple(
            a + step * i for a, step, i in zip(node.attrs["starts"], node.attrs["steps"], index, strict=True)
        )
        self.groups.append(
            group := Group(node.serial, loops, writes=[Write(Element(node, target), Element(values, index))])
        )
        if old in self.shared[values]:  # read it first, so that it can still be taken over
            self.need(values, node.serial - 0.5)
        else:
            self.use(group, Element(values, index), loops)

    def use(self, group: Group, element: Element, scope: Scope) -> None:
        self.uses[element.node].setdefault(_Use(group, element.at), needed_scope(scope, element.at))

    def store_in_passing(self, node: Node, uses: dict[_Use, Scope]) -> bool:
        first = min((use.group.position for use in uses), default=math.inf)
        here = [(use, scope) for use, scope in uses.items() if use.group.position == first]
        if len(here) != 1 or first >= self.due.get(node, math.inf):
            return False
        [(use, scope)] = here
        group = use.group
        # Outside every loop the store would be repeated by each workgroup.
        placed = scope == group.loops or (
            scope and scope == group.loops[: len(scope)] and not group.contracts
        )
        if not (
            placed
            and len(group.writes) < _MAX_WRITES
            and _covers(node, use, scope)
            and self.fits(node, use, scope)
        ):
            return False
        self.compute(node, use, scope)
        group.writes.append(Write(Element(node, use.at), Element(node, use.at)))
        return True

    def store(self, node: Node, deadline: float) -> None:
        if node.primitive is indexing.concat:
            return self.store_parts(node, deadline)
        chain = [node]
        while _writes_through(chain[-1]) and self.consumers[chain[-1].args[0]] == 1:
            chain.append(chain[-1].args[0])
        source = chain.pop()
        loops, index = new_loops(source.shape, 0)
        target = index
        for view in reversed(chain):
            assert isinstance(view.primitive, views.Rearrangement)
            target = view.primitive.result_index(view, target)
        group = self.group_for(source, loops, node.serial, deadline)
        group.writes.append(Write(Element(node, target), Element(source, index)))
        if source is node:
            self.compute(node, _Use(group, index), loops)
        else:
            self.use(group, Element(source, index), loops)

    def store_parts(self, node: Node, deadline: float) -> None:
        for part, starts in patches(node):
            if 0 not in part.shape:
                loops, index = new_loops(part.shape, 0)
                group = self.group_for(part, loops, node.serial, deadline)
                target = tuple(start + i for start, i in zip(starts, index, strict=True))
                group.writes.append(Write(Element(node, target), Element(part, index)))
                self.use(group, Element(part, index), loops)

    def group_for(self, node: Node, loops: Scope, position: int, deadline: float) -> Group:
        """A later group with the same loops and some of the same operands, or else a new one."""
        alone = node.primitive.can_fail or node.primitive is reductions.matmul
        group = self.earliest.get(loops)
        if (
            alone
            or group is None
            or group.position >= deadline
            or group.contracts
            or group.shared.isdisjoint(self.shared[node])
            or len(group.writes) >= _MAX_WRITES
            or len(group.members) > _MAX_MEMBERS // 2
        ):
            group = Group(position, loops)
            self.groups.append(group)
            if not alone:
                self.earliest[loops] = group
        group.shared |= self.shared[node]
        return group


def _viewed(node: Node) -> Node:
    while isinstance(node.primitive, views.View):
        node = node.args[0]
    return node


def _covers(node: Node, use: _Use, scope: Scope) -> bool:
    """Whether the loops of `scope` visit each element of `node` exactly once."""
    axes = {i: size for i, size in zip(use.at, node.shape, strict=True) if size != 1}
    return len(axes) == sum(size != 1 for size in node.shape) and axes == {v: v.extent for v in scope}


def _writes_through(node: Node) -> bool:
    """Whether the producer of a view's operand can store straight into the view, and still do so in rows."""
    if node.primitive is views.permute:
        return bool(node.attrs["axes"][-1] == len(node.shape) - 1)
    return node.primitive is views.reshape
