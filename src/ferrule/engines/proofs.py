"""`FERRULE_VERIFY=prove`: race and bounds proofs for the kernels that a schedule has made."""

from __future__ import annotations

import warnings

from ferrule.schedule.plan import Launch, Plan, walk
from ferrule.shapes import product


def prove_plan(plan: Plan) -> None:
    """Warn of each launch that isn't proved. Hand-written kernels have had their own proofs and checks."""
    from ferrule.ir.prove.generated import unproved

    launches = {}
    for step in walk(plan.steps):
        if isinstance(step, Launch) and not step.kernel.derived:
            types = (plan.buffers[buffer] for buffer in step.buffers)
            lengths = tuple(product(shape) * (2 if dtype.kind == "c" else 1) for shape, dtype in types)
            launches[step.kernel, step.scalars, step.groups, lengths] = step.kernel.kernel.name
    for launch, name in launches.items():
        if reason := unproved(*launch):
            warnings.warn(f"the generated kernel {name} isn't proved: {reason}", RuntimeWarning, stacklevel=1)
