"""Python's statements, variables and calls, and with them a whole kernel."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ferrule.array import conversion
from ferrule.dtypes import DType, int64
from ferrule.dtypes.promotion import promote
from ferrule.errors import Site
from ferrule.ir import nodes as ir
from ferrule.ir.rewrite import const, headroom, op
from ferrule.ir.verify import Fault
from ferrule.ir.verify.limits import MAX_NESTING, MAX_STATEMENTS
from ferrule.kernels.declarations import BufferType
from ferrule.kernels.frontend.expressions import Expressions, is_constant, unsupported
from ferrule.kernels.frontend.placement import declare_variables
from ferrule.kernels.frontend.source import MISSING, Helper, Source
from ferrule.kernels.frontend.values import (
    Memory,
    Number,
    Refusal,
    Type,
    dtype_of,
    fitted,
    is_literal,
    number,
)

MAX_CALLS = 32
_MAX_PASSES = 16

#: A variable: the calls that lead to its function, and its name there.
_Key = tuple[tuple[int, ...], str]


@dataclass
class Translation:
    kernel: ir.Kernel
    #: The statements that have these faults are missing from the kernel.
    faults: list[Fault]
    #: What was read from outside the function, each with the way to read it again.
    watched: list[tuple[Callable[[], Any], Any]]

    def is_current(self) -> bool:
        return all(
            (now := read()) is then or (type(now) is type(then) and _is_same(now, then))
            for read, then in self.watched
        )


def _is_same(a: Any, b: Any) -> bool:
    return hasattr(a, "__float__") and not hasattr(a, "__len__") and repr(a) == repr(b)


@headroom()
def translate(source: Source, workgroup: tuple[int, ...]) -> Translation:
    """A variable may get its type from a later line than its first use, so this goes round until none does."""
    settled: dict[_Key, Type] = {}
    for _ in range(_MAX_PASSES):
        before = dict(settled)
        translation = _Translator(ir.Kernel(source.name, workgroup, (), (), ()), source, settled).run()
        if settled == before:
            break
    return translation


class _TooLarge(Exception):
    pass


@dataclass
class _Frame:
    """One call of a function."""

    source: Source
    path: tuple[int, ...]
    #: The region that `return` leaves, and what follows the names of its variables.
    region: str
    suffix: str
    #: The names that stand for a constant or a buffer; the variables; and those that a refusal has left out.
    constants: dict[str, Any] = field(default_factory=dict)
    types: dict[str, Type] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    #: The regions that `break` and `continue` leave, and the name that the loop counts in.
    loops: list[tuple[str, str, str | None]] = field(default_factory=list)
    #: How many values it returns, if they are a tuple.
    results: int | None = None


class _Translator(Expressions):
    def __init__(self, kernel: ir.Kernel, source: Source, settled: dict[_Key, Type]) -> None:
        super().__init__(kernel)
        self.settled = settled
        self.frame = _Frame(source, (), source.name, "")
        self.faults: list[Fault] = []
        self.watched: dict[Hashable, tuple[Callable[[], Any], Any]] = {}
        #: The variables that were read before any line assigned them, and the regions that something exits.
        self.early: set[_Key] = set()
        self.exited: set[str] = set()
        self.nesting = 0

    def run(self) -> Translation:
        source, scalars = self.frame.source, []
        self.site = Site(source.file, source.tree.lineno)
        for position, name in enumerate(source.signature.parameters):
            with self.refusals([name]):
                scalars += self.parameter(name, source.annotations.get(name), position)
        body: ir.Block = ()
        try:
            body = self.collect(lambda: self.block(source.tree.body))[0]
        except _TooLarge as limit:
            self.faults = [Fault(*limit.args)]
        body = declare_variables(body, {var.name for var in scalars})
        buffers = tuple(replace(m.buffer, rank=m.rank or m.least_rank) for m in self.buffers.values())
        top = ir.Region(source.name, body, site=self.site)
        return Translation(
            replace(self.kernel, buffers=buffers, scalars=tuple(scalars), body=(top,)),
            self.faults,
            [*self.watched.values()],
        )

    def parameter(self, name: str, annotation: Any, position: int) -> list[ir.Var]:
        kind = self.frame.source.signature.parameters[name].kind
        if annotation is None or kind.name.startswith("VAR_"):
            raise Refusal("V212", f"the parameter {name} needs a type such as k.In[fr.float32] or fr.int64")
        if not isinstance(annotation, BufferType):
            self.frame.types[name] = Type(dtype_of(annotation), False)
            return [self.variable(name)]
        dtype = dtype_of(annotation.element, "V022" if annotation.access in ("read", "uniform") else "V110")
        predicate = annotation.predicate.expr if annotation.predicate else None
        buffer = ir.Buffer(
            name, dtype, annotation.access, binding=position, usage=annotation.usage, predicate=predicate
        )
        self.frame.constants[name] = self.add_buffer(buffer, annotation.rank)
        return []

    @contextlib.contextmanager
    def refusals(self, names: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.frame.refused.update(names)
            if refusal.code:
                self.faults.append(Fault(refusal.code, refusal.message, self.site))

    def watch(self, read: Callable[[], Any], key: Hashable = None) -> Any:
        self.watched[key or read] = (read, value := read())
        return value

    def variable(self, name: str) -> ir.Var:
        return ir.Var(name + self.frame.suffix, self.frame.types[name].dtype)

    def name(self, name: str) -> Any:
        frame, key = self.frame, (self.frame.path, name)
        if name not in frame.source.bindings and not name.startswith("."):
            if (value := self.watch(functools.partial(frame.source.lookup, name), (frame.source, name))) is MISSING:
                raise Refusal("V066", f"{name} isn't defined")
            return value
        if name in frame.constants:
            return frame.constants[name]
        if name not in frame.types and frame.loops:
            self.early.add(key)
            if key in self.settled:
                frame.types[name] = self.settled[key]
        if name not in frame.types:
            raise Refusal(None if name in frame.refused else "V066", f"{name} is read before it is assigned")
        return Number(self.variable(name), frame.types[name].weak)

    def bind(self, name: str, value: Any, *, rounding: bool = False) -> None:
        frame = self.frame
        if isinstance(held := frame.constants.get(name), Memory):
            code = "V119" if held.buffer.is_constant else "V120"
            raise Refusal(code, f"{name} is a buffer: assign to its elements, as in {name}[i] = value")
        if any(name == counter for _, _, counter in frame.loops):
            raise Refusal("V011", f"the loop variable {name} is assigned")
        if frame.source.bindings[name] == 1 and name not in frame.types and not isinstance(value, Number):
            frame.constants[name] = self.frozen(value)
        elif isinstance(value, Memory):
            frame.constants[name] = value
        else:
            self.assign(name, value, rounding=rounding)

    def assign(self, name: str, value: Any, *, rounding: bool = False) -> None:
        frame, key = self.frame, (self.frame.path, name)
        given = (
            Type(conversion.dtype_of(value), True)
            if is_literal(value)
            else Type(number(value).dtype, number(value).weak)
        )
        if name not in frame.types:
            frame.types[name] = self.settled.get(key, given)
            if key in self.early:
                self.settled.setdefault(key, given)
        if (old := frame.types[name]).weak and old != given:
            new = Type(promote((), (old.dtype, given.dtype)), True) if given.weak else given
            if new != old:
                frame.types[name] = self.settled[key] = new
        var = self.variable(name)
        expr = fitted(value, var.dtype, "V045", rounding=rounding)
        if (
            frame.source.bindings[name] == 1
            and var.dtype is int64
            and _is_short(expr)
            and _is_short(size := self.size(Number(expr)))
        ):
            self.definitions[var.name] = size
        self.emit(ir.Assign, var, expr)

    def store(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                if not isinstance(value, tuple) or len(value) != len(targets):
                    raise Refusal("V212", f"there aren't {len(targets)} values to unpack")
                for inner, item in zip(targets, self.frozen(value), strict=True):
                    self.store(inner, item)
            case ast.Subscript(owner, index):
                self.write(self.destination(owner), self.value(index), value)
            case _:
                raise unsupported(target)

    def destination(self, node: ast.expr) -> Memory:
        try:
            memory = self.value(node)
        except Refusal as refusal:
            raise Refusal("V064", refusal.message) if refusal.code == "V066" else refusal from None
        if not isinstance(memory, Memory):
            raise Refusal("V064", f"{ast.unparse(node)} isn't a buffer of this kernel")
        return memory

    def write(self, memory: Memory, index: Any, value: Any) -> None:
        stored = fitted(value, memory.buffer.dtype, "V121", rounding=True)
        self.emit(ir.Store, memory.buffer.name, self.index(memory, index), (stored,))

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for previous, node in zip([None, *statements], statements, strict=False):
            self.site = Site(self.frame.source.file, node.lineno)
            if isinstance(previous, ast.Return | ast.Break | ast.Continue):
                return self.faults.append(
                    Fault("V112", "this statement follows an exit, and never runs", self.site)
                )
            if self.count > 4 * MAX_STATEMENTS:
                raise _TooLarge("V019", f"the kernel has over {MAX_STATEMENTS:,} statements", self.site)
            with self.refusals(_assigned(node)):
                self.statement(node)
            if isinstance(node, ast.If) and self.out and isinstance(self.out[-1], ir.Exit):
                return  # a branch on a constant has left

    def nested(self, write: Callable[[], object]) -> ir.Block:
        if self.nesting >= MAX_NESTING:
            raise _TooLarge("V018", f"statements nest over {MAX_NESTING} deep", self.site)
        self.nesting += 1
        try:
            return self.collect(write)[0]
        finally:
            self.nesting -= 1

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                self.hint = targets[0].id if isinstance(targets[0], ast.Name) else ""
                result = self.value(value) if len(targets) == 1 else self.frozen(self.value(value))
                for target in targets:
                    self.store(target, result)
            case ast.AnnAssign(ast.Name(name), annotation, value) if value is not None:
                self.frame.types.setdefault(name, Type(dtype_of(self.value(annotation)), False))
                self.bind(name, self.value(value), rounding=True)
            case ast.AugAssign(ast.Name(name), sign, value):
                self.bind(name, self.operate(sign, self.name(name), self.value(value)), rounding=True)
            case ast.AugAssign(ast.Subscript(owner, index), sign, value):
                memory, position = self.destination(owner), self.value(index)
                self.write(
                    memory, position, self.operate(sign, self.item(memory, position), self.value(value))
                )
            case ast.Expr(value):
                self.value(value)
            case ast.If(test, then, otherwise):
                if is_constant(condition := self.value(test)):
                    return self.block(then if condition else otherwise)
                blocks = (self.nested(functools.partial(self.block, side)) for side in (then, otherwise))
                self.emit(ir.If, self.truth(condition), *blocks)
            case ast.For(ast.Name(name), ast.Call(callee, args, [])) if self.value(callee) is range:
                self.counted(node, name, [*map(self.value, args)])
            case ast.While(test):
                self.loop(
                    node, None, lambda leave: self.test(test, leave), lambda body: self.emit(ir.Loop, body)
                )
            case ast.With([ast.withitem(context, None)], body) if isinstance(
                region := self.value(context), ir.Region
            ):
                # Its name must not catch a `return`, which leaves a region named after the kernel.
                name = region.name + "." * (region.name == self.kernel.name)
                self.emit(ir.Region, name, self.collect(lambda: self.block(body))[0], region.exclusive)
            case ast.Break() | ast.Continue():
                broken, continued, _ = self.frame.loops[-1]
                self.leave(broken if isinstance(node, ast.Break) else continued)
            case ast.Return(value):
                self.give(None if value is None else self.value(value))
            case ast.Assert(test):
                self.emit(ir.Require, self.truth(self.value(test)), ast.unparse(test))
            case ast.Pass():
                pass
            case _:
                raise unsupported(node)

    def leave(self, region: str) -> None:
        self.exited.add(region)
        self.emit(ir.Exit, region)

    def within(self, region: str, write: Callable[[], object]) -> None:
        """The region is left out if nothing exits it."""
        block, _ = self.collect(write)
        if region in self.exited:
            self.emit(ir.Region, region, block)
        else:
            self.out += block

    def test(self, test: ast.expr, leave: str) -> None:
        if not is_constant(condition := self.value(test)):
            if (holds := self.truth(condition)).dtype.kind != "b":
                raise Refusal("V123", f"the condition is {holds.dtype}, not bool")
            self.emit(ir.If, op("invert", holds), self.collect(lambda: self.leave(leave))[0])
        elif not condition:
            self.emit(ir.If, self.truth(True), self.collect(lambda: self.leave(leave))[0])

    def counted(self, node: ast.For, name: str, args: list[Any]) -> None:
        if not 1 <= len(args) <= 3:
            raise Refusal("V020", f"range is given {len(args)} arguments")
        start, stop, step = map(self.integer, (0, *args, 1) if len(args) == 1 else (*args, 1)[:3])
        position: ir.Expr
        position = counter = self.temporary(int64)
        if isinstance(step, ir.Const) and step.value < 0 and start.dtype is stop.dtype is step.dtype is int64:
            # Counting down is counting up in the complements, which can't overflow.
            start, stop, position = (op("invert", x) for x in (start, stop, position))
            step = const(min(-step.value, 2 * ir.RANGE_LIMIT))
        if name in self.frame.constants:
            self.bind(name, Number(position))
        self.loop(
            node,
            name,
            lambda leave: self.assign(name, Number(position)),
            lambda body: self.emit(ir.For, counter, start, stop, step, body),
        )

    def loop(
        self,
        node: ast.For | ast.While,
        name: str | None,
        head: Callable[[str], object],
        finish: Callable[[ir.Block], object],
    ) -> None:
        number = self.temporary(int64).name
        broken, ended, continued = (word + number for word in ("break", "end", "continue"))

        def iteration() -> None:
            head(ended)
            self.within(continued, lambda: self.block(node.body))

        def repeat() -> None:
            self.frame.loops.append((broken, continued, name))
            self.loops += 1
            try:
                finish(self.nested(iteration))
            finally:
                self.frame.loops.pop()
                self.loops -= 1

        def whole() -> None:
            self.within(ended, repeat)
            self.block(node.orelse)

        self.within(broken, whole)

    def give(self, value: Any) -> None:
        if value is not None and not self.frame.path:
            raise Refusal("V212", "a kernel returns nothing: store its results in an Out buffer")
        if value is not None:
            self.frame.results = len(value) if isinstance(value, tuple) else None
            for position, item in enumerate(value if isinstance(value, tuple) else (value,)):
                self.assign(f".result{position}", item)
        self.leave(self.frame.region)

    def inline(self, helper: Helper, call: ast.Call, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        source, outer, site, depth = helper.source, self.frame, self.site, self.depth
        if len(outer.path) >= MAX_CALLS:
            raise _TooLarge("V018", f"calls nest over {MAX_CALLS} deep, at {source.name}", site)
        try:
            bound = source.signature.bind(*args, **keywords)
        except TypeError as error:
            raise Refusal("V020", f"{source.name}: {error}") from None
        bound.apply_defaults()
        given = {name: self.argument(helper, name, value) for name, value in bound.arguments.items()}
        suffix = self.temporary(int64).name
        self.frame, self.depth = _Frame(source, (*outer.path, id(call)), source.name + suffix, suffix), 0
        try:
            for name, value in given.items():
                self.bind(name, value)
            return self.argument(helper, "return", self.body(source.tree.body))
        finally:
            self.frame, self.site, self.depth = outer, site, depth

    def argument(self, helper: Helper, name: str, value: Any) -> Any:
        """The value as the helper's annotation has it, if there is one."""
        wanted = helper.source.annotations.get(name)
        if isinstance(wanted, BufferType):
            writes = wanted.access not in ("read", "uniform")
            if (
                not isinstance(value, Memory)
                or value.buffer.dtype != wanted.element
                or (writes and value.buffer.is_constant)
            ):
                raise Refusal("V022", f"{name} of {helper.source.name} is given another kind of buffer")
        elif isinstance(wanted, DType) or wanted in (int, float, bool):
            dtype = dtype_of(wanted)
            if (expr := fitted(value, dtype, "V022", rounding=False)).dtype is not dtype:
                raise Refusal("V022", f"{name} of {helper.source.name} is {dtype}, not {expr.dtype}")
            return value if is_literal(value) and not isinstance(wanted, DType) else Number(expr)
        return value

    def body(self, statements: list[ast.stmt]) -> Any:
        """What a helper returns. If only its last line does, that may be a constant or a buffer too."""
        frame, last = self.frame, statements[-1]
        returns = [
            node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Return)
        ]
        if returns == [last] and isinstance(last, ast.Return):
            self.block(statements[:-1])
            self.site = Site(frame.source.file, last.lineno)
            with self.refusals([]):
                return None if last.value is None else self.value(last.value)
            raise Refusal(None)
        self.within(frame.region, lambda: self.block(statements))
        if frame.results is not None:
            return tuple(self.name(f".result{position}") for position in range(frame.results))
        return self.name(".result0") if ".result0" in frame.types else None


def _assigned(node: ast.stmt) -> Iterator[str]:
    yield from (n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def _is_short(expr: ir.Expr) -> bool:
    return sum(1 for _ in ir.parts(expr)) <= 32
