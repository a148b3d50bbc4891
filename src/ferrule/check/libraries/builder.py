"""Candle's `VarBuilder`: prefixes, and the parameters that are loaded under them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ferrule.check.libraries import dispatch, rules
from ferrule.check.machine import declared
from ferrule.check.machine.run import Load
from ferrule.check.machine.scalars import Pattern
from ferrule.check.machine.values import Builder, Setting, Tensor, Unknown, Value

if TYPE_CHECKING:
    from ferrule.check.machine.interpreter import Machine


def made(args: list[Value]) -> Builder:
    settings = {arg.kind: arg.value for arg in args if type(arg) is Setting and arg.value}
    return declared.builder("vb")._replace(**settings)  # type: ignore[arg-type]


def _path(vb: Builder, name: Value) -> str | None:
    if vb.prefix is None:
        return None
    part = str(name) if isinstance(name, str | int) else name.text if isinstance(name, Pattern) else "*"
    return f"{vb.prefix}.{part}" if vb.prefix else part


def _get(m: Machine, vb: Builder, sizes: Value, name: Value, *hints: Value) -> Tensor:
    axes = rules.shape(m, sizes.as_size() if type(sizes) is Unknown and sizes.plain else sizes)
    dtype = next((hint.value for hint in hints if type(hint) is Setting), vb.dtype)
    path = _path(vb, name)
    tensor = dispatch.parameter(m, Tensor(axes, "candle", dtype, vb.device, "contiguous"), path, True)
    assert tensor.parameter is not None
    m.risks += 1
    m.run.loads.append(Load(path, tensor, tensor.parameter.place, not m.state.doubt))
    return tensor


def _contains(m: Machine, vb: Builder, name: Value) -> Value:
    path = _path(vb, name)
    return (
        Unknown(plain=True) if m.run.stored is None or path is None or "*" in path else path in m.run.stored
    )


METHODS = rules.table(
    ("pp push_prefix", lambda m, vb, name: vb._replace(prefix=_path(vb, name))),
    ("root", lambda m, vb: vb._replace(prefix="")),
    ("set_prefix", lambda m, vb, name: vb._replace(prefix=name if isinstance(name, str) else None)),
    ("rename rename_f", lambda m, vb, how: vb._replace(prefix=None)),
    ("clone", lambda m, vb: vb),
    ("get get_with_hints get_with_hints_dtype", _get),
    ("get_unchecked get_no_shape get_unchecked_dtype", lambda m, vb, *args: _get(m, vb, Unknown(), *args)),
    ("contains_tensor contains_key", _contains),
    ("dtype", lambda m, vb: Setting("dtype", vb.dtype)),
    ("device", lambda m, vb: Setting("device", vb.device)),
    ("to_dtype set_dtype", lambda m, vb, dtype: vb._replace(dtype=getattr(dtype, "value", None))),
    ("set_device", lambda m, vb, device: vb._replace(device=getattr(device, "value", None))),
)
