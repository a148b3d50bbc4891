"""A program to a file, and back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ferrule import fft, linalg, quantization, special  # noqa: F401 (a file may name their operations)
from ferrule.array.conversion import as_array
from ferrule.array.core import Array
from ferrule.array.placement import common_device, moved
from ferrule.engines.devices import CPU, Device, as_device
from ferrule.errors import (
    ExtensionError,
    MissingExtensionError,
    Phase,
    SavedProgramError,
)
from ferrule.errors.sites import public_in
from ferrule.graph.transfers import targets
from ferrule.io.faults import as_path, system_errors_reported
from ferrule.io.writing import replacing
from ferrule.saved import container, signatures
from ferrule.saved.graphs import GraphReader, GraphWriter, UnknownPrimitive
from ferrule.saved.signatures import Signature
from ferrule.saved.soundness import check_inputs, need
from ferrule.saved.values import unsavable
from ferrule.transforms.explicit import ExplicitProgram
from ferrule.transforms.function_program import FunctionProgram
from ferrule.transforms.program import Program
from ferrule.transforms.trace import Recording
from ferrule.transforms.trees import flatten


class LoadedFunction(FunctionProgram):
    def __init__(
        self,
        recording: Recording,
        signature: Signature,
        homes: Sequence[tuple[Array, str]],
        device: Device | None,
    ) -> None:
        """`homes` has the device of each captured array, if the program names devices."""
        for array, home in homes or [(array, device or CPU) for array in recording.captured]:
            _move([array], as_device(home))
        super().__init__(recording, signature, None, device)  # type: ignore[arg-type]
        self._signature = signature

    @public_in(Phase.EXECUTION, "run")
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the program, on the arguments that its function took."""
        self._take_turn()
        direct = self._direct_entry if self._signature.is_flat and not kwargs else None
        result = direct and direct(*args)
        return super().__call__(*args, **kwargs) if result is None else result

    def _run(self, values: Sequence[Any]) -> tuple[Array, ...]:
        """A captured array that the program changes is one array, which follows the calls from device to device."""
        changed = [self._captured[i - len(values)] for i in self._recording.changed if i >= len(values)]
        if changed and self._twins is not None and not self._spans:
            _move(changed, common_device(values) or CPU)
        return super()._run(values)


def _move(arrays: Sequence[Array], device: Device) -> None:
    for array in arrays:
        array._data = moved(array, device)._data


def save(program: Program, target: object) -> None:
    path, writer = as_path(target), GraphWriter()
    document: dict[str, Any] = {"graph": writer.graph(program._source)}
    if isinstance(program, FunctionProgram):
        document["function"] = _function(program, writer)
    elif isinstance(program, ExplicitProgram):
        document["several"] = program._several
    else:
        raise unsavable(f"a {type(program).__name__}", "use what f.compile or fr.compile gives")
    with system_errors_reported(path, "write"), replacing(path) as draft:
        container.write(draft, document, writer.arrays)


def _function(program: FunctionProgram, writer: GraphWriter) -> dict[str, Any]:
    recording = program._recording
    return {
        "signature": program._signature.document
        if isinstance(program, LoadedFunction)
        else signatures.describe(program._declarations, program._key),
        "result": signatures.write_result(recording.structure.unflatten(recording.leaves), writer),
        "captured": [writer.array(np.asarray(x.to_device("cpu"))) for x in recording.captured],
        "changed": recording.changed,
        # A program that names no device takes what it has captured to wherever its arguments are.
        **({"devices": [x.device for x in recording.captured]} if targets([recording.graph]) else {}),
    }


def load(source: object, device: Device | None) -> Program:
    path = as_path(source)
    with _verifying(path):
        with system_errors_reported(path, "read"):
            document, arrays = container.read(path)
        make = _reading(document, GraphReader(arrays))
    return make(device)


def _reading(document: dict[str, Any], reader: GraphReader) -> Callable[[Device | None], Program]:
    """Gives the way to compile the program, since a failure of that is no fault of the file."""
    check_inputs(graph := reader.graph(document["graph"]))
    if (function := document.get("function")) is None:
        need(document["several"] or len(graph.outputs) == 1, "the output is missing")
        return functools.partial(ExplicitProgram, graph, graph.inputs, document["several"])
    captured, changed = [as_array(reader.arrays[i]) for i in function["captured"]], list(function["changed"])
    count = len(graph.inputs) - len(captured)
    need(count >= 0 and {*changed} <= {*range(len(graph.inputs))}, "an input is missing")
    need(all(type(i) is int for i in changed) and len(changed) <= len(graph.outputs), "an output is missing")
    result = signatures.read_result(function["result"], reader, len(graph.outputs))
    signature = Signature(function["signature"], [node.attrs["name"] for node in graph.inputs[:count]])
    homes = [*zip(captured, map(str, function["devices"]), strict=True)] if "devices" in function else []
    recording = Recording(graph, captured, *flatten(result), changed)
    return functools.partial(LoadedFunction, recording, signature, homes)


@contextlib.contextmanager
def _verifying(path: Path) -> Iterator[None]:
    """Whatever the contents make a shape rule or a decoder raise, the fault is the file's."""
    try:
        yield
    except (SavedProgramError, MissingExtensionError, ExtensionError, MemoryError, OSError, Warning):
        raise
    except UnknownPrimitive as unknown:
        why = f"uses the operation {unknown.args[0]!r:.60}, which this Ferrule lacks"
        raise container.unusable(path, why, "upgrade Ferrule") from None
    except Exception as cause:
        why = getattr(cause, "message", str(cause) if type(cause) is ValueError else repr(cause))
        raise container.unusable(path, f"holds no valid program: {why!s:.200}") from cause
