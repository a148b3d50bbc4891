"""`ferrule check`: report findings."""

from __future__ import annotations

import argparse
from pathlib import Path

from ferrule.check.findings import RULES
from ferrule.check.reports import baseline
from ferrule.check.reports.formats import FORMATS
from ferrule.cli import _sources


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help=_sources.PATH_HELP)
    parser.add_argument("--format", choices=FORMATS, default="text")
    parser.add_argument(
        "--deny",
        choices=RULES,
        action="append",
        default=[],
        metavar="RULE",
        help=f"fail on any finding of this rule, proven or not; may repeat. Rules: {', '.join(RULES)}",
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="report only the findings that it lacks"
    )
    parser.add_argument(
        "--write-baseline", type=Path, metavar="FILE", help="accept today's findings into a baseline"
    )
    _sources.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    known = baseline.read(arguments.baseline) if arguments.baseline else None
    results = _sources.check(arguments.paths, arguments)
    findings = results.findings
    if arguments.write_baseline:
        _sources.write(arguments.write_baseline, baseline.text(findings, arguments.write_baseline))
        findings = []
    elif known:
        findings = baseline.new_findings(findings, known, arguments.baseline)
    print(FORMATS[arguments.format](results, findings))
    return any(found.severity == "error" or found.rule in arguments.deny for found in findings)
