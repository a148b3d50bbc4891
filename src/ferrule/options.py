"""Every setting, in one immutable object read from the environment."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ferrule.errors import ArgumentError

MAX_THREADS = 256


@dataclass(frozen=True)
class Options:
    threads: int
    cache_dir: Path
    #: Bytes of compiled programs kept on disk.
    cache_limit: int
    #: Bytes of freed buffers kept for reuse.
    pool_limit: int
    #: An LLVM processor name to compile for in place of the host's, such as `x86-64-v2`.
    cpu: str | None
    #: Where `ferrule tune` keeps its measurements.
    profile: Path = Path()
    #: What to choose a kernel for, where several can do one job: "fastest", "accurate" or "reproducible".
    precision: str = "fastest"
    #: How eager calls on the CPU run: "reference", in NumPy, or "compiled".
    eager: str = "reference"
    #: Generated kernels get race and bounds proofs too.
    prove: bool = False
    #: Large `float32` products on CUDA may round their operands to 11 bits, for tensor cores.
    tf32: bool = False

    @classmethod
    def from_environment(cls) -> Options:
        import platformdirs

        cache_dir = Path(os.environ.get("FERRULE_CACHE_DIR") or platformdirs.user_cache_dir("ferrule"))
        return cls(
            threads=_threads(),
            cache_dir=cache_dir,
            profile=Path(os.environ.get("FERRULE_PROFILE") or cache_dir / "tuning.json"),
            precision=_choice("FERRULE_PRECISION", ("fastest", "accurate", "reproducible")),
            cache_limit=_whole_number("FERRULE_CACHE_MB", 256) << 20,
            pool_limit=_whole_number("FERRULE_POOL_MB", 512) << 20,
            cpu=os.environ.get("FERRULE_CPU") or None,
            eager=_choice("FERRULE_EAGER", ("reference", "compiled")),
            prove=_choice("FERRULE_VERIFY", ("structure", "prove")) == "prove",
            tf32=_choice("FERRULE_TF32", ("0", "1")) == "1",
        )


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # OpenMP's variable is a list, outermost level first. It isn't ours, so a strange value is no error.
    openmp = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    default = min(cores, int(openmp) or cores) if openmp.isdecimal() else cores
    return min(_whole_number("FERRULE_THREADS", 0) or default, MAX_THREADS)


def _whole_number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise ArgumentError(f"{name} is {text!r}", fix=f"set {name} to a whole number, or unset it")
    return int(text) if text else default


def _choice(name: str, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    text = os.environ.get(name, "").strip() or choices[0]
    if text not in choices:
        raise ArgumentError(f"{name} is {text!r}", fix=f"set {name} to {' or '.join(choices)}, or unset it")
    return text
