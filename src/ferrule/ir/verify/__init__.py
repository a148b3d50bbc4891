"""The checks that need no solver. Engines take a `Verified`, and the only way to make one is to pass them.

`ferrule.ir.prove` goes on from here to races and bounds.
"""

from __future__ import annotations

from ferrule.errors import InternalError, Phase
from ferrule.ir import nodes as ir
from ferrule.ir.collector import collector_paused
from ferrule.ir.narrow import without_narrow
from ferrule.ir.rewrite import headroom
from ferrule.ir.verify.declarations import check_declarations
from ferrule.ir.verify.limits import check_limits
from ferrule.ir.verify.paths import check_paths
from ferrule.ir.verify.report import Fault, Findings, Options, Report, Verdict
from ferrule.ir.verify.rules import RULES
from ferrule.ir.verify.structure import check_structure
from ferrule.ir.verify.types import check_types
from ferrule.ir.verify.uniformity import Level, Uniformity

__all__ = ["RULES", "Fault", "Options", "Report", "Verdict", "Verified", "check_form", "verify"]

_DEFAULTS = Options()


def check_form(findings: Findings, options: Options = _DEFAULTS) -> bool:
    """Check all but uniformity. Gives False for a kernel past a size limit, which gets only that fault."""
    check_limits(findings)
    if findings.report.errors:
        return False
    _check_nodes(findings, options)
    return True


def _check_nodes(findings: Findings, options: Options) -> None:
    check_declarations(findings)
    kinds = check_structure(findings, options)
    check_types(findings, options)
    if kinds & {ir.Transfer, ir.Wait} or any(buffer.usage for buffer in findings.kernel.buffers):
        check_paths(findings)


@headroom()
@collector_paused()
def verify(kernel: ir.Kernel) -> Report:
    """Collect every fault that shows without a solver."""
    findings = Findings(kernel)
    if check_form(findings):
        findings.report.errors += (found.fault(findings) for found in Uniformity.of(kernel).divergences())
    findings.report.sort()
    return findings.report


class Verified:
    """A kernel that has no faults, with what the verifier learnt about it.

    A kernel is `derived` if a pass has made it from one that was accepted. It may then have grown past the
    limits, and have barriers whose uniformity took a solver to show, or is left to the engine to check.

    Its `kernel` is what `ferrule.ir.narrow` makes of the one given, so no engine meets an encoded dtype.
    """

    __slots__ = ("derived", "divergent", "kernel", "varying")

    @headroom()
    def __init__(self, kernel: ir.Kernel, *, derived: bool = False) -> None:
        findings = Findings(kernel)
        errors = findings.report.errors
        if derived:
            _check_nodes(findings, _DEFAULTS)
        if derived or check_form(findings):
            uniformity = Uniformity.of(kernel)
            errors += () if derived else (found.fault(findings) for found in uniformity.divergences())
        if errors:
            raise InternalError(
                f"the kernel {kernel.name} is invalid: {errors[0]}",
                phase=Phase.COMPILE,
                fix=errors[0].fix,
                faults=tuple(errors),
            )
        if findings.has_narrow or any(buffer.dtype._is_encoded for buffer in kernel.buffers):
            kernel = without_narrow(kernel)
            uniformity = Uniformity.of(kernel)
        self.kernel = kernel
        self.derived = derived
        #: The variables that can differ within a workgroup, and the ids of the exits and barriers that only
        #: a part of it may reach.
        self.varying = uniformity.variables_above(Level.WORKGROUP)
        self.divergent = uniformity.statements_above(Level.WORKGROUP)
