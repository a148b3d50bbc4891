"""Tensor contracts from source text, behind `ferrule check`. Only the recorder of traces is public."""

from ferrule.check.recorder import record

__all__ = ["record"]
