"""Programs as files, which run without their Python source.

`container` is the bytes, and `graphs` and `values` the document in them. `soundness` holds a graph that was
read to what tracing would have made sure of. `programs` joins these, with `signatures` for the way to call one.
"""

from __future__ import annotations

import os

from ferrule.engines.devices import as_device, compiler_lock
from ferrule.errors import Phase
from ferrule.errors.sites import public_in
from ferrule.transforms.program import Program

__all__ = ["load_program"]


@public_in(Phase.COMPILE)
def load_program(path: str | os.PathLike[str], *, device: str | None = None) -> Program:
    """Verify the program that `Program.save` wrote, and compile it for this machine.

    It runs on the device of the arrays that it is called with, or else on `device` alone.
    """
    with compiler_lock:
        from ferrule.saved import programs  # which brings the kernel language with it

    return programs.load(path, None if device is None else as_device(device))


def _save(program: Program, path: str | os.PathLike[str]) -> None:
    with compiler_lock:
        from ferrule.saved import programs

    programs.save(program, path)


Program._writer = staticmethod(_save)
