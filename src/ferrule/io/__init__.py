"""Checkpoint files: safetensors, `.npy` and `.npz`. Nothing here reads or writes a pickle."""

from ferrule.io.reading import load, read_header
from ferrule.io.writing import save

__all__ = ["load", "read_header", "save"]
