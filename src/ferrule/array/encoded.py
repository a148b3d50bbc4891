"""What the namespace knows of arrays that a family stores in an encoding of its own."""

from __future__ import annotations

from typing import Any


class Encoded:
    """It has its own `@`, `.mT` and indexing of rows, which functions use in place of taking its values."""

    __slots__ = ()

    shape: Any
    mT: Any

    def __getitem__(self, key: Any) -> Encoded:
        raise NotImplementedError

    def _decode(self) -> Any:
        """The values, as an array."""
        raise NotImplementedError
