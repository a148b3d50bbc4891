"""Cutting a graph that spans devices into graphs for one device each, which run in the program's order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ferrule.dtypes import int64
from ferrule.graph import Graph, Node, elementwise, reachable, sources
from ferrule.graph.computed import define_size, is_computed
from ferrule.graph.construction import parameter
from ferrule.graph.opaque import result
from ferrule.graph.transfers import HOST, HOST_NUMBER, Place, device_for, place_of, transfer
from ferrule.shapes import Symbol, symbols_of


class Segment(NamedTuple):
    device: str
    #: Its inputs are the values of `sizes`, and then those of `takes`. With none, it moves what it takes.
    graph: Graph | None
    sizes: tuple[Symbol, ...]
    takes: tuple[Node, ...]
    gives: tuple[Node, ...]
    #: The sizes that depend on data and are known once it has run, each with the node that holds its value.
    defines: Mapping[Symbol, Node]


class _Run(NamedTuple):
    """Neighbours in the program that are on one device."""

    device: str
    nodes: list[Node]
    is_move: bool = False


def cut(graph: Graph, inputs: Sequence[Place], default: str) -> tuple[list[Segment], tuple[Node, ...]]:
    """The segments for inputs in these places, and the nodes whose values are the outputs.

    What is made from nothing is made anew by each segment that uses it; as an output, on `default`.
    """
    places = dict(zip(graph.inputs, inputs, strict=True))
    for node in (node for node in graph.nodes if node not in places):
        places[node] = place_of(node, places)
    runs = _runs(graph, places, default)
    outputs = _own_outputs(graph, places, default, runs)
    stored = {*graph.inputs, *(node for run in runs for node in run.nodes)}
    needed, segments = set(outputs), list[Segment]()
    for position, run in reversed([*enumerate(runs)]):
        earlier = [symbol for before in runs[:position] for symbol in _defined(before)]
        segments.append(segment := _segment(graph, run, stored, needed, earlier))
        needed.update(segment.takes)
    return segments[::-1], outputs


def _runs(graph: Graph, places: Mapping[Node, Place], default: str) -> list[_Run]:
    runs: list[_Run] = []
    run_of: dict[Node, _Run] = {}
    for node, device in _homes(graph, places, default).items():
        if node.primitive is result:  # only arrays can pass between segments
            run = run_of[node.args[0]]
        elif node.primitive is transfer and (node.args[0] in run_of or node.args[0] in graph.inputs):
            # What is there already goes through a graph, which copies it: it may be the caller's own memory.
            is_move = (places[node.args[0]] or HOST) != device
            runs.append(run := _Run(device, [], is_move))
        else:
            run = _last_on(device, runs)
        run.nodes.append(node)
        run_of[node] = run
    return runs


def _last_on(device: str, runs: list[_Run]) -> _Run:
    if not runs or runs[-1].device != device or runs[-1].is_move:
        runs.append(_Run(device, []))
    return runs[-1]


def _homes(graph: Graph, places: Mapping[Node, Place], default: str) -> dict[Node, str]:
    """The device of each node that runs just once. An effect that could run anywhere goes where it is used."""
    wanted: dict[Node, str] = {}
    for node in reversed(graph.nodes):
        if device := device_for(node, places) or wanted.get(node):
            wanted |= dict.fromkeys((node, *node.args), device)
    homes, effects = dict[Node, str](), set(graph.effects)
    for node in (node for node in graph.nodes if node.primitive is not sources.input_):
        if node.primitive is result and node.args[0] in homes:
            homes[node] = homes[node.args[0]]
        elif device := device_for(node, places):
            homes[node] = device
        elif node in effects:
            homes[node] = wanted.get(node, HOST if places[node] == HOST_NUMBER else default)
    return homes


def _own_outputs(
    graph: Graph, places: Mapping[Node, Place], default: str, runs: list[_Run]
) -> tuple[Node, ...]:
    """Each output as a node that some run computes, on the device where the output belongs."""
    homes, outputs = {node: run.device for run in runs for node in run.nodes}, []
    for node in graph.outputs:
        device = HOST if places[node] == HOST_NUMBER else places[node] or default
        if homes.get(node) != device:
            _last_on(device, runs).nodes.append(node := elementwise.copy(node))
        outputs.append(node)
    return tuple(outputs)


def _defined(run: _Run) -> dict[Symbol, Node]:
    return {node.attrs["symbol"]: node for node in run.nodes if node.primitive is define_size}


def _segment(
    graph: Graph, run: _Run, stored: set[Node], needed: set[Node], earlier: Sequence[Symbol]
) -> Segment:
    if run.is_move:
        return Segment(run.device, None, (), run.nodes[0].args, tuple(run.nodes), {})
    nodes = reachable(run.nodes, outside := stored - {*run.nodes})
    takes = tuple(dict.fromkeys(arg for node in nodes for arg in node.args if arg in outside))
    new = {node: parameter(node.type) for node in takes}
    for node in nodes:
        new[node] = node.with_args(new[arg] for arg in node.args)
    defines = {symbol: elementwise.copy(new[node.args[0]]) for symbol, node in _defined(run).items()}
    gives = [node for node in run.nodes if node in needed]
    # A size that an earlier segment computed is one like any other here.
    plain = {symbol: Symbol(f"computed{i}", *symbol.interval) for i, symbol in enumerate(earlier)}
    sizes = (*graph.size_sources, *plain)
    numbers = (sources.input_(name=s.name, shape=(), dtype=int64, number=int, symbol=s) for s in sizes)
    known = {*plain, *defines}
    part = Graph(
        (*numbers, *map(new.__getitem__, takes)),
        (*map(new.__getitem__, gives), *defines.values()),
        tuple(new[node] for node in graph.effects if node in new and node not in takes),
        tuple(g for g in graph.guards if not is_computed(symbols_of((g.left, g.right)) - known)),
    )
    return Segment(run.device, part.with_sizes(plain), sizes, takes, (*gives, *defines.values()), defines)
