"""Findings: their rules, their severity, and the comments that suppress them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ferrule.check.machine.run import Report
from ferrule.check.machine.values import Place

#: Each rule, with the highest severity that it can have and what it finds.
RULES = {
    "shape": ("error", "Two sizes that must be equal are not."),
    "rank": ("error", "A tensor has the wrong number of axes."),
    "axis": ("error", "An axis is out of range, or is named twice."),
    "index": ("error", "An index is out of range, or there are too many."),
    "dtype": ("error", "An operation can't take these dtypes."),
    "device": ("error", "Operands are on different devices."),
    "strided-view": ("error", "A view merges axes that lie apart in memory."),
    "missing-parameter": ("error", "The code loads a parameter that the checkpoint lacks."),
    "parameter-shape": ("error", "A parameter has another shape in the checkpoint."),
    "trace-conflict": ("error", "A recorded run contradicts a static fact."),
    "unclaimed-parameter": ("warning", "The checkpoint holds a tensor that the code never reads."),
    "gradient-cut": ("warning", "A parameter affects the output, but gets no gradient from it."),
    "numeric-hazard": ("warning", "An operation may give NaN."),
    "size-coincidence": ("warning", "The code works only while two sizes of a config are equal."),
    "not-analysed": ("note", "Some of the source couldn't be read or followed."),
}

#: The lookahead keeps out the same words in a string, which a quote closes later on the line.
_IGNORE = re.compile(r'(?:#|//)\s*ferrule:\s*ignore\b(?=[^"]*(?:"[^"]*"[^"]*)*$)(?:\[([^\]]*)\])?')


class Finding(NamedTuple):
    rule: str
    severity: str
    confidence: str
    file: str
    line: int
    message: str
    fix: str


def finding(rule: str, place: Place, message: str, fix: str, confidence: str = "proven") -> Finding:
    severity = RULES[rule][0]
    severity = "warning" if severity == "error" and confidence != "proven" else severity
    return Finding(rule, severity, confidence, place.file, place.line, message, fix)


def from_reports(reports: Iterable[Report]) -> list[Finding]:
    """One finding for each fault, from the shortest chain of calls that shows it."""
    best: dict[tuple[str, tuple[Place, ...]], Report] = {}
    for report in reports:
        key = report.rule, report.chain
        if key not in best or (report.confidence == "proven" != best[key].confidence):
            best[key] = report
    found: dict[object, Finding] = {}
    for (rule, chain), report in sorted(best.items(), key=lambda entry: len(entry[0][1])):
        shorter = (best.get((rule, chain[start:])) for start in range(1, len(chain)))
        if any(
            other and (other.confidence == "proven" or report.confidence != "proven") for other in shorter
        ):
            continue
        # The fault is shown at the innermost line in the file that has what it takes to prove it.
        at = max(i for i, place in enumerate(chain) if place.file == chain[0].file)
        callers = [place.line for place in chain[:at] if place.file == chain[at].file and place != chain[at]]
        notes = [f"called from line {line}" for line in callers[-1:]]
        notes += [f"in {chain[-1].file}:{chain[-1].line}"] * (at < len(chain) - 1)
        message = report.message + (f" ({', '.join(notes)})" if notes else "")
        result = finding(rule, chain[at], message, report.fix, report.confidence)
        found.setdefault((rule, chain[at], result.severity, rule == "not-analysed" and message), result)
    errors = {(f.file, f.line) for f in found.values() if f.severity == "error"}
    return [f for f in found.values() if f.severity != "warning" or (f.file, f.line) not in errors]


def is_suppressed(found: Finding, sources: Mapping[str, Sequence[str]]) -> bool:
    """By `ferrule: ignore` or `ferrule: ignore[rule, ...]`, on the line or in a comment just above it."""
    lines = sources.get(found.file, ())[max(found.line - 2, 0) : found.line]
    candidates = [*(line for line in lines[:-1] if line.lstrip().startswith(("#", "//"))), *lines[-1:]]
    comments = filter(None, map(_IGNORE.search, candidates))
    return any(comment[1] is None or found.rule in re.split(r"[\s,]+", comment[1]) for comment in comments)


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(set(findings), key=lambda found: (found.file, found.line, found))
