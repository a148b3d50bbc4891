"""The verifier. Engines take a `Verified`, and the only way to make one is to pass every check."""

from __future__ import annotations

from ferrule.errors import InternalError, Phase
from ferrule.ir.nodes import Kernel
from ferrule.ir.verify.limits import check_limits
from ferrule.ir.verify.report import RULES, Fault, Report
from ferrule.ir.verify.structure import check_structure
from ferrule.ir.verify.types import check_types
from ferrule.ir.verify.uniformity import check_uniformity

__all__ = ["RULES", "Fault", "Report", "Verified", "verify"]


def verify(kernel: Kernel) -> Report:
    """Collect every fault. A kernel past a size limit gets only that one."""
    report = Report()
    check_limits(kernel.body, report)
    if not report.errors:
        check_structure(kernel, report)
        check_types(kernel, report)
        check_uniformity(kernel, report)
    return report


class Verified:
    """A kernel that has no faults, with what the verifier learnt about it."""

    __slots__ = ("kernel", "varying")

    def __init__(self, kernel: Kernel) -> None:
        report = verify(kernel)
        if report.errors:
            first = report.errors[0]
            raise InternalError(
                f"the kernel {kernel.name} is invalid: {first}",
                phase=Phase.COMPILE,
                fix=first.fix,
                faults=tuple(report.errors),
            )
        self.kernel = kernel
        self.varying = frozenset(report.varying)
