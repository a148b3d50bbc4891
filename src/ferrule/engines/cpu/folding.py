from __future__ import annotations

from ferrule.ir.verify import Verified
from ferrule.schedule.cpu import Machine


def fold_workgroup(verified: Verified, machine: Machine) -> Verified:
    return verified
