"""What each device holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrule.dtypes.status import UNDEFINED, StorageStatus
from ferrule.dtypes.vocabulary import DType, find_dtype, float8_e6m2
from ferrule.errors import NoDeviceError

#: For each family of devices, a function of a device's name and a dtype. `ferrule.engines.devices` fills it.
RULES: dict[str, Callable[[str, DType], StorageStatus]] = {}


def storage_status(device: str, dtype: Any) -> StorageStatus:
    """Whether `device` holds arrays of `dtype`, and if not, why."""
    rule = RULES.get(str(device).partition(":")[0])
    if rule is None:
        raise NoDeviceError(f"there is no device {device!r}", device=device, fix=f"use one of {list(RULES)}")
    found = find_dtype(dtype)
    return UNDEFINED if found is float8_e6m2 else rule(device, found)
