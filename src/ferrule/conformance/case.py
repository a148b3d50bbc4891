"""One operation on given operands, and many of them as one program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.array.core import Array
from ferrule.array.dispatch import apply, apply_all
from ferrule.dtypes import DType, as_dtype
from ferrule.errors import DTypeError
from ferrule.graph import PRIMITIVES, Data, Graph, construction
from ferrule.graph.opaque import Opaque
from ferrule.transforms.jit import jit
from ferrule.transforms.staging import stage, take_apart


@dataclass(frozen=True, eq=False)
class Case:
    #: That of a primitive or a library kernel.
    name: str
    fn: Callable[..., Any]
    args: Sequence[Data]
    #: The error that floats may have, NumPy's own included. Other results must be equal.
    ulps: float = 0
    #: Gives the result, in place of the references of the primitives that `fn` applies.
    oracle: Callable[..., Any] | None = None
    #: Whether the sign of a zero is defined.
    signed_zeros: bool = True
    #: `fn` reads values as it goes, so it runs eagerly and has no graph.
    eager: bool = False

    @functools.cached_property
    def graph(self) -> Graph:
        return stage(self.fn, self.args).graph

    def is_served(self, held: Container[DType]) -> bool:
        """Whether the primitive takes these dtypes, and the device stores its operands and results."""
        if self.eager:
            return all(as_dtype(x.dtype) in held for x in self.args)
        try:
            return all(node.dtype in held for node in (*self.graph.inputs, *self.graph.outputs))
        except DTypeError:
            return False

    def expected(self) -> list[Data]:
        if self.oracle is None:
            return construction.run(self.graph, self.args)
        return [*map(np.asarray, take_apart(self.oracle(*self.args))[0])]


def applying(name: str, *args: Data, ulps: float = 0, signed_zeros: bool = True, **attrs: Any) -> Case:
    """The case of one primitive alone."""
    primitive = PRIMITIVES[name]
    call: Any = apply_all if isinstance(primitive, Opaque) else apply
    return Case(name, functools.partial(call, primitive, **attrs), args, ulps, None, signed_zeros)


@dataclass(frozen=True)
class Batch:
    group: str
    dtype: DType
    cases: Sequence[Case]

    @property
    def eager(self) -> bool:
        return any(case.eager for case in self.cases)

    @functools.cached_property
    def args(self) -> list[Data]:
        """Operands that cases share are passed once."""
        return [*{id(x): x for case in self.cases for x in case.args}.values()]

    def function(self) -> Callable[..., Any]:
        """From `args` to the results of each case."""

        def every_case(*arrays: Array) -> list[list[Any]]:
            given = dict(zip(map(id, self.args), arrays, strict=True))
            return [take_apart(case.fn(*(given[id(x)] for x in case.args)))[0] for case in self.cases]

        return every_case if self.eager else jit(every_case)
