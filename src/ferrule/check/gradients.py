"""Parameters that affect a result, but only through operations that pass no gradient back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ferrule.check.findings import Finding, finding
from ferrule.check.libraries.effects import FUSED_NORM, SILENT_CUTS
from ferrule.check.machine.values import Cut, Object, Value, flow_of, parts
from ferrule.check.source.syntax import Function

_SHOWN = 3
_FIXES = {
    "softmax_last_dim": "to train, use ops::softmax(&x, D::Minus1)",
    "rms_norm": "to train, use ops::rms_norm_slow",
    "layer_norm": "to train, use ops::layer_norm_slow",
    "rope": "to train, use rope_slow",
    "rope_i": "to train, use rope_i_slow",
    FUSED_NORM: "to train, use RmsNorm::forward_diff or ops::layer_norm_slow",
}


class Severed(NamedTuple):
    cut: Cut
    names: tuple[str, ...]
    function: Function


def severed(function: Function, result: Value, losses: list[Value]) -> list[Severed]:
    """Cuts that are written out count only in a `forward` or behind a loss; silent ones count anywhere."""
    found = []
    is_forward = function.name.startswith("forward") or function.name == "__call__"
    outputs = list(parts(result)) if type(result) is Object and is_forward else [result]
    for values, trained in ((outputs, is_forward), (losses, True)):
        flow = flow_of(values)
        live = {parameter for parameter, cut in flow if cut is None}
        names: dict[Cut, set[str]] = {}
        for parameter, cut in flow:
            if cut and parameter not in live and (trained or cut.operation in (*SILENT_CUTS, FUSED_NORM)):
                names.setdefault(cut, set()).add(
                    parameter.name or f"the parameter of line {parameter.place.line}"
                )
        found += [
            Severed(cut, tuple(sorted(group)), function) for cut, group in names.items() if cut.place.file
        ]
    return found


def findings(cuts: Iterable[Severed], trains: bool) -> list[Finding]:
    found: dict[Cut, Finding] = {}
    for cut, names, function in sorted(
        cuts, key=lambda one: (len(one.names), one.names, one.function.qualified_name)
    ):
        listed = ", ".join(names[:_SHOWN]) + f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
        message = f"{cut.operation} passes no gradient, so the result of {function.qualified_name} can't train {listed}"
        fix = _FIXES.get(cut.operation, "to train them, give them a differentiable way to the result")
        result = finding("gradient-cut", cut.place, message, fix, "conditional")
        quiet = function.module.language == "rust" and not trains
        found.setdefault(cut, result._replace(severity="note") if quiet else result)
    return list(found.values())
