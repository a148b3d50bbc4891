"""Where an operation runs: on the device of its operands, which must agree.

What an operation makes along the way, such as a range of indices, follows its operands. So does a single
number. Any other array moves only when it is told to.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ferrule.array import core
from ferrule.array.tracing import Traced, active, value_of
from ferrule.dtypes.packing import Packed
from ferrule.engines.devices import CPU, Device, as_device, queues
from ferrule.engines.resident import Resident, device_of, transfer
from ferrule.errors import ArgumentError, Error, MixedDevicesError, UnsupportedError, UnsupportedOperation

P = ParamSpec("P")
R = TypeVar("R")

#: The device of the public operation that is running, if that has been settled.
current: contextvars.ContextVar[Device | None] = contextvars.ContextVar("ferrule device", default=None)


@contextlib.contextmanager
def on(device: Device | None) -> Iterator[None]:
    token = current.set(device)
    try:
        yield
    finally:
        current.reset(token)


def device_of_array(x: core.Array) -> Device:
    data = x._data
    if not isinstance(data, Traced):
        return device_of(data)
    value = value_of(data)
    return device_of(value) if isinstance(value, Resident) else current.get() or CPU


def common_device(values: Iterable[Any]) -> Device | None:
    """The device of the arrays among `values`, or None if there is none that is tied to one."""
    found = list(dict.fromkeys(filter(None, map(_tied_to, values))))
    if len(found) > 1:
        raise mixed(found)
    return found[0] if found else None


def _tied_to(value: Any) -> Device | None:
    data = value_of(value._data) if isinstance(value, core.Array) else value
    if isinstance(data, Resident):
        return data.device
    return CPU if isinstance(data, np.ndarray | Packed) and data.ndim else None


def mixed(devices: Sequence[Device]) -> Error:
    gpu = next(device for device in devices if device != CPU)
    return MixedDevicesError(
        f"the arrays are on different devices: {' and '.join(devices)}",
        devices=tuple(devices),
        fix=f'move them to one, with x.to_device("{gpu}") or fr.asarray(x, device="{gpu}")',
    )


def moved(x: core.Array, device: Device) -> core.Array:
    """`x` on `device`."""
    if isinstance(x._data, Traced) or active.get() is not None:
        if device != (_tied_to(x) or current.get() or CPU):
            raise UnsupportedError(
                "an array can't change devices inside a traced function",
                reason=UnsupportedOperation("to_device"),
                fix="move it before the call",
            )
        return x
    return x if device_of(x._data) == device else core.Array(transfer(x._data, device))


def placed(fn: Callable[P, R]) -> Callable[P, R]:
    """Make a public operation run where its operands are, and leave its result on its `device=` or there."""

    @functools.wraps(fn)
    def operation(*args: P.args, **kwargs: P.kwargs) -> R:
        if kwargs.get("device") is not None:
            return _run_for(as_device(kwargs["device"]), fn, args, kwargs)  # type: ignore[no-any-return]
        if not queues or current.get() is not None:
            return fn(*args, **kwargs)
        device = common_device(_leaves((args, kwargs)))
        if device is None or device == CPU:
            return fn(*args, **kwargs)
        with on(device):
            return _settled(fn(*args, **kwargs), device)  # type: ignore[no-any-return]

    return operation


def _run_for(target: Device, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Operands are converted where they are, since the target may not hold their dtype."""
    with on(current.get() if active.get() else common_device(_leaves((args, kwargs))) or target):
        result = fn(*args, **kwargs)
    if kwargs.get("copy") is False and type(result) is core.Array and result.device != target:
        raise ArgumentError(
            f"a move to {target} needs a copy, and copy=False forbids one", fix="pass copy=None"
        )
    return moved(result, target) if type(result) is core.Array else result


def _leaves(tree: Any) -> Iterator[Any]:
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, tuple | list | dict):
            yield from _leaves(item)
        else:
            yield item


def _settled(result: Any, device: Device) -> Any:
    """A result that needed none of the operands' data, such as `zeros_like`'s, is still on the host."""
    if active.get() is None:
        for leaf in _leaves([result]):
            if type(leaf) is core.Array and type(leaf._data) in (np.ndarray, Packed):
                leaf._data = transfer(leaf._data, device)
    return result
