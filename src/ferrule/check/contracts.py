"""What is known of each binding, and its JSON form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from ferrule.check.machine.facts import Facts
from ferrule.check.machine.joins import Join
from ferrule.check.machine.run import Load
from ferrule.check.machine.state import Sighting
from ferrule.check.machine.values import Axes, Rest, SameAs, Tensor, Unknown, Value, known_tensor
from ferrule.check.source.syntax import Binding, Class, Function
from ferrule.shapes import Dim, Symbol, substitute, symbols_of

SCHEMA = "ferrule/contracts/1"

_CONVENTIONS = {
    "batch": "b bs bsz b_sz b_size bsize batch batch_size n_batch",
    "tokens": "t l seq seq_len seq_length seqlen q_len kv_len tgt_len src_len tokens n_tokens num_tokens",
    "slots": "slots n_slots num_slots",
    "hidden": "d dim hidden hidden_size d_model n_embd embed_dim",
    "vocab": "v vocab vocab_size n_vocab",
}
_LABELS = {name: label for label, names in _CONVENTIONS.items() for name in names.split()}
_PLAIN_NAME = re.compile(r"(?:\w+\.)*(\w+)'*")

Json = dict[str, Any]
Key = tuple[Binding, str]


@dataclass
class Contract:
    """`tensor` is None for a value of which it isn't even known whether it is one."""

    binding: Binding
    position: str
    tensor: Tensor | None
    confidence: str = "proven"
    condition: str = ""
    evidence: list[Json] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.binding.label + self.position

    @property
    def rank(self) -> int | None:
        return len(self.tensor.axes.dims) if self.tensor and not self.tensor.axes.rest else None


def _contract(key: Key, value: Value) -> Contract:
    if type(value) is Unknown and value.likely and not value.tensor and value.size is None:
        return Contract(*key, Tensor(Axes(Rest(), ()), value.likely), "heuristic")
    return Contract(*key, known_tensor(value))


def _either(a: Value, b: Value) -> Value:
    x, y = known_tensor(a), known_tensor(b)
    if x and y:
        return Join(Facts(), Facts()).value(x, y)
    return Tensor(Axes(Rest(), ()), either.library) if (either := x or y) else a


def _joined(sightings: Iterable[Sighting]) -> dict[Function, dict[Key, Value]]:
    values: dict[Function, dict[Key, Value]] = {}
    for function, binding, position, value, _ in sightings:
        known = values.setdefault(function, {})
        known[binding, position] = (
            _either(known[binding, position], value) if (binding, position) in known else value
        )
    return values


class Contracts:
    def __init__(self) -> None:
        self._own: dict[Function, dict[Key, Contract]] = {}
        #: For each rank that a binding has when some other function calls its own: that caller, and the tensor.
        self._called: dict[Key, dict[int, tuple[Function, Tensor]]] = {}

    def add(self, root: Function, sightings: list[Sighting]) -> None:
        own = _joined(sighting for sighting in sightings if sighting.own).get(root, {})
        self._own[root] = {key: _contract(key, value) for key, value in own.items()}
        for _, binding, position, value, is_own in sightings:
            if not is_own and type(value) is Tensor and not value.axes.rest:
                ranks, rank = self._called.setdefault((binding, position), {}), len(value.axes.dims)
                caller, earlier = ranks.get(rank, (root, None))
                ranks[rank] = (
                    caller,
                    _either(earlier, value) if earlier and caller is root else earlier or value,
                )

    def add_model(self, name: str, sightings: list[Sighting], partly_seen: set[Class]) -> None:
        """The facts of one model take the place of the general ones, wherever they say as much."""
        for function, values in _joined(sightings).items():
            contracts = self._own.setdefault(function, {})
            for key, value in values.items():
                new = Contract(
                    *key, known_tensor(value), condition=f"in {name}, with the given config and inputs"
                )
                if function.owner in partly_seen:
                    new.confidence = "conditional"
                if key not in contracts or (
                    new.tensor and (new.rank is not None or contracts[key].rank is None)
                ):
                    contracts[key] = new

    def of(self, function: Function) -> list[Contract]:
        contracts = self._own.get(function, {})
        for key, contract in contracts.items():
            ranks = self._called.get(key, {})
            if contract.rank is None and len(ranks) == 1 and not contract.condition:
                [(caller, tensor)] = ranks.values()
                own = contract.tensor or Tensor(tensor.axes, tensor.library)
                contract.tensor, contract.confidence = own.but(axes=tensor.axes), "conditional"
                contract.condition = f"when called from {caller.qualified_name}"
        order = {binding: at for at, binding in enumerate(function.bindings)}
        return sorted(
            contracts.values(), key=lambda c: (order.get(c.binding, len(order)), len(c.position), c.position)
        )


