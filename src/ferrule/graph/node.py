"""Nodes, and the primitives that make them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ferrule.dtypes import DType, as_dtype
from ferrule.errors import DTypeError, Site
from ferrule.errors.sites import user_site
from ferrule.shapes import Dim, Expr, Guard, Shape, Symbol, divisions, product, proves_at_most, substitute

Data = NDArray[Any]

#: Every primitive by name. Graphs are printed and keyed by these names.
PRIMITIVES: dict[str, Primitive] = {}

_serials = itertools.count()
_KIND_NAMES = {
    "b": "bool",
    "i": "signed integer",
    "u": "unsigned integer",
    "f": "real floating",
    "c": "complex",
}


class Typed(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.token}[{', '.join(map(str, self.shape))}]"


class Node:
    """One array in a graph. Nodes never change, and each is newer than its arguments."""

    __slots__ = ("args", "attrs", "dtype", "guards", "primitive", "serial", "shape", "site")

    def __init__(
        self,
        primitive: Primitive,
        args: tuple[Node, ...],
        attrs: Mapping[str, Any],
        result: ArrayType,
        guards: tuple[Guard, ...] = (),
        site: Site | None = None,
    ) -> None:
        self.primitive = primitive
        self.args = args
        self.attrs = attrs
        self.shape, self.dtype = result
        self.guards = guards
        self.site = site
        self.serial = next(_serials)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_sizes(self, values: Mapping[Symbol, Dim]) -> Node:
        attrs = {name: _substituted(value, values) for name, value in self.attrs.items()}
        result = ArrayType(_substituted(self.shape, values), self.dtype)
        return Node(self.primitive, self.args, attrs, result, site=self.site)

    def __repr__(self) -> str:
        return f"<{self.primitive.name} {self.type}>"


class Rules:
    """What a shape rule uses to state the relations that it needs between sizes."""

    def __init__(self, instruction: str) -> None:
        self.instruction = instruction
        self.guards: list[Guard] = []

    def require(self, guard: Guard) -> None:
        """A proved relation vanishes, an impossible one raises, and the rest wait for the call."""
        verdict = guard.decide()
        if not verdict:
            guard = replace(guard, instruction=self.instruction, site=user_site())
            if verdict is False:
                raise guard.error()
            self.guards.append(guard)

    def same(self, left: Dim, right: Dim, why: Callable[[], str], fix: str) -> Dim:
        """Require two sizes to be equal, and give the more definite one."""
        if left != right:
            self.require(Guard(left, "==", right, why(), fix))
        return right if isinstance(right, int) else left

    def sizes(self, shape: Shape) -> Shape:
        for size in shape:
            if not isinstance(size, int) or size < 0:
                self.defined(size)
                self.require(Guard(size, "sizes"))
        return shape

    def defined(self, size: Dim) -> None:
        if any(not proves_at_most(1, call.args[1]) for call in divisions(size)):
            self.require(Guard(size, "exists"))

    def kind(self, dtype: DType, kinds: str) -> None:
        if dtype.kind not in kinds:
            raise DTypeError(
                f"{dtype} isn't accepted here, only {' or '.join(_KIND_NAMES[kind] for kind in kinds)} dtypes",
                dtypes=(dtype,),
                fix="convert the array with fr.astype",
            )


class Primitive:
    """An operation that the compiler knows. Everything else is written in terms of these.

    Operands arrive already promoted and broadcast. Attributes are hashable; sizes in them may be symbolic.
    """

    #: It can fail at run time, so it runs even if nothing uses its result.
    can_fail = False

    def __init__(self, name: str) -> None:
        self.name = name
        PRIMITIVES[name] = self

    # Each subclass narrows these two to its own operands and attributes.
    def infer(self, rules: Rules, /, *args: Any, **attrs: Any) -> ArrayType:
        """The shape rule."""
        raise NotImplementedError

    def reference(self, /, *args: Any, **attrs: Any) -> Data:
        """The meaning, in NumPy. Eager mode runs this, and compiled code is tested against it."""
        raise NotImplementedError

    def __call__(self, *args: Node, **attrs: Any) -> Node:
        rules = Rules(self.name)
        result = self.infer(rules, *args, **attrs)
        return Node(self, args, attrs, result, tuple(rules.guards), user_site())

    def run(self, *args: Data, **attrs: Any) -> Data:
        """Check the operands as a graph would, then compute."""
        self.infer(Rules(self.name), *(ArrayType(arg.shape, as_dtype(arg.dtype)) for arg in args), **attrs)
        with np.errstate(all="ignore"):
            return np.asarray(self.reference(*args, **attrs))

    def __repr__(self) -> str:
        return self.name


def _substituted(value: Any, values: Mapping[Symbol, Dim]) -> Any:
    if isinstance(value, tuple):
        return tuple(_substituted(item, values) for item in value)
    return substitute(value, values) if isinstance(value, Expr) else value


def sizes_in(value: Any) -> list[Expr]:
    """The symbolic sizes in an attribute or shape."""
    if isinstance(value, tuple):
        return [size for item in value if type(item) is not int for size in sizes_in(item)]
    return [value] if isinstance(value, Expr) else []


def reachable(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, each after its arguments."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for arg in pending.pop().args:
            if arg not in seen:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=lambda node: node.serial)


def shown(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"
