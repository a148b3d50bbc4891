"""Running a compiled function's plan through the kernel interpreter instead."""

import numpy as np

from ferrule.engines.interpreter import run_plan
from ferrule.transforms.binding import bind, conform


def plan_of(program):
    return program._engine.plan(program._graph)


def interpreted(program, *args):
    values = [conform(value) for value in args]
    sizes = bind(program._arguments, values)
    return run_plan(plan_of(program), [np.asarray(conform(x)) for x in (*values, *program._fixed)], sizes)
