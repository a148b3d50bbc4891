"""`ferrule devices`: each engine, with what its devices can do or why it has none."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Iterator
from typing import Any

from ferrule.dtypes import StorageState, storage_status
from ferrule.dtypes.vocabulary import KNOWN
from ferrule.engines.devices import CPU, GPU_LANGUAGES, as_device, family_package, queue_for
from ferrule.errors import Error
from ferrule.options import Options


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(arguments: argparse.Namespace) -> int:
    for name, facts in _engines():
        print(name, *(f"  {key}: {_shown(value)}" for key, value in facts.items()), sep="\n")
    return 0


def _engines() -> Iterator[tuple[str, dict[str, Any]]]:
    yield CPU, {"architecture": platform.machine(), "threads": Options.from_environment().threads}
    for family in GPU_LANGUAGES:
        try:
            count = family_package(family).count()
        except Error as error:
            yield family, _unavailable(error)
        else:
            yield from (_described(f"{family}:{number}") for number in range(count))


def _described(name: str) -> tuple[str, dict[str, Any]]:
    device = as_device(name)
    try:
        facts = queue_for(device).describe()
    except Error as error:
        return device, _unavailable(error)
    lacking = [dtype for dtype in KNOWN if storage_status(device, dtype).state is not StorageState.PRESENT]
    return device, {**facts, "dtypes": f"all but {_shown(lacking)}" if lacking else "all"}


def _unavailable(error: Error) -> dict[str, Any]:
    return {"unavailable": error.message, "fix": error.fix}


def _shown(value: Any) -> str:
    return (", ".join(map(str, value)) or "none") if isinstance(value, list | tuple) else str(value)
