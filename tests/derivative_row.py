"""What a row of `derivative_table` says."""

from collections.abc import Callable
from dataclasses import dataclass

#: What the names in shapes stand for.
SIZES = {"n": 3, "k": 2, "m": 4}


@dataclass(frozen=True)
class Row:
    name: str
    #: It gives an array, or a tuple of arrays.
    fn: Callable
    #: Those of the arguments, as in "n k, k 2".
    shapes: str = "n"
    #: Whether the arguments are real ("f"), complex ("c"), or each in turn.
    kinds: str = "fc"
    #: The range of the real parts. The imaginary parts are between 0.2 and 0.9 in size.
    within: tuple[float, float] = (-2, 2)
    #: False if a size depends on the data, which `vmap` refuses.
    batches: bool = True
    #: More `shapes`, at which the first derivatives are checked.
    others: tuple[str, ...] = ()
    #: Its derivatives take seconds to compile, so by default they run eagerly, and in every mode for one kind.
    slow: bool = False


def each(module, names):
    """Several functions of the same arguments, which as one row take one compilation."""
    return lambda *args: tuple(getattr(module, name)(*args) for name in names.split())
