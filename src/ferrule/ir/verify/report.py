"""What the verifier is asked, and what it says."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ferrule.dtypes import DType
from ferrule.errors import KernelError, Site
from ferrule.ir import nodes as ir
from ferrule.ir.verify.rules import RULES


@dataclass(frozen=True)
class Options:
    """The engine's capabilities, which by default are the CPU's, and what the caller allows."""

    subgroups: bool = True
    collectives: bool = True
    #: The types that a cast may give, or None for all.
    dtypes: Collection[DType] | None = None
    allow_shadowing: bool = False
    #: For a kind of extension, its own check: given a node, it says what is wrong, or None.
    extensions: Mapping[str, Callable[[Any], str | None]] = field(default_factory=dict)


class Verdict(enum.Enum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"


class Invocation(NamedTuple):
    group: tuple[int, ...]
    local: tuple[int, ...]

    def __str__(self) -> str:
        def shown(ids: tuple[int, ...]) -> str:
            return str(ids) if any(ids[1:]) else str(ids[0])

        return f"invocation {shown(self.local)} of group {shown(self.group)}"


@dataclass(frozen=True)
class Witness:
    """A launch that shows a fault when the groups of `invocations` run. Elements not in `values` are 0."""

    groups: tuple[int, ...]
    sizes: Mapping[str, tuple[int, ...]]
    scalars: Mapping[str, Any]
    #: For each buffer, its elements by their position in row-major order.
    values: Mapping[str, Mapping[int, Any]]
    invocations: tuple[Invocation, ...]
    #: What the interpreter sees there.
    code: str | None = None
    buffer: str | None = None
    index: tuple[int, ...] | None = None

    def __str__(self) -> str:
        facts = [f"groups={self.groups if max(self.groups[1:]) > 1 else self.groups[0]}"]
        facts += [f"{name}.shape={shape}" for name, shape in self.sizes.items()]
        facts += [f"{name}={value}" for name, value in self.scalars.items()]
        values = [f"{name}[{at}]={x}" for name, elements in self.values.items() for at, x in elements.items()]
        return ", ".join(facts + values[:6] + [f"and {len(values) - 6} more elements"] * (len(values) > 6))


class Note(NamedTuple):
    """A step of an explanation."""

    message: str
    site: Site | None


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    site: Site | None = None
    #: The statement's number in the order of the text, from 0, or None for the kernel as a whole.
    location: int | None = None
    notes: tuple[Note, ...] = ()
    witness: Witness | None = None

    @property
    def phase(self) -> str:
        return RULES[self.code].phase

    @property
    def fix(self) -> str:
        return RULES[self.code].fix

    @property
    def line(self) -> int | None:
        return self.site.line if self.site else None

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def details(self) -> list[str]:
        """The explanation and the witness, a line each."""
        lines = [note.message + (f" (line {note.site.line})" if note.site else "") for note in self.notes]
        return lines + [f"witness: {self.witness}"] * (self.witness is not None)

    def to_dict(self) -> dict[str, Any]:
        witness = self.witness and dataclasses.asdict(self.witness)
        if witness:
            witness["invocations"] = [invocation._asdict() for invocation in witness["invocations"]]
        return {
            **{name: getattr(self, name) for name in ("code", "phase", "location", "line", "message", "fix")},
            "file": self.site and self.site.file,
            "notes": [{"message": note.message, "line": note.site and note.site.line} for note in self.notes],
            "witness": witness,
        }


@dataclass
class Report:
    errors: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    races: Verdict = Verdict.UNKNOWN
    barriers: Verdict = Verdict.UNKNOWN
    bounds: Verdict = Verdict.UNKNOWN
    #: For each of `races`, `barriers` and `bounds` that is unknown, what stood in the way of a proof.
    reasons: dict[str, list[Fault]] = field(default_factory=dict)

    def sort(self) -> None:
        """Faults of the whole kernel first, then by line, location and code. Repeats are dropped."""
        for faults in (self.errors, self.warnings, *self.reasons.values()):
            unique = {(f.code, f.message, f.site or f.location): f for f in reversed(faults)}
            faults[:] = sorted(
                unique.values(),
                key=lambda f: (f.line or 0, -1 if f.location is None else f.location, f.code, f.message),
            )

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name).value for name in ("races", "barriers", "bounds")},
            "errors": [fault.to_dict() for fault in self.errors],
            "warnings": [fault.to_dict() for fault in self.warnings],
            "reasons": {name: [fault.to_dict() for fault in faults] for name, faults in self.reasons.items()},
            "trace": [{"code": f.code, "phase": f.phase, "location": f.location} for f in self.errors],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict())


class Findings:
    """The faults of one kernel, as the checks meet them."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.report = Report()
        #: By the id of a statement that a pass has made, the kernel's own statement that it comes from.
        self.origins: dict[int, ir.Statement] = {}
        #: Some expression has a narrow dtype.
        self.has_narrow = False
        self._numbers: dict[int, int] = {}

    def fault(self, code: str, message: str, where: ir.Statement | None = None, **fields: Any) -> Fault:
        if where is None:
            return Fault(code, message, **fields)
        if not self._numbers:
            self._numbers = {
                id(statement): number for number, statement in enumerate(ir.walk(self.kernel.body))
            }
        return Fault(
            code, message, where.site, self._numbers.get(id(self.origins.get(id(where), where))), **fields
        )

    def add(self, code: str, message: str, where: ir.Statement | None = None, **fields: Any) -> None:
        self.report.errors.append(self.fault(code, message, where, **fields))

    def warn(self, code: str, message: str, where: ir.Statement | None = None) -> None:
        self.report.warnings.append(self.fault(code, message, where))


def kernel_error(name: str, faults: list[Fault], **fields: Any) -> KernelError:
    first = faults[0]
    lines = [f"the kernel {name} breaks {first}", *first.details()]
    if len(faults) > 1:
        lines.append(f"and {len(faults) - 1} more: {', '.join(dict.fromkeys(f.code for f in faults[1:]))}")
    message = "\n  ".join(lines)
    return KernelError(
        message, code=first.code, faults=tuple(faults), site=first.site, fix=first.fix, **fields
    )
