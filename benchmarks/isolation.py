"""One process for each library, so that none shares threads, memory or a compile cache with another."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CACHES = ("FERRULE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
#: Peers run at their best: under the default allocator their times vary up to 6x between runs.
WARM_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


def spawn(name: str, *arguments: str) -> Any:
    """Run this command again with `--child NAME --out FILE`. Gives what it hands back, or None if it dies."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "results.pickle")
        command = [sys.executable, *sys.argv, "--child", name, "--out", str(out), *arguments]
        environment = os.environ | dict.fromkeys(CACHES, scratch) | {"CUDA_CACHE_DISABLE": "1"}
        subprocess.run(command, env=environment | ({} if name == "ferrule" else WARM_ALLOCATOR), check=False)
        return pickle.loads(out.read_bytes()) if out.exists() else None


def hand_back(result: Any, out: Path) -> None:
    """In the child: give `result` to the process that spawned it."""
    out.write_bytes(pickle.dumps(result))
