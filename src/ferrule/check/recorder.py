"""Recording the tensors of a real PyTorch run, for `ferrule check --trace`. PyTorch isn't imported."""

from __future__ import annotations

import inspect
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TextIO

SCHEMA = "ferrule/trace/1"

_KINDS = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))


@contextmanager
def record(module: Any, path: str | os.PathLike[str]) -> Iterator[None]:
    """Write a trace of what runs in the block, in the files that define `module` and its submodules.

    Each argument, assigned variable and result that is a tensor gives one line.
    """
    classes = {type(part) for part in module.modules() if not type(part).__module__.startswith("torch.")}
    files = {getattr(inspect.unwrap(cls.forward), "__code__", None) for cls in classes}
    names = {code.co_filename for code in files if code} | {
        getattr(sys.modules.get(cls.__module__), "__file__", "") for cls in classes
    }
    numbers, earlier = itertools.count(1), sys.gettrace()
    with open(path, "w", encoding="utf-8") as file:

        def start(frame: FrameType, event: str, value: Any) -> Callable[..., Any] | None:
            code = frame.f_code
            return (
                _Call(file, frame, next(numbers))
                if code.co_filename in names and "<" not in code.co_qualname
                else None
            )

        print(json.dumps({"schema_version": SCHEMA}), file=file)
        sys.settrace(start)
        try:
            yield
        finally:
            sys.settrace(earlier)


def _is_tensor(value: Any) -> bool:
    return any(cls.__name__ == "Tensor" and cls.__module__ == "torch" for cls in type(value).__mro__)


class _Call:
    """Watches one call, and writes each variable that the line just run has bound to a new tensor."""

    def __init__(self, file: TextIO, frame: FrameType, number: int) -> None:
        self.file = file
        self.where = {"file": frame.f_code.co_filename, "function": frame.f_code.co_qualname, "call": number}
        self.seen: dict[str, Any] = {}
        self.line: int | None = None
        self._write_changes(frame)

    def __call__(self, frame: FrameType, event: str, value: Any) -> _Call:
        self._write_changes(frame)
        self.line = frame.f_lineno
        if event == "return":
            for position, part in enumerate(value if isinstance(value, tuple) else [value]):
                self._write(f"return.{position}" if position else "return", part, None)
        return self

    def _write_changes(self, frame: FrameType) -> None:
        now = dict(frame.f_locals)
        for name, value in now.items():
            if self.seen.get(name) is not value:
                self._write(name, value, self.line)
        self.seen = now

    def _write(self, name: str, value: Any, line: int | None) -> None:
        if not _is_tensor(value):
            return
        dtype = str(value.dtype).removeprefix("torch.")
        token = next(
            (dtype.replace(long, short).replace("_", "") for long, short in _KINDS if dtype.startswith(long)),
            dtype,
        )
        facts = {
            "shape": list(value.shape),
            "dtype": token,
            "device": str(value.device).replace("mps", "metal"),
            "contiguous": value.is_contiguous(),
            "requires_grad": value.requires_grad,
        }
        print(
            json.dumps(self.where | {"name": name} | ({"line": line} if line else {}) | facts), file=self.file
        )
