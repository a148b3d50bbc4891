"""Checkpoints of several files: which file of a folder to start from, and what an index says."""

from __future__ import annotations

import json
import re
from pathlib import Path

from ferrule.errors import FileError, MissingFileError
from ferrule.io.faults import damage_reported, damaged, pickled

#: The first pattern that a folder matches decides.
_CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "*-00001-of-*.gguf",
    "*.gguf",
)
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")
_SHARD = re.compile(r"-\d+-of-\d+\.safetensors$")
_GGUF_PART = re.compile(r"(.*)-\d{5}-of-(?!0{5})(\d{5})\.gguf", re.DOTALL)


def gguf_parts(path: Path) -> list[Path]:
    """The files that a checkpoint was split into, if this is named as one of them."""
    if not (match := _GGUF_PART.fullmatch(path.name)):
        return [path]
    return [path.with_name(f"{match[1]}-{i + 1:05}-of-{match[2]}.gguf") for i in range(int(match[2]))]


def checkpoint_in(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    for pattern in _CHECKPOINTS:
        if found := [path for path in files if path.match(pattern)]:
            return _only(folder, found)
    for path in files:
        if path.suffix in _PICKLES:
            raise pickled(path)
    raise MissingFileError(
        f"{folder} holds no .safetensors or .gguf file", path=str(folder), fix="pass the file that you mean"
    )


def _only(folder: Path, found: list[Path]) -> Path:
    if any(_SHARD.search(path.name) for path in found):
        raise MissingFileError(
            f"{folder} holds shards, but no index of them",
            path=str(folder),
            fix="download model.safetensors.index.json too",
        )
    if len(found) > 1:
        raise FileError(
            f"{folder} holds several checkpoints: {', '.join(path.name for path in found)}",
            path=str(folder),
            fix="pass the file that you mean",
        )
    return found[0]


def read_index(path: Path, text: bytes) -> dict[str, Path]:
    """The shard that holds each array."""
    with damage_reported(path, ValueError, RecursionError):
        index = json.loads(text)
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(shards, dict):
        raise FileError(
            f"{path} is not an index of shards: it has no weight_map",
            path=str(path),
            fix="pass the checkpoint's folder, or its .safetensors.index.json",
        )
    for shard in shards.values():
        # An index comes from a stranger, so it may only name its neighbours.
        if not isinstance(shard, str) or not shard.isprintable() or Path(shard).name != shard:
            raise damaged(path, f"the shard {shard!r:.60} is not a file's name")
    return {name: path.parent / shard for name, shard in shards.items()}
