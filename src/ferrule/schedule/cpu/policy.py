"""The CPU's choices that depend on its processor."""

from __future__ import annotations

from ferrule.schedule.attention import Attention, Sizes
from ferrule.schedule.cpu.attention import lower_attention
from ferrule.schedule.cpu.machine import Machine
from ferrule.schedule.plan import Launch
from ferrule.schedule.policy import Policy
from ferrule.shapes import estimate

#: Beyond this, the rows that the lanes hold don't fit the first-level cache.
_WIDEST_HEAD = 256


class CpuPolicy(Policy):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine

    def suits_attention(self, sizes: Sizes) -> bool:
        fills_lanes = sizes.dtype.kind == "f" and estimate(sizes.queries) >= self.machine.lanes(sizes.dtype)
        return fills_lanes and max(sizes.depth, sizes.width) <= _WIDEST_HEAD

    def lower_attention(self, form: Attention) -> Launch:
        return lower_attention(form, self.machine)
