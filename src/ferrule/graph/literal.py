"""Constant data as an attribute of a node."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.dtypes import DType, as_dtype
from ferrule.forks import cached_property

Data = NDArray[Any]


class Literal:
    """Constant data, compared by its bytes: `0.0` is not `-0.0`, and a NaN is itself."""

    def __init__(self, data: Any, dtype: DType | None = None) -> None:
        with np.errstate(over="ignore"):
            self.data: Data = np.array(data, dtype=(dtype or as_dtype(data.dtype)).numpy, order="C")
        self.data.flags.writeable = False

    @cached_property
    def key(self) -> str:
        data = self.data
        content = (
            hashlib.sha256(data.reshape(-1).view(np.uint8).data).hexdigest()
            if data.ndim
            else data.tobytes().hex()
        )
        return f"{data.dtype.type.__name__}{data.shape}{content}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<{self.data.size} values>" if self.data.ndim else str(self.data)
