"""A softmax whose row comes in blocks: what has been summed so far is scaled down when the maximum rises."""

from __future__ import annotations

import math

from ferrule.dtypes import DType
from ferrule.ir.builder import Builder, Value


class RunningSoftmax:
    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.top = builder.variable(builder.constant(-math.inf, dtype))
        self.total = builder.variable(builder.constant(0, dtype))

    def advance(self, top: Value) -> tuple[Value, Value]:
        """Meet a block with this maximum. Gives what to subtract from its scores, and the scale for earlier sums."""
        top = top.max(self.top)
        shift = top.eq(-math.inf).select(0, top)  # all is masked so far, and a later block may not be
        scale = (self.top - shift).apply("exp")
        self.top.assign(top)
        self.total.assign(self.total * scale)
        return shift, scale
