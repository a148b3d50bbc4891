"""Comparing a recorded run with the contracts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from ferrule.check.contracts import Contract, Contracts, evidence
from ferrule.check.findings import Finding, finding
from ferrule.check.machine.facts import Facts, differ, is_given
from ferrule.check.machine.values import Place
from ferrule.check.recorder import SCHEMA
from ferrule.check.source.syntax import Function
from ferrule.errors import FileError

Record = dict[str, Any]

_REQUIRED = {"file": str, "function": str, "name": str, "shape": list}


def read(path: Path) -> Iterator[tuple[int, Record]]:
    def refuse(problem: str) -> FileError:
        return FileError(
            f"can't read the trace {path}: {problem}",
            path=str(path),
            fix="write it with ferrule.check.record",
        )

    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise refuse(str(error)) from None
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else {"schema_version": SCHEMA}
        except (ValueError, RecursionError):
            raise refuse(f"line {number} isn't JSON") from None
        if not isinstance(record, dict) or record.get("schema_version", SCHEMA) != SCHEMA:
            raise refuse(f"line {number} isn't an object of {SCHEMA}")
        if record.keys() != {"schema_version"}:
            typed = all(isinstance(record.get(key), kind) for key, kind in _REQUIRED.items())
            if not typed or not all(isinstance(size, int) for size in record["shape"]):
                raise refuse(f"line {number} needs a file, a function, a name and a shape of integers")
            yield number, record


def compare(
    path: Path, functions: list[Function], contracts: Contracts
) -> tuple[list[Finding], dict[str, int]]:
    """The contradictions, and counts. A contract that a record agrees with gains it as evidence."""
    by_name: dict[str, list[Function]] = {}
    for candidate in functions:
        by_name.setdefault(candidate.name, []).append(candidate)
    counts = dict.fromkeys(("confirmed", "contradicted", "unmatched"), 0)
    conflicts: dict[int, Finding] = {}
    calls: dict[Any, Facts] = {}
    for number, record in read(path):
        function, contract = _find(record, by_name, contracts)
        if function is None or contract is None:
            counts["unmatched"] += 1
            continue
        known = calls.setdefault((function, str(record["call"])), Facts()) if "call" in record else Facts()
        problem = _conflict(contract, record, known)
        counts["contradicted" if problem else "confirmed"] += 1
        if problem:
            place = Place(str(function.module.path), contract.binding.line)
            message = f"{contract.name} has {problem} in the recorded run ({path}:{number})"
            fix = "record the run again if the source or the inputs have changed"
            conflicts.setdefault(
                id(contract), finding("trace-conflict", place, message, fix, contract.confidence)
            )
        elif not contract.evidence:
            contract.evidence.append(
                evidence("runtime", "proven", f"{path}:{number}", f"seen as {tuple(record['shape'])}")
            )
    return list(conflicts.values()), counts


def _find(
    record: Record, by_name: dict[str, list[Function]], contracts: Contracts
) -> tuple[Function | None, Contract | None]:
    *owners, name = record["function"].replace("::", ".").split(".")
    file = PurePath(record["file"].replace("\\", "/")).parts
    for function in by_name.get(name, ()):
        tail = function.module.path.resolve().parts[-len(function.module.name) or -1 :]
        if any(a != b for a, b in zip(file[::-1], tail[::-1], strict=False)):
            continue
        if function.owner and owners and function.owner.name != owners[-1]:
            continue
        for contract in contracts.of(function):
            if contract.tensor and is_about(record, contract):
                return function, contract
    return None, None


def is_about(record: Record, contract: Contract) -> bool:
    if "line" not in record:
        return bool(record["name"] == contract.name)
    binding = contract.binding
    return binding.role == "activation" and (binding.label.partition("#")[0], binding.line) == (
        record["name"],
        record["line"],
    )


def _conflict(contract: Contract, record: Record, known: Facts) -> str | None:
    tensor, shape = contract.tensor, tuple(record["shape"])
    assert tensor is not None
    rest, dims = tensor.axes
    agrees = len(shape) == len(dims) or (rest is not None and len(shape) > len(dims))
    for dim, size in zip(dims[::-1], shape[::-1], strict=False) if agrees else ():
        agrees &= not differ(known.dim(dim), size)
        # The sizes of an input or a config keep their values for a whole call; others may change in a loop.
        if agrees and contract.confidence == "proven" and (contract.binding.role == "input" or is_given(dim)):
            known.equate(known.dim(dim), size)
    if not agrees:
        return f"the shape {shape}, not {tensor.axes},"
    device = record.get("device")
    claims = {
        "dtype": (tensor.dtype if isinstance(tensor.dtype, str) else None, record.get("dtype")),
        "device": (
            tensor.device.partition(":")[0] if isinstance(tensor.device, str) else None,
            device and str(device).partition(":")[0],
        ),
        "contiguous": (tensor.layout == "contiguous" or None, record.get("contiguous")),
        "requires_grad": (False if tensor.requires_grad is False else None, record.get("requires_grad")),
    }
    wrong = (
        (key, claim, seen)
        for key, (claim, seen) in claims.items()
        if None not in (claim, seen) and claim != seen
    )
    return next((f"{key} {seen}, not {claim}," for key, claim, seen in wrong), None)