def function_id(name: str) -> str:
    return f"function:{quote(name, safe='')}"


def _dimension(dim: Dim) -> Json:
    # Factors and terms go in the order of their names, not in that in which they were made up.
    named: dict[Symbol, Dim] = {size: Symbol(str(size), *size.interval) for size in symbols_of([dim])}
    text = str(substitute(dim, named) if len({str(size) for size in named}) == len(named) else dim)
    plain = _PLAIN_NAME.fullmatch(text)
    return {"name": _LABELS.get(plain[1].lower()) if plain else None, "expr": "?" if "?" in text else text}


def _dtype(dtype: str | SameAs | None, name: str) -> str:
    if isinstance(dtype, SameAs):
        return "unknown" if dtype.name == name else f"same_as({dtype.name})"
    return dtype or "unknown"


def _device(device: str | SameAs | None, name: str) -> str | Json:
    if isinstance(device, SameAs):
        return "unknown" if device.name == name else {"same_as": device.name}
    kind, _, ordinal = (device or "unknown").partition(":")
    return {"cuda": {"ordinal": int(ordinal) if ordinal.isdigit() else 0}} if kind == "cuda" else kind


def _tensor_json(owner: str, name: str, role: str, tensor: Tensor, text: str, evidence: list[Json]) -> Json:
    rest, dims = tensor.axes
    return {
        "id": f"tensor:{quote(owner, safe='')}:{quote(name, safe='')}",
        "name": name,
        "role": role,
        "owner_function": function_id(owner),
        "parameter": tensor.parameter.name if tensor.parameter else None,
        "shape": {
            "rank": None if rest else len(dims),
            "dimensions": [] if rest else [_dimension(dim) for dim in dims],
            "source_expr": text or None,
        },
        "dtype": _dtype(tensor.dtype, name),
        "device": _device(tensor.device, name),
        "layout": tensor.layout or "unknown",
        "requires_grad": tensor.requires_grad,
        "evidence": evidence,
    }


def evidence(kind: str, confidence: str, source: str, detail: str) -> Json:
    return {"kind": kind, "confidence": confidence, "source": source, "detail": detail}


def tensors_json(function: Function, name: str, contracts: Iterable[Contract]) -> Iterator[Json]:
    for contract in contracts:
        binding, tensor = contract.binding, contract.tensor
        if tensor is None:
            continue
        line, text = (binding.role == "input" and binding.sized_by) or (binding.line, binding.text)
        role = "parameter" if tensor.parameter and binding.role == "activation" else binding.role
        detail = " ".join(filter(None, (f"{contract.name} has the shape {tensor.axes}", contract.condition)))
        source = evidence("source", contract.confidence, f"{function.module.path}:{line}", detail)
        yield _tensor_json(name, contract.name, role, tensor, text, [source, *contract.evidence])


def parameters_json(owner: str, loads: Iterable[Load], confirmed: dict[str, Json]) -> Iterator[Json]:
    for name, load in {load.name: load for load in loads if load.name}.items():
        confidence = "proven" if load.certain else "conditional"
        found = [
            evidence(
                "source", confidence, f"{load.place.file}:{load.place.line}", f"loaded as {load.tensor.axes}"
            )
        ]
        found += [confirmed[name]] if name in confirmed else []
        entry = _tensor_json(owner, name, "parameter", load.tensor, "", found)
        yield entry | {"id": entry["id"].replace("tensor:", "parameter:", 1), "parameter": name}
