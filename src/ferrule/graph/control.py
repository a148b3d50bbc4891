"""Branches and loops. Their bodies are closed graphs: whatever they use is among the node's operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.dtypes import int64
from ferrule.graph import reductions, views
from ferrule.graph.batching import Batching, has_axis
from ferrule.graph.computed import computed_symbol, define_size, waits_for_data
from ferrule.graph.construction import Construction, build, run
from ferrule.graph.derivatives import (
    Differentiation,
    distribute,
    is_inexact,
    select,
    tangents_only,
    transpose,
)
from ferrule.graph.elementwise import where
from ferrule.graph.graph import Graph
from ferrule.graph.node import ArrayType, Data, Node, Rules, Tangent, Typed, full
from ferrule.graph.opaque import Opaque
from ferrule.shapes import Dim

Derivative = tuple[Sequence[Node], Sequence[Tangent]]


def require_guards(rules: Rules, *graphs: Graph) -> None:
    """A body's guards hold for the whole program, whether or not the body runs, as they do in eager mode."""
    rules.guards += [guard for graph in graphs for guard in graph.guards if not waits_for_data(guard)]


def _types(arrays: Sequence[Typed]) -> list[ArrayType]:
    return [ArrayType(array.shape, array.dtype) for array in arrays]


def _per_member(condition: Node, then: Sequence[Node], otherwise: Sequence[Node]) -> list[Node]:
    """Choose for each member of a batch."""
    columns = (views.reshape(condition, shape=(*condition.shape, *[1] * (len(a.shape) - 1))) for a in then)
    return [
        where(views.broadcast(c, shape=a.shape), a, b)
        for c, a, b in zip(columns, then, otherwise, strict=True)
    ]


