"""Where an operation runs: on the device of its operands, which must agree.

What an operation makes along the way, such as a range of indices, follows its operands. So does a single
number, and in a traced function whatever is made from nothing. Any other array moves only when it is told to.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ferrule.array import core, dispatch
from ferrule.array.tracing import Trace, Traced, active, current, default, place_of_data
from ferrule.dtypes import as_dtype
from ferrule.dtypes.packing import Packed
from ferrule.engines.devices import CPU, Device, as_device, queue_for, queues
from ferrule.engines.resident import device_of, transfer
from ferrule.errors import ArgumentError
from ferrule.graph import sources, transfers
from ferrule.graph.transfers import HOST_NUMBER, mixed

P = ParamSpec("P")
R = TypeVar("R")

#: How often an array has been sent to the host, by which an operation tells that its result is meant to be there.
_downloads: contextvars.ContextVar[int] = contextvars.ContextVar("ferrule downloads", default=0)


@contextlib.contextmanager
def on(device: Device | None) -> Iterator[None]:
    token = current.set(device)
    try:
        yield
    finally:
        current.reset(token)


@contextlib.contextmanager
def for_user(device: Device | None = None) -> Iterator[None]:
    """Around a user's function, whose operations are placed one by one. `device` has what nothing else places."""
    token = default.set(device or default.get() or current.get())
    try:
        with on(None):
            yield
    finally:
        default.reset(token)


def device_of_array(x: core.Array) -> Device:
    data = x._data
    if not isinstance(data, Traced):
        return device_of(data)
    place = place_of_data(data)
    return CPU if place == HOST_NUMBER else Device(place or current.get() or default.get() or CPU)


def tied_to(value: Any) -> Device | None:
    """The device of an array that can be used only there."""
    place = place_of_data(value._data if isinstance(value, core.Array) else value)
    return None if place in (None, HOST_NUMBER) else Device(place)


def devices_of(values: Iterable[Any]) -> list[Device]:
    return [*dict.fromkeys(filter(None, map(tied_to, values)))]


def leading_device(values: Iterable[Any]) -> Device | None:
    """The first GPU that the arrays are on, or else the CPU, or None if none is tied to a device."""
    return min(devices_of(values), key=CPU.__eq__, default=None)


def common_device(values: Iterable[Any]) -> Device | None:
    """The device of the arrays among `values`, or None if there is none that is tied to one."""
    if (found := devices_of(values))[1:]:
        raise mixed(found)
    return found[0] if found else None


def send(data: Any, device: Device) -> Any:
    if device == CPU:
        _downloads.set(_downloads.get() + 1)
    return transfer(data, device)


def moved(x: core.Array, device: Device) -> core.Array:
    """`x` on `device`."""
    if not isinstance(x._data, Traced) and active.get() is None:
        return x if device_of(x._data) == device else core.Array(send(x._data, device))
    if device != CPU:
        queue_for(device).require(as_dtype(x.dtype))
    # Where it changes nothing no device is named, so that the graph can still be compiled for another.
    place = place_of_data(x._data)
    if not queues or device == (CPU if place == HOST_NUMBER else place or default.get()):
        return x
    return dispatch.apply(transfers.transfer, x, source=str(device_of_array(x)), target=str(device))


def placed(fn: Callable[P, R], *, spanning: bool = False) -> Callable[P, R]:
    """Make a public operation run where its operands are, and leave its result on its `device=` or there.

    A `spanning` one takes operands on several devices, for a function of the user's that may move them.
    """

    @functools.wraps(fn)
    def operation(*args: P.args, **kwargs: P.kwargs) -> R:
        if kwargs.get("device") is not None and not spanning:
            return _run_for(as_device(kwargs["device"]), fn, args, kwargs)  # type: ignore[no-any-return]
        if not queues or current.get() is not None:
            return fn(*args, **kwargs)
        found = devices_of(_operands(args, kwargs))
        if found[1:] and not spanning:
            raise mixed(found)
        if not found or (found == [CPU] and active.get() is None):
            return fn(*args, **kwargs)
        downloads = _downloads.get()
        with on(device := min(found, key=CPU.__eq__)):
            result = fn(*args, **kwargs)
            if not found[1:]:
                _settle(result, device, spanning and downloads != _downloads.get())
        return result

    return operation


def _operands(args: Any, kwargs: dict[str, Any]) -> Iterator[Any]:
    """A NumPy array in a function that only builds a graph becomes one of its constants, and is on no device."""
    trace = active.get()
    builds = trace is not None and trace.values is None
    return (leaf for leaf in _leaves((args, kwargs)) if not (builds and isinstance(leaf, np.ndarray)))


def _run_for(target: Device, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Operands are converted where they are, since the target may not hold their dtype."""
    with on(common_device(_operands(args, kwargs)) or target):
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


def _settle(result: Any, device: Device, leave_data: bool) -> None:
    """A result that needed none of the operands' data, such as `zeros_like`'s, isn't on their device yet."""
    for leaf in (leaf for leaf in _leaves([result]) if type(leaf) is core.Array):
        data = leaf._data
        if type(data) in (np.ndarray, Packed):
            if active.get() is None and not leave_data:
                leaf._data = transfer(data, device)
        elif type(data) is Traced and _is_loose(data):
            leaf._data = moved(leaf, device)._data


def _is_loose(data: Traced) -> bool:
    made_here = isinstance(data.trace, Trace) and data.node.primitive is not sources.input_
    return made_here and place_of_data(data) is None
