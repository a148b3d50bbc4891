"""`ferrule verify FILE.py`: run the file as an import would, and verify each kernel that it makes."""

from __future__ import annotations

import argparse
import contextlib
import importlib.machinery
import json
import linecache
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from ferrule.errors import FileError, Site
from ferrule.kernels import Fault, Kernel, Report, verify
from ferrule.kernels.objects import collecting

_CLAIMS = ("races", "barriers", "bounds")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", metavar="FILE.py", nargs="+", type=Path, help="it is run, as an import would run it"
    )
    parser.add_argument("--json", action="store_true", help="print the reports as JSON")


def run(arguments: argparse.Namespace) -> int:
    reports = [(path, kernel, verify(kernel)) for path in arguments.files for kernel in _kernels(path)]
    if arguments.json:
        entries = [
            {"file": str(path), "name": kernel.name, **report.to_dict()} for path, kernel, report in reports
        ]
        print(json.dumps({"kernels": entries}, indent=2))
    else:
        print("\n".join(line for _, kernel, report in reports for line in _describe(kernel, report)))
    return int(any(report.errors for _, _, report in reports))


def _kernels(path: Path) -> list[Kernel]:
    if not path.is_file():
        raise FileError(f"{path} isn't a file", path=str(path), fix="name a Python file")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        # Whatever the file prints must not mix with the report.
        with collecting() as made, contextlib.redirect_stdout(sys.stderr):
            names = _run_file(path)
            own = [
                k
                for k in made
                if k.file == str(path) or (k.file is None and any(k is x for x in names.values()))
            ]
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        site = Site(str(path), lines[-1] or 0) if lines else None
        message = f"running {path} raised {type(error).__name__}: {error}"
        raise FileError(message, path=str(path), site=site, fix="make the file importable") from error
    if not own:
        raise FileError(f"{path} makes no kernel", path=str(path), fix="decorate a function with @k.kernel")
    return own


def _run_file(path: Path) -> dict[str, object]:
    """Not by `runpy`, which may clear the names afterwards that the kernels have yet to read."""
    module = types.ModuleType(f"_verified_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    loader = importlib.machinery.SourceFileLoader(module.__name__, str(path))
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return vars(module)


def _describe(kernel: Kernel, report: Report) -> Iterator[str]:
    yield f"{kernel.name}: " + ", ".join(f"{claim} {getattr(report, claim).name}" for claim in _CLAIMS)
    checked = report.reasons.get("bounds", []) if not report.errors else []
    for label, faults in (
        ("error", report.errors),
        ("warning", report.warnings),
        ("checked at run time", checked),
    ):
        for fault in faults:
            yield from _excerpt(label, fault)


def _excerpt(label: str, fault: Fault) -> Iterator[str]:
    yield f"  {label} {fault}"
    if fault.site:
        yield f"    {fault.site.file}:{fault.site.line}"
        yield _source(fault.site)
    for note in fault.notes:
        yield f"    {note.message}"
        if note.site and note.site != fault.site:
            yield _source(note.site)
    if fault.witness:
        yield f"    witness: {fault.witness}"
    yield f"    fix: {fault.fix}"


def _source(site: Site) -> str:
    return f"    {site.line:>5} | {linecache.getline(site.file, site.line).strip()}"
