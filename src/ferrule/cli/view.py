"""`ferrule view`: write the viewer."""

from __future__ import annotations

import argparse
from pathlib import Path

from ferrule.check.reports.viewer import page
from ferrule.cli import _sources


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help=_sources.PATH_HELP)
    parser.add_argument("-o", "--output", type=Path, default=Path("model.html"), metavar="FILE")
    _sources.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    results = _sources.check([arguments.path], arguments)
    _sources.write(arguments.output, page(results, arguments.model or arguments.path.resolve().name))
    print(f"wrote {arguments.output}")
    return 0
