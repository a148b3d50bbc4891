"""A function's syntax tree, and the names that it reads from outside."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from ferrule.errors import ArgumentError
from ferrule.forks import cached_property
from ferrule.ir.rewrite import headroom

MISSING: Any = object()


class Source:
    def __init__(self, fn: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        """`scope` has the local names where the function is defined, which its annotations may use."""
        if not isinstance(fn, FunctionType) or fn.__name__ == "<lambda>" or hasattr(fn, "__wrapped__"):
            raise ArgumentError(
                f"{fn!r} isn't a plain function", fix="write it with def, and no other decorator"
            )
        try:
            self.lines, self.first = inspect.getsourcelines(fn)
        except OSError:
            fix = "define it in a file or a plain notebook cell: exec, the bare prompt and %%time keep no source"
            raise ArgumentError(f"the source of {fn.__name__} can't be found", fix=fix) from None
        self.fn = fn
        self.name = fn.__name__
        self.file = fn.__code__.co_filename
        self.signature = inspect.signature(fn)
        try:
            self.annotations = inspect.get_annotations(fn, locals=dict(scope), eval_str=True)
        except (NameError, AttributeError) as error:
            raise ArgumentError(
                f"an annotation of {self.name} has no value: {error}", fix="define it first"
            ) from None

    @cached_property
    @headroom()
    def tree(self) -> ast.FunctionDef:
        # An indented definition goes under an `if`: dedenting would fail on a comment or string at the margin.
        nested = self.lines[0][0].isspace()
        text = "\n" * (self.first - 1 - nested) + "if True:\n" * nested + "".join(self.lines)
        try:
            found: Any = ast.parse(text).body[0]
        except (SyntaxError, IndexError):
            found = None
        found = found.body[0] if nested and found else found
        if not isinstance(found, ast.FunctionDef) or found.name != self.fn.__code__.co_name:
            fix = "write it with a plain def, and import its file again if that has changed"
            raise ArgumentError(f"{self.file}:{self.first} doesn't define {self.name}", fix=fix)
        return found

    @cached_property
    def bindings(self) -> Counter[str]:
        """How many places give each local name a value."""
        names = (
            n.id for n in ast.walk(self.tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        )
        return Counter([*self.signature.parameters, *names])

    def lookup(self, name: str) -> Any:
        """What a name that isn't local means now."""
        if name in self.fn.__code__.co_freevars:
            try:
                return (self.fn.__closure__ or ())[self.fn.__code__.co_freevars.index(name)].cell_contents
            except ValueError:
                return MISSING
        return self.fn.__globals__.get(name, getattr(builtins, name, MISSING))


class Helper:
    """A function that kernels may call. Its body is written out at each call."""

    def __init__(self, source: Source) -> None:
        self.source = source
        functools.update_wrapper(self, source.fn)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.source.fn(*args, **kwargs)
