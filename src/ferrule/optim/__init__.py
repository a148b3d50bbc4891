"""Optimizers, gradient clipping and schedules: pure functions over nested tuples, lists and dicts of arrays."""

from ferrule.optim.clipping import clip_by_global_norm, clip_by_value, global_norm
from ferrule.optim.optimizers import Optimizer, adam, adamw, sgd
from ferrule.optim.schedules import cosine_decay, exponential_decay, linear_schedule, warmup

__all__ = [
    "Optimizer",
    "adam",
    "adamw",
    "clip_by_global_norm",
    "clip_by_value",
    "cosine_decay",
    "exponential_decay",
    "global_norm",
    "linear_schedule",
    "sgd",
    "warmup",
]
