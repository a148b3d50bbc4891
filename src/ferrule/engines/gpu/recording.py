"""Working out a plan's commands once for each set of sizes, so that later calls only play them back."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ferrule.engines.devices import Device
from ferrule.engines.gpu.queue import Command, Memory, Queue
from ferrule.engines.gpu.steps import Loaded, Walk
from ferrule.engines.resident import Layout, layout
from ferrule.shapes import Values

#: A loop that makes more commands than this is walked anew at each call.
_MAX_COMMANDS = 20_000


class Recorded(NamedTuple):
    #: A function of the inputs' memories followed by the outputs'.
    play: Callable[[list[Memory]], None]
    outputs: tuple[Layout, ...]
    #: The bytes to allocate for each output, which may first have served as something larger.
    room: tuple[int, ...]


class _Unrecordable(Exception):
    """The commands depend on what the device computes, or there are too many."""


class _Block:
    """Stands for memory. When the walk drops it, its place is free for the next block."""

    def __init__(self, place: int) -> None:
        self.place = place


class _Recorder:
    def __init__(self, inputs: int, device: Device) -> None:
        self.device = device
        self.room = [0] * inputs
        self.free: list[int] = []
        self.script: list[tuple[Command, list[int]]] = []

    def allocate(self, size: int) -> _Block:
        if not self.free:
            self.free.append(len(self.room))
            self.room.append(0)
        block = _Block(self.free.pop())
        self.room[block.place] = max(self.room[block.place], size)
        weakref.finalize(block, self.free.append, block.place)
        return block

    def submit(self, command: Command, memories: Sequence[_Block]) -> None:
        if len(self.script) == _MAX_COMMANDS:
            raise _Unrecordable
        self.script.append((command, [block.place for block in memories]))

    def read(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Unrecordable

    call = read


def record(loaded: Loaded, queue: Queue, sizes: Values) -> Recorded | None:
    """None if the plan must be walked at each call."""
    plan = loaded.plan
    count = len(plan.graph.inputs)
    recorder = _Recorder(count, queue.device)
    try:
        outputs = Walk(loaded, recorder, sizes, [_Block(place) for place in range(count)]).run()
    except _Unrecordable:
        return None
    given = [*range(count), *(block.place for _, block in outputs)]
    scratch = sorted({*range(len(recorder.room))} - {*given})
    places = {old: new for new, old in enumerate([*given, *scratch])}
    script = [(command, [places[old] for old in blocks]) for command, blocks in recorder.script]
    layouts = (
        layout(shape, plan.buffers[buffer].dtype.numpy, queue.device)
        for (shape, _), buffer in zip(outputs, plan.outputs, strict=True)
    )
    play = queue.player(script, [recorder.room[place] for place in scratch])
    return Recorded(play, tuple(layouts), tuple(recorder.room[place] for place in given[count:]))
