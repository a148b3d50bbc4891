"""The disk cache of compiled code. It only ever saves time: whatever goes wrong with it is a miss.

An entry is the SHA-256 of its key and contents, then each part as an 8-byte length and its bytes.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ferrule._version import __version__
from ferrule.options import Options

_FORMAT = 1
_SUFFIX = ".ferrule"

#: This process's hits, misses and damaged entries.
counts: Counter[str] = Counter()
#: The bytes in each folder, as last counted plus what this process has written since.
_usage: dict[Path, int] = {}


@functools.cache
def _compiler_version() -> str:
    """The source counts too, so that an edited checkout never loads what the old one made."""
    digest = hashlib.sha256(
        f"{_FORMAT} {__version__} {sys.implementation.cache_tag} {object.__basicsize__}".encode()
    )
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class DiskCache:
    def __init__(self, options: Options) -> None:
        self.folder = options.cache_dir
        self.limit = options.cache_limit

    def key(self, *facts: object) -> str:
        return hashlib.sha256(repr((_compiler_version(), *facts)).encode()).hexdigest()

    def get(self, key: str) -> list[bytes] | None:
        path = self.folder / (key + _SUFFIX)
        try:
            data = path.read_bytes()
        except OSError:
            counts["misses"] += 1
            return None
        checksum, body = data[:32], data[32:]
        if checksum != _checksum(key, body):
            counts.update(("misses", "damaged"))
            return None
        counts["hits"] += 1
        with contextlib.suppress(OSError):
            os.utime(path)  # eviction takes the least recently used
        parts = []
        while body:
            end = 8 + int.from_bytes(body[:8], "little")
            parts.append(body[8:end])
            body = body[end:]
        return parts

    def put(self, key: str, parts: Sequence[bytes]) -> Sequence[bytes]:
        """Store `parts` if that is possible, and give them back."""
        body = b"".join(len(part).to_bytes(8, "little") + part for part in parts)
        if len(body) + 32 <= self.limit:
            with contextlib.suppress(OSError):
                self._write(self.folder / (key + _SUFFIX), _checksum(key, body) + body)
        return parts

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """Oldest first. The folder may be shared, so only our own files count."""
        found = []
        for path in self.folder.glob("*" + _SUFFIX):
            with contextlib.suppress(OSError):  # another process has evicted it
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: entry[1].st_mtime_ns)

    def shrink(self, limit: int) -> None:
        entries = self.entries()
        used = sum(stat.st_size for _, stat in entries)
        for path, stat in entries:
            if used > limit or not limit:
                with contextlib.suppress(OSError):
                    path.unlink()
                used -= stat.st_size
        _usage[self.folder] = used

    def _write(self, path: Path, data: bytes) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # With our suffix, what a killed process leaves behind is evicted in its turn.
        handle, temporary = tempfile.mkstemp(_SUFFIX, "partial-", self.folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        if self.folder not in _usage:
            self.shrink(self.limit)
        elif _usage[self.folder] + len(data) > self.limit:
            self.shrink(self.limit * 3 // 4)  # leave room, so that the next writes needn't count again
        else:
            _usage[self.folder] += len(data)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()
