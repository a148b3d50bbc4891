"""Time the solver of examples/dmrg.py on Ferrule, NumPy, PyTorch and JAX.

    python benchmarks/dmrg.py [--sites N] [--bond D] [--sweeps N] [--limit S] [--libraries ferrule,numpy]

Each library has a process of its own and an empty compile cache, and makes the same number of sweeps. A time
is the whole solve, compilation included and imports not. Energies must agree. A library that is still at work
after `--limit` seconds is stopped, and its time is given as a lower bound. Needs the `bench` extra.
"""

import argparse
import itertools
import json
import runpy
import sys
import time
from pathlib import Path

from dmrg_libraries import LIBRARIES
from isolation import hand_back, spawn

#: Read by path, since by name it would be this file.
EXAMPLE = Path(__file__).parents[1] / "examples" / "dmrg.py"
#: Rounding decides which of several equal singular values a full bond drops.
TOLERANCE = 1e-6


def measure(name: str, sites: int, bond: int, sweeps: int, limit: float) -> dict[str, float]:
    """One that is stopped has no `energy`, but the share of the updates that it has `done`."""
    xp, solver = LIBRARIES[name](), runpy.run_path(str(EXAMPLE))["Solver"]
    start, count = time.perf_counter(), sweeps * (sites - 1)
    for done, update in enumerate(solver(xp, sites, bond).updates(sweeps), 1):
        seconds, energy = time.perf_counter() - start, update.energy
        if seconds > limit and done < count:
            return {"seconds": seconds, "done": done / count}
    return {"seconds": seconds, "energy": energy}


def report(results: dict[str, dict[str, float]]) -> None:
    """A wrong answer has no ratio, and nor has one that is missing or that no peer has confirmed."""
    energies = {name: result["energy"] for name, result in results.items() if "energy" in result}
    for name, result in results.items():
        outcome = f"{energies[name]:20.10f}" if name in energies else f"   stopped at {result['done']:.0%}"
        print(f"{name:10}{' ' if name in energies else '>'}{result['seconds']:9.2f} s{outcome}")
    pairs = itertools.combinations(energies.values(), 2)
    if not all(abs(a - b) <= TOLERANCE * abs(a) for a, b in pairs):
        sys.exit(
            "WRONG: the energies disagree. With a very narrow bond, ties in the truncation can cause that."
        )
    peers = {name: result["seconds"] for name, result in results.items() if name != "ferrule"}
    if "ferrule" in energies and len(energies) > 1:
        fastest = min(peers, key=peers.__getitem__)
        bound = "" if fastest in energies else "at least "
        print(f"\n{fastest} / ferrule: {bound}{peers[fastest] / results['ferrule']['seconds']:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sites", type=int, default=100)
    parser.add_argument("--bond", type=int, default=64)
    parser.add_argument("--sweeps", type=int, default=16)
    parser.add_argument("--limit", type=float, default=60, help="the most seconds for each library")
    parser.add_argument("--libraries", default=list(LIBRARIES), type=lambda names: names.split(","))
    parser.add_argument("--json", type=Path)
    for hidden, kind in (("--child", str), ("--out", Path)):
        parser.add_argument(hidden, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sites < 2 or min(options.bond, options.sweeps) < 1:
        parser.error("--sites must be at least 2, and --bond and --sweeps at least 1")
    for name in sorted(set(options.libraries) - LIBRARIES.keys()):
        parser.error(f"there is no library {name!r}; choose from {', '.join(LIBRARIES)}")
    if options.child:
        hand_back(
            measure(options.child, options.sites, options.bond, options.sweeps, options.limit), options.out
        )
        return
    print(f"{options.sites} sites, bond {options.bond}, {options.sweeps} sweeps", flush=True)
    results = {name: spawn(name) or sys.exit(f"{name} failed") for name in options.libraries}
    report(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
