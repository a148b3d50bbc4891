"""The caches that outlive any one function: compiled code on disk, freed buffers, and plans in memory."""

from __future__ import annotations

import functools
import sys
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from ferrule.engines.devices import compiler_lock, started
from ferrule.errors.sites import public
from ferrule.options import Options

if TYPE_CHECKING:
    from ferrule.engines.cache import DiskCache


@public
def cache_stats() -> dict[str, dict[str, int]]:
    """The `bytes`, `limit`, `hits` and `misses` of the `disk` cache, and of each running device's buffer pool.

    What a package such as `einsum` remembers in memory is under its name, and is counted in `entries`.
    """
    disk, counted = _disk()
    sizes = [stat.st_size for _, stat in disk.entries()]
    counts = {name: counted[name] for name in ("hits", "misses", "damaged")}
    pools = {str(device): engine.memory_stats() for device, engine in started.items()}
    memory = {package: _summed(functions) for package, functions in sorted(_remembering().items())}
    on_disk = {"entries": len(sizes), "bytes": sum(sizes), "limit": disk.limit, **counts}
    return {"disk": on_disk, **pools, **memory}


def _disk() -> tuple[DiskCache, Counter[str]]:
    with compiler_lock:
        from ferrule.engines.cache import DiskCache, counts
    return DiskCache(Options.from_environment()), counts


def _remembering() -> dict[str, set[Any]]:
    """Each package's functions with a bounded `lru_cache`. One without a bound holds what is made only once."""
    found, kind = defaultdict(set), type(functools.cache(id))
    for module in [module for name, module in [*sys.modules.items()] if name.startswith("ferrule.")]:
        for value in [*vars(module).values()]:
            if type(value) is kind and value.__module__ == module.__name__ and value.cache_info().maxsize:
                found[module.__name__.split(".")[1]].add(value)
    return found


def _summed(functions: set[Any]) -> dict[str, int]:
    totals = map(sum, zip(*(function.cache_info() for function in functions), strict=True))
    return dict(zip(("hits", "misses", "limit", "entries"), totals, strict=True))


@public
def clear_caches() -> None:
    """Delete the compiled code on disk, forget plans, and give pooled buffers back to the system."""
    for function in set().union(*_remembering().values()):
        function.cache_clear()
    _disk()[0].shrink(0)
    for engine in started.values():
        engine.release_memory()
