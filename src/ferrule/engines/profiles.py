"""The file of measurements that `ferrule tune` writes and the compiler reads."""

from __future__ import annotations

import contextvars
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ferrule.errors import DamagedFileError
from ferrule.options import Options
from ferrule.schedule.choices import CLASS_NAMES, Chooser, Measurement

FORMAT = "ferrule/tuning/1"

#: The method that is being measured.
forced: contextvars.ContextVar[str | None] = contextvars.ContextVar("ferrule forced method", default=None)


def chooser_for(processor: str) -> Chooser:
    """Measurements are kept by the processor's name, so one file can serve several machines."""
    if (method := forced.get()) is not None:
        return Chooser(forced=method)
    options = Options.from_environment()
    return Chooser(options.precision, tuple(read(options.profile).get(processor, ())))


def read(path: Path) -> dict[str, list[Measurement]]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r:.40}, and this Ferrule reads {FORMAT}")
        return {name: [*map(_measurement, rows)] for name, rows in document["processors"].items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError) as cause:
        raise DamagedFileError(
            f"{path} is no tuning profile: {cause!r:.120}",
            path=str(path),
            fix="delete it, and run `ferrule tune`",
        ) from None


def _measurement(row: Any) -> Measurement:
    rows, columns, depth = map(CLASS_NAMES.index, row["sizes"])
    seconds, error = float(row["seconds"]), float(row["error"])
    if row["operation"] != "matmul" or not math.isfinite(seconds + error):
        raise ValueError(f"it has the row {row}")
    return Measurement(str(row["dtype"]), (rows, columns, depth), str(row["method"]), seconds, error)


def text_of(profile: Mapping[str, Sequence[Measurement]]) -> str:
    def row(found: Measurement) -> dict[str, Any]:
        fields = {name: value for name, value in found._asdict().items() if name != "size_class"}
        return {
            "operation": "matmul",
            "sizes": [CLASS_NAMES[number] for number in found.size_class],
            **fields,
        }

    processors = {name: [*map(row, sorted(rows))] for name, rows in profile.items()}
    return json.dumps({"format": FORMAT, "processors": processors}, indent=1) + "\n"
