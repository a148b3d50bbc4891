"""`Error`, and the typed fields that callers branch on."""

from __future__ import annotations

import contextlib
import enum
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple


class ErrorKind(enum.Enum):
    """What went wrong."""

    VALIDATION = "validation"
    UNSUPPORTED = "unsupported"
    NUMERICAL = "numerical"
    RUNTIME_STATE = "runtime state"
    INTERNAL = "internal"


class Phase(enum.Enum):
    """When it was noticed. One fault can surface in any phase."""

    GRAPH_BUILD = "graph build"
    COMPILE = "compile"
    EXECUTION = "execution"


@dataclass(frozen=True)
class MissingExtension:
    family: str


@dataclass(frozen=True)
class NoInputIngress:
    input_index: int
    placement: str


@dataclass(frozen=True)
class UnsupportedOperation:
    operation: str


@dataclass(frozen=True)
class Other:
    """No more specific reason is known."""


Reason = MissingExtension | NoInputIngress | UnsupportedOperation | Other


class Site(NamedTuple):
    """A line of the user's code, and the public operation that it called."""

    file: str
    line: int
    op: str | None = None

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {source}" if source else "")


class Error(Exception):
    """Any failure of Ferrule. Subclasses list their facts as annotations and take them as keywords."""

    kind = ErrorKind.INTERNAL
    phase: Phase | None = None
    op: str | None = None
    fix: str | None = None
    site: Site | None = None
    suppressed: BaseException | None = None
    _reason: Reason | None = None

    def __init__(self, message: str, *, reason: Reason | None = None, **fields: Any) -> None:
        super().__init__(message)
        self.message = message
        self._reason = reason
        vars(self).update(fields)

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("ferrule.errors."):
            cls.__module__ = "ferrule.errors"  # what tracebacks and pickles name is the public place

    @property
    def reason(self) -> Reason:
        """The first typed reason along the chain of causes, so that wrapping keeps it."""
        seen: set[int] = set()
        error: BaseException | None = self
        while error is not None and id(error) not in seen:
            if isinstance(error, Error) and error._reason is not None:
                return error._reason
            seen.add(id(error))
            error = error.__cause__
        return Other()

    def __str__(self) -> str:
        lines = [f"{self.op}: {self.message}" if self.op else self.message]
        notes = {"at": self.site, "fix": self.fix, "also": self.suppressed}
        lines += [f"  {label}: {note}" for label, note in notes.items() if note]
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), {**vars(self), "__cause__": self.__cause__}


@contextlib.contextmanager
def cleaning_up_after(first: BaseException) -> Iterator[None]:
    """An error in this block goes with the `first`, and doesn't take its place."""
    try:
        yield
    except Exception as second:
        if isinstance(first, Error) and first.suppressed is None:
            second.__context__, first.suppressed = None, second
        else:
            first.add_note(f"  also: {second}")
