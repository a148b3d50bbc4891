"""Checking hyperparameters."""

from __future__ import annotations

from typing import Any

from ferrule.errors import ArgumentError


def check_range(least: float = 0, below: float | None = None, **settings: Any) -> None:
    """Only plain numbers can be checked: one that is an input of a program has no value yet."""
    for name, value in settings.items():
        if type(value) in (int, float) and not (least <= value and (below is None or value < below)):
            upper = "" if below is None else f" and below {below}"
            raise ArgumentError(f"{name} is {value}", fix=f"make it at least {least}{upper}")
