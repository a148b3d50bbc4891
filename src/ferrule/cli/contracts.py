"""`ferrule contracts`: print what is known of each tensor."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from ferrule.check.contracts import SCHEMA
from ferrule.cli import _sources
from ferrule.errors import ArgumentError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help=_sources.PATH_HELP)
    parser.add_argument("--function", metavar="NAME", help="bare or qualified; a bare name gives every match")
    _sources.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    functions = list(_sources.check([arguments.path], arguments).contracts(arguments.function))
    if arguments.function and not functions:
        raise ArgumentError(
            f"there is no function `{arguments.function}`", fix="`ferrule query PATH functions` lists them"
        )
    print(json.dumps({"schema_version": SCHEMA, "functions": functions}, indent=2))
    return 0
