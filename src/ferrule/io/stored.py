"""An array as a file describes it. Each format lists these, and knows nothing of which dtypes Ferrule holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ferrule.dtypes import DType
from ferrule.dtypes.packing import Packed
from ferrule.graph import Data


@dataclass(frozen=True)
class Stored:
    #: A token such as `f32` or `bf16`, or the name of a dtype that has none.
    dtype: str
    shape: tuple[int, ...]
    #: Gives the elements, once it has Ferrule's dtype for the token.
    read: Callable[[DType], Data | Packed]
