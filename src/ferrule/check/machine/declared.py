"""The most general value of a written type."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ferrule.check.machine.values import (
    Axes,
    Builder,
    Choice,
    Many,
    Maybe,
    Object,
    Rest,
    SameAs,
    Seq,
    Setting,
    Size,
    Tensor,
    Unknown,
    Value,
    any_tensor,
    serial,
)
from ferrule.check.source import syntax as s
from ferrule.check.source.program import External
from ferrule.errors import Error
from ferrule.shapes import Dim, parse_shape, substitute, symbols_of

if TYPE_CHECKING:
    from ferrule.check.machine.interpreter import Machine

#: Stands for the `default` function that `#[derive(Default)]` writes.
DEFAULT = s.Function("default", None, 0)  # type: ignore[arg-type]
#: What `Default::default()` gives until a type says whose default it is.
DEFAULT_VALUE = External("Default::default()")

_INTEGER = re.compile(r"[iu](8|16|32|64|128|size)")
_PLAIN = {"bool", "str", "String", "float", "f32", "f64"}
_TENSORS = {"candle::Tensor": "candle", "candle::Var": "candle", "candle::QTensor": "candle"}
_TENSORS |= {"numpy.ndarray": "numpy", "numpy.typing.NDArray": "numpy", "ferrule.Array": "numpy"}
_TORCH_TENSOR = re.compile(r"torch\.(\w*Tensor|nn\.Parameter)")
_JAXTYPING = re.compile(r"(BFloat|Float|Int|UInt|Complex)(\d+)")
_JAXTYPING_PREFIXES = {"BFloat": "bf", "Float": "f", "Int": "i", "UInt": "u", "Complex": "c"}
_MAX_DEPTH = 6


def any_value(
    m: Machine, type_: s.Type | None, module: s.Module, label: str, given: bool, depth: int = 0
) -> Value:
    if type_ is None or depth > _MAX_DEPTH:
        return Unknown(label, given)
    name, args = type_.name[-1], type_.args
    if type_.axes is not None:
        return _annotated(m, type_, module, label)
    if _INTEGER.fullmatch(name):
        return Size(label or "?", given, signed=name[0] == "i")
    if name in _PLAIN or name == "int":
        value = Unknown(label, given, plain=True)
        value.dtype = name if name in ("f32", "f64") else None
        return value
    if name == "Option" and args:
        inner = any_value(m, args[0], module, label, given, depth + 1)
        return inner if type(inner) is Unknown and module.language == "python" else Maybe(inner)
    if name == "tuple" and module.language == "rust":
        return Seq(
            tuple(
                any_value(m, arg, module, label and f"{label}.{i}", given, depth + 1)
                for i, arg in enumerate(args)
            )
        )
    if name == "Vec" and args:
        length, since = Size(f"{label}.len()" if label else "?", given), serial()
        return Many(any_value(m, args[0], module, "", False, depth + 1), length, since)
    return _named(m, m.program.resolve(module, type_.name), module, label, given, depth)


def _named(m: Machine, item: Value, module: s.Module, label: str, given: bool, depth: int) -> Value:
    match item:
        case s.Type():
            return any_value(m, item, module, label, given, depth + 1)
        case s.Class() if item.name == "VarBuilder":
            return builder(label)
        case s.Class() if item.module.language == "rust" and "trait" not in item.options:
            return any_instance(item, label)
        case External("candle::VarBuilder"):
            return builder(label)
        case External("candle::DType" | "candle::Device" | "torch.dtype" | "torch.device"):
            return Setting("dtype" if item.name.lower().endswith("dtype") else "device", None)
        case External(name) if name in _TENSORS or _TORCH_TENSOR.fullmatch(name):
            return any_tensor(_TENSORS.get(name, "torch"), label)
    return Unknown(label, given and module.language == "python")


def any_instance(cls: s.Class, label: str) -> Value:
    options = tuple(Object(variant, {}, True, label) for variant in cls.variants.values() or [cls])
    return options[0] if len(options) == 1 else Choice(options)


def builder(label: str, prefix: str = "") -> Builder:
    same = SameAs(label or "vb", serial())
    return Builder(prefix, same, same)


def _annotated(m: Machine, type_: s.Type, module: s.Module, label: str) -> Tensor:
    base = _named(m, m.program.resolve(module, type_.name), module, label, False, 0)
    tensor = (
        base
        if type(base) is Tensor
        else any_tensor("numpy" if type_.name[0] == "ferrule" else "array", label)
    )
    kind = type_.args[0].name[0] if type_.args else ""
    if found := _JAXTYPING.fullmatch(kind):
        tensor.dtype = _JAXTYPING_PREFIXES[found[1]] + found[2]
    elif kind == "Bool":
        tensor.dtype = "bool"
    tensor.axes = written_axes(type_.axes or "", m.run.named)
    return tensor


def written_axes(text: str, named: dict[str, Value]) -> Axes:
    """The axes of `"*batch n 2*k"`. One name means one size throughout a signature."""
    words = text.split()
    many = [i for i, word in enumerate(words) if word.lstrip("#").startswith(("*", "..."))]
    rest = None
    if many:
        shared = many == [0] and words[0][1:].isidentifier() and words[0] != "*_"
        rest = named.setdefault(words[0], Rest(words[0][1:])) if shared else Rest()
        words = words[many[-1] + 1 :]
    return Axes(rest, tuple(_written_size(word.rpartition("=")[2], named) for word in words))


def _written_size(word: str, named: dict[str, Value]) -> Dim:
    try:
        [size] = parse_shape([word], {})
    except Error:
        return Size()  # such as `#n`, which may also be 1
    if word.startswith("_"):
        return Size()
    return substitute(
        size, {symbol: named.setdefault(symbol.name, Size(symbol.name)) for symbol in symbols_of([size])}
    )


def default_of(m: Machine, type_: s.Type | None, module: s.Module, depth: int = 0) -> Value:
    """What Rust's `Default` gives."""
    name = type_.name[-1] if type_ else ""
    simple = {"Option": None, "bool": False, "String": "", "f32": 0.0, "f64": 0.0, "Vec": Seq((), "list")}
    if name in simple or _INTEGER.fullmatch(name):
        return simple.get(name, 0)
    cls = m.program.resolve(module, type_.name) if type_ else None
    return (
        default_instance(m, cls, depth + 1) if isinstance(cls, s.Class) and depth < _MAX_DEPTH else Unknown()
    )


def default_instance(m: Machine, cls: s.Class, depth: int = 0) -> Value:
    if method := cls.methods.get("default"):
        return m.call(method, [], {})
    if "Default" not in cls.options:
        return any_instance(cls, "")
    if cls.variants:
        marked = [variant for variant in cls.variants.values() if "Default" in variant.options]
        return Object(marked[0], {}) if marked else any_instance(cls, "")
    return Object(
        cls, {name: default_of(m, field.type, cls.module, depth) for name, field in cls.fields.items()}
    )
