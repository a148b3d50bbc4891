"""The viewer: one HTML file that needs nothing else. Its script writes all data as text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from importlib.resources import files

from ferrule.check.contracts import Json
from ferrule.check.reports import queries
from ferrule.check.results import Results

_CONTEXT = 3


def _flows(results: Results) -> Iterator[Json]:
    for name, function in results.named():
        contracts = [contract for contract in results.analysis.contracts.of(function) if contract.tensor]
        rows = {contract.binding: row for row, contract in enumerate(contracts)}
        steps = [
            {
                "name": contract.name,
                "role": contract.binding.role,
                "shape": str(contract.tensor.axes),
                "dtype": contract.tensor.dtype if isinstance(contract.tensor.dtype, str) else "",
                "confidence": "unknown" if contract.rank is None else contract.confidence,
                "condition": contract.condition,
                "line": contract.binding.line,
                "source": contract.binding.text,
                "uses": [rows[used] for used in contract.binding.uses if used in rows],
            }
            for contract in contracts
            if contract.tensor
        ]
        loads = {load.name: str(load.tensor.axes) for load in results.parameters(function) if load.name}
        if steps or loads:
            owner = function.owner.qualified_name if function.owner else None
            place = {"file": str(function.module.path), "line": function.line}
            yield {"name": name, "owner": owner, **place, "steps": steps, "parameters": list(loads.items())}


def _findings(results: Results) -> Iterator[Json]:
    for found in results.findings:
        first = max(found.line - _CONTEXT, 1)
        source = results.sources.get(found.file, [])[first - 1 : found.line + _CONTEXT]
        yield found._asdict() | {"first": first, "source": [line[:300] for line in source]}


def page(results: Results, title: str) -> str:
    data = {
        "title": title,
        "coverage": results.coverage(),
        "modules": [module for _, module in queries.modules(results)],
        "functions": list(_flows(results)),
        "findings": list(_findings(results)),
    }
    template = files(__package__).joinpath("viewer.html").read_text(encoding="utf-8")
    return template.replace("__DATA__", json.dumps(data).replace("<", "\\u003c"))
