"""A program that was traced from a function, and is called as the function is."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ferrule.array.core import Array
from ferrule.engines.devices import Device
from ferrule.errors import ArgumentError, InputCountError, Phase
from ferrule.errors.sites import public_in
from ferrule.forks import cached_property
from ferrule.transforms.declarations import Call, Declarations
from ferrule.transforms.program import Program
from ferrule.transforms.trace import Output, Recording


class FunctionProgram(Program):
    def __init__(
        self,
        recording: Recording,
        declarations: Declarations,
        key: Hashable,
        device: Device | None = None,
        places: Sequence[Device | None] = (),
    ) -> None:
        super().__init__(recording.graph, recording.captured, device, places)
        self._recording = recording
        self._declarations = declarations
        self._key = key

    @public_in(Phase.EXECUTION, "run")
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the program. Unlike the function that it came from, it never compiles."""
        call = self._declarations.take_apart(args, kwargs)
        if call.key != self._key:
            expected = [node.attrs["name"] for node in self._arguments]
            raise InputCountError(
                f"the program takes ({', '.join(expected)}) and the static values that it was compiled with,"
                f" but got ({', '.join(call.names())}) or other static values",
                expected=len(expected),
                actual=len(call.values),
                fix="call the jit function instead, which compiles what it needs",
            )
        self._take_turn()
        return self._finish(call, self._run(call.values))

    @cached_property
    def _direct_entry(self) -> Callable[..., Any] | None:
        """An entry that gives the function's very result, if the result needs nothing more from Python."""
        leaves, structure = self._recording.leaves, self._recording.structure
        if self._recording.changed or not all(isinstance(leaf, Output) and not leaf.weak for leaf in leaves):
            return None
        if structure.is_leaf() and leaves:
            return self._executable.entry(Array, self._fixed, bare=True)
        return self._entry if structure.type is tuple and structure.is_one_level() else None

    def _finish(self, call: Call, outputs: Sequence[Array]) -> Any:
        """Rebind the arrays that the function changes, and give its result."""
        recording = self._recording
        if recording.changed:
            self._rebind([*call.values, *recording.captured], outputs[-len(recording.changed) :])
        return recording.structure.unflatten(
            leaf
            if not isinstance(leaf, Output)
            else outputs[leaf.position].item()
            if leaf.weak
            else outputs[leaf.position]
            for leaf in recording.leaves
        )

    def _rebind(self, inputs: Sequence[Any], new: Sequence[Array]) -> None:
        for position in self._recording.changed:
            name, target = self._source.inputs[position].attrs["name"], inputs[position]
            if not isinstance(target, Array):
                raise ArgumentError(
                    f"the function changes {name}, which is a NumPy array that Ferrule won't write to",
                    fix=f"pass fr.asarray({name}), or write {name} = {name} + y in place of {name} += y",
                )
            if sum(other is target for other in inputs) > 1:
                raise ArgumentError(
                    f"the function changes {name}, and also gets the same array under another name",
                    fix="pass a copy under one of the names",
                )
        for position, value in zip(self._recording.changed, new, strict=True):
            inputs[position]._data = value._data
