"""`ferrule explain V010`: one rule, or with no code the table of all."""

from __future__ import annotations

import argparse

from ferrule.errors import ArgumentError
from ferrule.ir.verify import RULES


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", help="such as V010; without one, every rule is listed")


def run(arguments: argparse.Namespace) -> int:
    if arguments.code is None:
        print(table())
        return 0
    code = arguments.code.upper()
    if code not in RULES:
        raise ArgumentError(
            f"no rule has the code {arguments.code!r}", fix="run `ferrule explain` for the list"
        )
    rule = RULES[code]
    print(f"{code} ({rule.phase}): {rule.summary}\n  fix: {rule.fix}")
    return 0


def table() -> str:
    """In Markdown, as the manual has it."""
    rows = (f"| {code} | {rule.phase} | {rule.summary} | {rule.fix} |" for code, rule in RULES.items())
    return "\n".join(["| Code | Phase | Fault | Fix |", "|---|---|---|---|", *rows]).replace("**", "^")
