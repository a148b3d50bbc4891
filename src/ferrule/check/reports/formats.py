"""Findings as text, JSON and SARIF."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from ferrule._version import __version__
from ferrule.check.contracts import Json
from ferrule.check.findings import RULES, Finding
from ferrule.check.results import Results


def _printable(text: str) -> str:
    """Source text can't steer the terminal."""
    return "".join(char if char.isprintable() else " " if char == "\t" else repr(char)[1:-1] for char in text)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def as_text(results: Results, findings: list[Finding]) -> str:
    lines = []
    for found in findings:
        lines.append(f"{found.file}:{found.line}: {found.severity}[{found.rule}]: {found.message}")
        source = "".join(results.sources.get(found.file, [])[found.line - 1 : found.line]).strip()
        lines += [f"    {source[:200]}"] * bool(source) + [f"  fix: {found.fix}"] * bool(found.fix)
    if results.comparison:
        lists = results.comparison.as_json()
        lines.append("checkpoint: " + ", ".join(f"{len(names)} {kind}" for kind, names in lists.items()))
    coverage, severities = results.coverage(), Counter(found.severity for found in findings)
    if "trace" in coverage:
        lines.append("trace: " + ", ".join(f"{number} {kind}" for kind, number in coverage["trace"].items()))
    summary = ", ".join(_count(severities[severity], severity) for severity in ("error", "warning", "note"))
    ranks = f"{coverage['known_rank']:,} of {_count(coverage['tensors'], 'tensor')} with a known rank"
    lines.append(f"{summary} in {_count(coverage['files'], 'file')}; {ranks}")
    return "\n".join(map(_printable, lines))


def as_json(results: Results, findings: list[Finding]) -> str:
    report: Json = {"findings": [found._asdict() for found in findings], "coverage": results.coverage()}
    if results.comparison:
        report["checkpoint"] = results.comparison.as_json()
    return json.dumps(report, indent=2)


def _sarif_result(found: Finding) -> Json:
    path = Path(found.file)
    place = {
        "artifactLocation": {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix())},
        "region": {"startLine": max(found.line, 1)},
    }
    return {
        "ruleId": found.rule,
        "level": found.severity,
        "message": {"text": found.message + f". Fix: {found.fix}" * bool(found.fix)},
        "locations": [{"physicalLocation": place}],
        "properties": {"confidence": found.confidence},
    }


def as_sarif(results: Results, findings: list[Finding]) -> str:
    rules = [
        {"id": rule, "shortDescription": {"text": text}, "defaultConfiguration": {"level": level}}
        for rule, (level, text) in RULES.items()
    ]
    tool = {"driver": {"name": "ferrule", "version": __version__, "rules": rules}}
    run = {"tool": tool, "results": [_sarif_result(found) for found in findings]}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


FORMATS = {"text": as_text, "json": as_json, "sarif": as_sarif}
