"""What must hold along every path: how often a buffer is used, and that transfers and waits pair up.

Both are counts. For each buffer with a usage, and each tag, one pass follows the least and the greatest
count that any path has at a point. A tag counts 1 while its transfer is in flight.
"""

from __future__ import annotations

from ferrule.ir import nodes as ir
from ferrule.ir.verify.declarations import USAGES
from ferrule.ir.verify.report import Findings

#: No rule tells higher counts apart.
_MANY = 2

#: The counts by ("buffer" or "tag", name), where they aren't (0, 0). None where no path leads.
_State = dict[tuple[str, str], tuple[int, int]] | None


def check_paths(findings: Findings) -> None:
    paths = _Paths(findings)
    end = paths.block(findings.kernel.body, {})
    for (code, _), (message, where) in paths.faults.items():
        findings.add(code, message, where)
    if end is None:
        return
    for tag, transfers in paths.transfers.items():
        if ("tag", tag) in end:
            findings.add(
                "V205", f"the transfer {tag!r} isn't waited for on every path", next(iter(transfers.values()))
            )
    for name, usage in paths.usages.items():
        (low, high), (least, most) = end.get(("buffer", name), (0, 0)), USAGES[usage]
        if low < least or high > most:
            how = "isn't used" if low < least else "is used more than once"
            findings.add("V070", f"{name} is {usage}, but on some path it {how}")


def _join(a: _State, b: _State) -> _State:
    if a is None or b is None or a is b:
        return b if a is None else a
    pairs = ((key, a.get(key, (0, 0)), b.get(key, (0, 0))) for key in a | b)
    return {key: (min(x[0], y[0]), max(x[1], y[1])) for key, x, y in pairs}


def _touched(statement: ir.Statement) -> list[tuple[str, bool]]:
    """Each use of a buffer, and whether it writes."""
    uses = [(expr.buffer, False) for expr in ir.subexpressions(statement) if isinstance(expr, ir.Load)]
    if isinstance(statement, ir.Store | ir.Atomic | ir.LoadRun | ir.Dispatch):
        uses.append((statement.buffer, isinstance(statement, ir.Store | ir.Atomic)))
    elif isinstance(statement, ir.Transfer | ir.Collective):
        uses += [(statement.source, False), (statement.destination, True)]
    return uses


class _Paths:
    def __init__(self, findings: Findings) -> None:
        kernel = findings.kernel
        self.usages = {b.name: b.usage for b in kernel.buffers if b.usage is not None and b.usage in USAGES}
        self.transfers: dict[str, dict[tuple[str, str], ir.Transfer]] = {}
        self.faults: dict[tuple[str, int], tuple[str, ir.Statement]] = {}
        self.exits: dict[str, _State] = {}
        # What each loop made of a state. Without it nested loops would take exponential time.
        self.known: dict[tuple[int, frozenset[object]], tuple[_State, dict[str, _State]]] = {}

    def block(self, block: ir.Block, state: _State) -> _State:
        for statement in block:
            if state is not None:
                state = self.statement(statement, self.uses(statement, state))
        return state

    def uses(self, statement: ir.Statement, state: _State) -> _State:
        assert state is not None
        for name, writes in _touched(statement):
            for tag in (tag for kind, tag in state if kind == "tag"):
                if any(name == to or (writes and name == source) for source, to in self.transfers[tag]):
                    self.add("V207", f"{name} is touched while the transfer {tag!r} is in flight", statement)
            if name in self.usages:
                low, high = state.get(("buffer", name), (0, 0))
                state = state | {("buffer", name): (min(low + 1, _MANY), min(high + 1, _MANY))}
        return state

    def add(self, code: str, message: str, where: ir.Statement) -> None:
        self.faults[code, id(where)] = (message, where)

    def statement(self, statement: ir.Statement, state: _State) -> _State:
        assert state is not None
        match statement:
            case ir.Transfer(tag=tag) if tag:
                if ("tag", tag) in state:
                    self.add("V206", f"the transfer {tag!r} may still be in flight", statement)
                self.transfers.setdefault(tag, {})[statement.source, statement.destination] = statement
                return state | {("tag", tag): (1, 1)}
            case ir.Wait(tag) if tag:
                if not state.get(("tag", tag), (0, 0))[0]:
                    self.add("V204", f"on some path no transfer {tag!r} is in flight here", statement)
                return {key: counts for key, counts in state.items() if key != ("tag", tag)}
            case ir.If(_, then, otherwise):
                return _join(self.block(then, state), self.block(otherwise, state))
            case ir.Exit(region):
                self.exits[region] = _join(self.exits.get(region), state)
                return None
            case ir.Region(name, body):
                outer = self.exits.pop(name, None)
                end = _join(self.block(body, state), self.exits.get(name))
                self.exits[name] = outer
                return end
            case ir.For() | ir.Loop():
                key, outside = (id(statement), frozenset(state.items())), self.exits
                if key not in self.known:
                    self.exits = {}
                    self.known[key] = (self.loop(statement, state), self.exits)
                end, exits = self.known[key]
                self.exits = {name: _join(outside.get(name), exits.get(name)) for name in outside | exits}
                return end
        return state

    def loop(self, loop: ir.For | ir.Loop, state: _State) -> _State:
        bounds = [e.value for e in ir.expressions(loop) if isinstance(e, ir.Const) and type(e.value) is int]
        if len(bounds) == 3 and bounds[2] > 0:
            for _ in range(*bounds)[: _MANY + 1]:
                state = self.block(loop.body, state)
            return state
        while (following := _join(state, self.block(loop.body, state))) != state:
            state = following
        return state if isinstance(loop, ir.For) else None
