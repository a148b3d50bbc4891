"""The caches that outlive any one function: compiled code on disk, and freed buffers in memory."""

from __future__ import annotations

from ferrule.engines import cache
from ferrule.engines.devices import started
from ferrule.errors.sites import public
from ferrule.options import Options


@public
def cache_stats() -> dict[str, dict[str, int]]:
    """The `bytes`, `limit`, `hits` and `misses` of the `disk` cache, and of each running device's buffer pool."""
    disk = cache.DiskCache(Options.from_environment())
    sizes = [stat.st_size for _, stat in disk.entries()]
    counts = {name: cache.counts[name] for name in ("hits", "misses", "damaged")}
    pools = {str(device): engine.memory_stats() for device, engine in started.items()}
    return {"disk": {"entries": len(sizes), "bytes": sum(sizes), "limit": disk.limit, **counts}, **pools}


@public
def clear_caches() -> None:
    """Delete the compiled code on disk, and give pooled buffers back to the system."""
    cache.DiskCache(Options.from_environment()).shrink(0)
    for engine in started.values():
        engine.release_memory()
