"""The steps of branches, loops and sizes that depend on data."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.graph import ArrayType, Graph, Node, computed, control, views
from ferrule.graph.construction import Construction, build
from ferrule.schedule.custom import lowers
from ferrule.schedule.plan import Allocate, Branch, ExitUnless, Loop, ReadSize, Require, Steps
from ferrule.schedule.planner import Planner
from ferrule.shapes import Symbol


@lowers(computed.define_size)
def _define_size(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    planner.steps.append(ReadSize((operands[0],), node.attrs["symbol"]))


@lowers(computed.require)
def _require(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    planner.steps.append(Require(node.attrs["guard"], node.attrs["check"]))


@lowers(control.cond)
def _cond(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    def side(graph: Graph) -> Steps:
        with planner.block() as steps:
            _copy_all(planner, planner.graph(graph, operands[1:]), results)
        return tuple(steps)

    planner.steps.append(
        Branch((operands[0], *results), side(node.attrs["then"]), side(node.attrs["otherwise"]))
    )


@lowers(control.while_)
def _while(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    inputs = [*results, *operands[len(results) :]]
    _copy_all(planner, operands[: len(results)], results)
    with planner.block() as steps:
        [flag] = planner.graph(node.attrs["test"], inputs)
        steps.append(ExitUnless((flag, *results)))
        _advance(planner, planner.graph(node.attrs["body"], inputs), results)
    planner.steps.append(Loop(tuple(results), tuple(steps), _counter(planner), None))


@lowers(control.scan)
def _scan(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    """The stacks being built are part of the state, and each turn updates one row of them in place."""
    length, carries, stacks = (node.attrs[name] for name in ("length", "carries", "stacks"))
    counter = _counter(planner)
    row = length - 1 - counter if node.attrs["reverse"] else counter

    def turn(work: Construction, inputs: list[Node]) -> list[Node]:
        built, taken = inputs[carries : len(results)], inputs[len(results) :][:stacks]
        rows = [views.reshape(_row_of(stack, row), shape=stack.shape[1:]) for stack in taken]
        outputs = work.inline(
            node.attrs["body"], [*inputs[:carries], *rows, *inputs[len(results) + stacks :]]
        )
        for i, stack in enumerate(built, carries):
            place = _row_of(stack, row)
            values = views.reshape(outputs[i], shape=place.shape)
            outputs[i] = views.update_slice(
                stack, values, starts=place.attrs["starts"], steps=place.attrs["steps"]
            )
        return outputs

    inputs = [*results, *operands[carries:]]
    _copy_all(planner, operands[:carries], results[:carries])
    planner.steps += [Allocate((stack,)) for stack in results[carries:]]
    if length == 0:  # a turn would be refused, since the stacks have no row for it
        return
    with planner.block() as steps:
        types: list[ArrayType] = [planner.types[buffer] for buffer in inputs]
        _advance(planner, planner.graph(build(types, turn), inputs), results)
    planner.steps.append(Loop(tuple(results), tuple(steps), counter, length))


def _row_of(stack: Node, row: object) -> Node:
    rest = stack.shape[1:]
    return views.slice_(
        stack, starts=(row, *[0] * len(rest)), steps=(1,) * len(stack.shape), shape=(1, *rest)
    )


def _counter(planner: Planner) -> Symbol:
    return Symbol(f"?turn{len(planner.types)}")


def _copy_all(planner: Planner, sources: Sequence[int], targets: Sequence[int]) -> None:
    for source, target in zip(sources, targets, strict=True):
        planner.copy(source, target)


def _advance(planner: Planner, outputs: Sequence[int], state: Sequence[int]) -> None:
    """Make the outputs the state. One that is itself part of the state is first set aside."""
    aside = [planner.buffer(planner.types[buffer]) if buffer in state else buffer for buffer in outputs]
    for buffer, place in zip(outputs, aside, strict=True):
        if place != buffer:
            planner.copy(buffer, place)
    _copy_all(planner, aside, state)
