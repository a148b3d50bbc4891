"""Baselines: findings that are known and accepted. They are matched without line numbers."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from pathlib import Path

from ferrule.check.configs import read_json
from ferrule.check.findings import Finding
from ferrule.errors import FileError

SCHEMA = "ferrule/baseline/1"

_LINE_NUMBER = re.compile(r"(?<=line )\d+|(?<=\w:)\d+(?=\))")


def _entry(found: Finding, baseline: Path) -> dict[str, str]:
    file = Path(os.path.relpath(found.file, baseline.parent)).as_posix()
    return {"rule": found.rule, "file": file, "message": _LINE_NUMBER.sub("#", found.message)}


def text(findings: list[Finding], path: Path) -> str:
    entries = [_entry(found, path) for found in findings]
    return json.dumps({"schema_version": SCHEMA, "findings": entries}, indent=2) + "\n"


def read(path: Path) -> Counter[tuple[str, ...]]:
    """A baseline, or a report of `--format json`, whose file names start from the working directory."""
    data = read_json(path, "baseline")
    try:
        if "coverage" in data:
            entries = [_entry(Finding(**found), path) for found in data["findings"]]
        else:
            entries = {SCHEMA: data["findings"]}[data["schema_version"]]
        return Counter((entry["rule"], entry["file"], entry["message"]) for entry in entries)
    except (KeyError, TypeError):
        raise FileError(
            f"{path} isn't a {SCHEMA} file", path=str(path), fix="write one with --write-baseline"
        ) from None


def new_findings(findings: list[Finding], known: Counter[tuple[str, ...]], path: Path) -> list[Finding]:
    """Each entry excuses one finding, so that a second copy of a known fault is new."""
    left, new = known.copy(), []
    for found in findings:
        key = tuple(_entry(found, path).values())
        left[key] -= 1
        new += [found] * (left[key] < 0)
    return new
