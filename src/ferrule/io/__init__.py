"""Checkpoint files: safetensors, GGUF, `.npy` and `.npz`. Nothing here reads or writes a pickle."""

from ferrule.io.llama import load_llama
from ferrule.io.llama_tokenizer import tokenizer_json
from ferrule.io.reading import load, read_header, read_metadata
from ferrule.io.writing import save

__all__ = ["load", "load_llama", "read_header", "read_metadata", "save", "tokenizer_json"]