def _reordered(graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> Graph:
    return replace(
        graph, inputs=tuple(graph.inputs[i] for i in inputs), outputs=tuple(graph.outputs[i] for i in outputs)
    )


class Cond(Opaque):
    """`then(*args) if predicate else otherwise(*args)`."""

    def infer_all(
        self, rules: Rules, predicate: Typed, *args: Typed, then: Graph, otherwise: Graph
    ) -> list[ArrayType]:
        require_guards(rules, then, otherwise)
        return _types(then.outputs)

    def reference_all(self, predicate: Data, *args: Data, then: Graph, otherwise: Graph) -> list[Data]:
        return run(then if predicate else otherwise, args)

    def jvp_all(
        self, work: Differentiation, node: Node, args: Sequence[Node], tangents: Sequence[Tangent]
    ) -> Derivative:
        count, operands = len(node.results), [*args, *filter(None, tangents)]
        branches = {name: work.of(graph, tangents[1:]) for name, graph in node.attrs.items()}
        if work.transposable:
            linear = {name: tangents_only(graph, count) for name, graph in branches.items()}
            both = work.apply(self, *args, **node.attrs) + work.apply(self, *operands, **linear)
        else:
            both = work.apply(self, *operands, **branches)
        return both[:count], distribute(both[count:], map(is_inexact, node.results))

    def transpose_all(
        self, work: Construction, node: Node, cotangents: Sequence[Node], linear: Sequence[bool]
    ) -> Sequence[Tangent]:
        branches = {name: transpose(graph, linear[1:]) for name, graph in node.attrs.items()}
        others = select(node.args, (not flag for flag in linear))
        return distribute(work.apply(self, *others, *cotangents, **branches), linear)

    def batch_all(
        self, work: Batching, node: Node, args: Sequence[Node], batched: Sequence[bool]
    ) -> list[Node]:
        if batched[0] and self.is_effect(node):  # a member mustn't fail in the branch that it doesn't take
            return work.one_by_one(node, args, batched)
        sides = (
            work.of(graph, batched[1:], [batched[0]] * len(node.results)) for graph in node.attrs.values()
        )
        either = [
            any(flags)
            for flags in zip(*(has_axis(side.outputs, node.results) for side in sides), strict=True)
        ]
        branches = {name: work.of(graph, batched[1:], either) for name, graph in node.attrs.items()}
        if not batched[0]:
            return work.apply(self, *args, **branches)
        return _per_member(
            args[0], *(work.inline(branches[name], args[1:]) for name in ("then", "otherwise"))
        )


class Scan(Opaque):
    """`length` turns of `body(*carries, *rows, *fixed)`, which gives the next carries and then rows to stack.

    The operands are the first `carries`, then the `stacks` whose rows are taken in turn, then the fixed ones.
    """

    def infer_all(
        self, rules: Rules, *args: Typed, body: Graph, length: Dim, carries: int, stacks: int, reverse: bool
    ) -> list[ArrayType]:
        require_guards(rules, body)
        rules.sizes((length,))
        for stack in args[carries : carries + stacks]:
            rules.same(
                length,
                stack.shape[0],
                lambda: "the arrays to scan must be equally long",
                "check their first axes",
            )
        return _types(args[:carries]) + [
            ArrayType((length, *row.shape), row.dtype) for row in body.outputs[carries:]
        ]

    def reference_all(
        self, *args: Data, body: Graph, length: int, carries: int, stacks: int, reverse: bool
    ) -> list[Data]:
        state, fixed = list(args[:carries]), args[carries + stacks :]
        stacked = [np.empty((length, *row.shape), row.dtype.numpy) for row in body.outputs[carries:]]  # type: ignore[type-var]
        for turn in range(length)[:: -1 if reverse else 1]:
            outputs = run(
                body, [*state, *(stack[turn, ...] for stack in args[carries : carries + stacks]), *fixed]
            )
            state = outputs[:carries]
            for stack, row in zip(stacked, outputs[carries:], strict=True):
                stack[turn] = row
        return state + stacked

    def jvp_all(
        self, work: Differentiation, node: Node, args: Sequence[Node], tangents: Sequence[Tangent]
    ) -> Derivative:
        body, carries, stacks = (node.attrs[name] for name in ("body", "carries", "stacks"))
        tangents = _with_every_carry(args, tangents, carries)
        derived, given = work.of(body, tangents), [*args, *filter(None, tangents)]
        count, outputs = len(args), len(node.results)
        # Positions in the derived body, which has all values before all tangents.
        moving, rows = (count + sum(map(bool, tangents[:end])) for end in (carries, carries + stacks))
        state, state_out = range(count, moving), range(outputs, outputs + moving - count)
        taken = [*range(carries, carries + stacks), *range(moving, rows)]
        fixed = [*range(carries + stacks, count), *range(rows, len(given))]
        tangent_rows = range(state_out.stop, len(derived.outputs))
        if work.transposable:
            saving = replace(body, outputs=(*body.outputs, *body.inputs[:carries]))
            first = work.apply(self, *args, **{**node.attrs, "body": saving})
            values, given[:carries] = first[:outputs], first[outputs:]
            inputs, produced = [*state, *range(carries), *taken, *fixed], [*state_out, *tangent_rows]
            shape = {"carries": len(state), "stacks": carries + len(taken)}
        else:
            inputs = [*range(carries), *state, *taken, *fixed]
            produced = [*range(carries), *state_out, *range(carries, outputs), *tangent_rows]
            shape = {"carries": carries + len(state), "stacks": len(taken)}
        attrs = {**node.attrs, **shape, "body": _reordered(derived, inputs, produced)}
        found = dict(zip(produced, work.apply(self, *(given[i] for i in inputs), **attrs), strict=True))
        if not work.transposable:
            values = [found[i] for i in range(outputs)]
        return values, distribute(
            (found[i] for i in (*state_out, *tangent_rows)), map(is_inexact, node.results)
        )

    def transpose_all(
        self, work: Construction, node: Node, cotangents: Sequence[Node], linear: Sequence[bool]
    ) -> Sequence[Tangent]:
        """A scan the other way, which also carries the running sums for the fixed operands."""
        body, carries, stacks = (node.attrs[name] for name in ("body", "carries", "stacks"))
        linear = [*[True] * carries, *linear[carries:]]
        adjoint, end = transpose(body, linear), carries + stacks
        known = [not flag for flag in linear]
        sums = [arg.like(0) for arg in select(node.args[end:], linear[end:])]
        rows, fixed = select(node.args[:end], known[:end]), select(node.args[end:], known[end:])
        groups = [cotangents[:carries], sums, rows, cotangents[carries:], fixed]
        stacked = sum(linear[carries:end])

        def turn(inner: Construction, inputs: list[Node]) -> list[Node]:
            remaining = iter(inputs)
            state, so_far, row, seeds, constants = ([next(remaining) for _ in group] for group in groups)
            pulled = inner.inline(adjoint, [*row, *constants, *state, *seeds])
            added = [a + b for a, b in zip(so_far, pulled[carries + stacked :], strict=True)]
            return [*pulled[:carries], *added, *pulled[carries : carries + stacked]]

        types = [ArrayType(x.shape[i in (2, 3) :], x.dtype) for i, group in enumerate(groups) for x in group]
        attrs = {
            "carries": carries + len(sums),
            "stacks": len(rows) + len(groups[3]),
            "reverse": not node.attrs["reverse"],
        }
        found = work.apply(
            self,
            *(x for group in groups for x in group),
            body=build(types, turn),
            length=node.attrs["length"],
            **attrs,
        )
        return distribute(
            [*found[:carries], *found[carries + len(sums) :], *found[carries : carries + len(sums)]], linear
        )

    def batch_all(
        self, work: Batching, node: Node, args: Sequence[Node], batched: Sequence[bool]
    ) -> list[Node]:
        carries, end = node.attrs["carries"], node.attrs["carries"] + node.attrs["stacks"]
        stacks = [
            _swap_leading(arg) if flag else arg
            for arg, flag in zip(args[carries:end], batched[carries:end], strict=True)
        ]
        body, settled = work.settle(node.attrs["body"], batched, carries)
        state = work.widen(
            args[:carries], [had == has for had, has in zip(batched[:carries], settled, strict=False)]
        )
        found = work.apply(self, *state, *stacks, *args[end:], **{**node.attrs, "body": body})
        rows = zip(found[carries:], has_axis(found, node.results)[carries:], strict=True)
        return [*found[:carries], *(_swap_leading(stack) if flag else stack for stack, flag in rows)]


def _swap_leading(x: Node) -> Node:
    return views.permute(x, axes=(1, 0, *range(2, len(x.shape))))


def _with_every_carry(args: Sequence[Node], tangents: Sequence[Tangent], carries: int) -> list[Tangent]:
    """Any floating carry may gain a tangent in some later turn, so each starts with one."""
    pairs = zip(args[:carries], tangents, strict=False)
    return [
        *(tangent or (arg.like(0) if is_inexact(arg) else None) for arg, tangent in pairs),
        *tangents[carries:],
    ]


class While(Opaque):
    """`while test(*state, *fixed): state = body(*state, *fixed)`."""

    def infer_all(self, rules: Rules, *args: Typed, test: Graph, body: Graph) -> list[ArrayType]:
        require_guards(rules, test, body)
        return _types(args[: len(body.outputs)])

    def reference_all(self, *args: Data, test: Graph, body: Graph) -> list[Data]:
        state, fixed = list(args[: len(body.outputs)]), args[len(body.outputs) :]
        while run(test, [*state, *fixed])[0]:
            state = run(body, [*state, *fixed])
        return state

    def jvp_all(
        self, work: Differentiation, node: Node, args: Sequence[Node], tangents: Sequence[Tangent]
    ) -> Derivative:
        test, body, count = node.attrs["test"], node.attrs["body"], len(node.results)
        if work.transposable:
            counted = self._as_scan(work, node, args)
            return scan.jvp_all(work, counted, args, tangents)
        tangents = _with_every_carry(args, tangents, count)
        given, moving = [*args, *filter(None, tangents)], len(args) + sum(map(bool, tangents[:count]))
        order = [
            *range(count),
            *range(len(args), moving),
            *range(count, len(args)),
            *range(moving, len(given)),
        ]
        derived = work.of(body, tangents)
        wider_test = build(_types(given), lambda inner, inputs: inner.inline(test, inputs[: len(args)]))
        attrs = {
            name: _reordered(g, order, range(len(g.outputs)))
            for name, g in (("test", wider_test), ("body", derived))
        }
        both = work.apply(self, *(given[i] for i in order), **attrs)
        return both[:count], distribute(both[count:], map(is_inexact, node.results))

    def _as_scan(self, work: Construction, node: Node, args: Sequence[Node]) -> Node:
        """Run the loop once just to count its turns, so that a scan can store each turn's state.

        Each turn still asks `test`, so more turns would do no harm. That lets a batch share one count.
        """
        test, body, count = node.attrs["test"], node.attrs["body"], len(node.results)
        zero = full(ArrayType((), int64), 0)
        types = [zero.type, *_types(args)]
        counting = {
            "test": build(types, lambda inner, inputs: inner.inline(test, inputs[1:])),
            "body": build(types, lambda inner, inputs: [inputs[0] + 1, *inner.inline(body, inputs[1:])]),
        }
        turns = computed_symbol()
        work.keep(define_size(work.apply(self, zero, *args, **counting)[0], symbol=turns, at_least=True))
        stay = build(types[1:], lambda inner, inputs: inputs[:count])
        guarded = build(
            types[1:],
            lambda inner, inputs: inner.apply(
                cond, *inner.inline(test, inputs), *inputs, then=body, otherwise=stay
            ),
        )
        return scan(*args, body=guarded, length=turns, carries=count, stacks=0, reverse=False)

    def batch_all(
        self, work: Batching, node: Node, args: Sequence[Node], batched: Sequence[bool]
    ) -> list[Node]:
        """Go on while any member does. Those that have finished keep their state."""
        count = len(node.results)
        body, settled = work.settle(node.attrs["body"], batched, count)
        test = work.of(node.attrs["test"], settled, [False])
        if not test.outputs[0].shape:  # all take the same number of turns
            state = work.widen(
                args[:count], [had == has for had, has in zip(batched[:count], settled, strict=False)]
            )
            return work.apply(self, *state, *args[count:], test=test, body=body)
        if self.is_effect(node):  # a member mustn't fail in a turn that it doesn't take
            return work.one_by_one(node, args, batched)
        test, body = (
            work.of(node.attrs[name], [*[True] * count, *batched[count:]]) for name in ("test", "body")
        )
        operands = [*work.widen(args[:count], batched[:count]), *args[count:]]

        def any_goes_on(inner: Construction, inputs: list[Node]) -> list[Node]:
            return [reductions.any_(inner.inline(test, inputs)[0], axes=(0,))]

        def turn(inner: Construction, inputs: list[Node]) -> list[Node]:
            return _per_member(inner.inline(test, inputs)[0], inner.inline(body, inputs), inputs[:count])

        return work.apply(
            self, *operands, test=build(_types(operands), any_goes_on), body=build(_types(operands), turn)
        )


cond = Cond("cond")
scan = Scan("scan")
while_ = While("while")
