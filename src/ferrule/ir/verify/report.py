"""The rules that a kernel can break, and what the verifier says about them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ferrule.ir import nodes as ir


class Rule(NamedTuple):
    phase: str
    fix: str


RULES = {
    "V008": Rule("node", "give the inner variable a name of its own"),
    "V010": Rule("memory", "move the barrier to where every invocation passes"),
    "V011": Rule("node", "copy the loop variable into a new variable, and change that"),
    "V012": Rule("type", "use a cast that keeps the value, or a bit cast between types of one width"),
    "V018": Rule("limits", "nest fewer branches and loops"),
    "V019": Rule("limits", "split the kernel, or use a loop"),
    "V028": Rule("type", "cast the operands of fma to one floating type"),
    "V029": Rule("type", "cast both arms to one type"),
    "V032": Rule("node", "assign to the first variable, or rename the second"),
    "V033": Rule("limits", "name a part of the expression"),
    "V036": Rule("memory", "use an index from 0 up to the buffer's count"),
    "V044": Rule("expression", "divide by something else"),
    "V045": Rule("type", "cast the value to the variable's type"),
    "V063": Rule("memory", "declare the buffer writable"),
    "V064": Rule("memory", "declare the buffer"),
    "V065": Rule("memory", "declare the buffer"),
    "V066": Rule("expression", "declare the variable in an enclosing block"),
    "V106": Rule("program", "give each workgroup axis a size of 1 or more"),
    "V107": Rule("program", "give each buffer a name of its own"),
    "V109": Rule("program", "give the shared buffer a count of 1 or more"),
    "V120": Rule("node", "declare the variable first"),
    "V121": Rule("type", "cast the value to the buffer's type"),
    "V122": Rule("type", "index with an integer"),
    "V123": Rule("type", "compare the value with something"),
    "V124": Rule("type", "cast the start to int64"),
    "V125": Rule("type", "cast the stop and the step to int64"),
    "V200": Rule("type", "cast the operands to types that the operation takes"),
    "V201": Rule("memory", "move the subgroup operation to where the whole subgroup passes"),
    "V202": Rule("node", "use a positive step"),
}


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    #: The statement at fault, or None for the kernel as a whole.
    location: ir.Statement | None = None

    @property
    def phase(self) -> str:
        return RULES[self.code].phase

    @property
    def fix(self) -> str:
        return RULES[self.code].fix

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass
class Report:
    errors: list[Fault] = field(default_factory=list)
    #: The variables that can differ between the invocations of a workgroup.
    varying: set[str] = field(default_factory=set)

    def add(self, code: str, message: str, location: ir.Statement | None = None) -> None:
        self.errors.append(Fault(code, message, location))
