"""Running a GPU's plan in the kernel interpreter."""

from dataclasses import replace

import numpy as np

from ferrule.engines.cuda.ptx import MACHINE
from ferrule.engines.interpreter import run_plan
from ferrule.schedule import gpu
from ferrule.transforms.binding import bind, conform

MACHINES = {"warps": replace(MACHINE, saturation=4), "wide": MACHINE, "plain": gpu.Machine(saturation=64)}


def run(compiled, args, machine, watch=False):
    program = compiled.compile(*args)
    values = [conform(value) for value in args]
    inputs = [np.asarray(conform(x)) for x in (*values, *program._fixed)]
    return run_plan(gpu.plan(program._graph, machine), inputs, bind(program._arguments, values), watch=watch)
