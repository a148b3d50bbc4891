"""Time the solver of examples/dmrg.py on Ferrule, NumPy, PyTorch and JAX.

    python benchmarks/dmrg.py [--sites N] [--bond D] [--sweeps N] [--libraries ferrule,numpy] [--json FILE]

Each library has a process of its own and an empty compile cache, and makes the same number of sweeps. A time
is the whole solve, compilation included and imports not. Energies must agree. Needs the `bench` extra.
"""

import argparse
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


def measure(name: str, sites: int, bond: int, sweeps: int) -> dict[str, float]:
    xp, solver = LIBRARIES[name](), runpy.run_path(str(EXAMPLE))["Solver"]
    start = time.perf_counter()
    *_, last = solver(xp, sites, bond).updates(sweeps)
    return {"seconds": time.perf_counter() - start, "energy": last.energy}


def report(results: dict[str, dict[str, float]]) -> None:
    """A wrong answer has no ratio."""
    for name, result in results.items():
        print(f"{name:10}{result['seconds']:10.2f} s{result['energy']:20.10f}")
    energies = [result["energy"] for result in results.values()]
    if not all(abs(energy - energies[0]) <= TOLERANCE * abs(energy) for energy in energies):
        sys.exit(
            "WRONG: the energies disagree. With a very narrow bond, ties in the truncation can cause that."
        )
    peers = {name: result["seconds"] for name, result in results.items() if name != "ferrule"}
    if peers and "ferrule" in results:
        fastest = min(peers, key=peers.__getitem__)
        print(f"\n{fastest} / ferrule: {peers[fastest] / results['ferrule']['seconds']:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sites", type=int, default=100)
    parser.add_argument("--bond", type=int, default=64)
    parser.add_argument("--sweeps", type=int, default=16)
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
        hand_back(measure(options.child, options.sites, options.bond, options.sweeps), options.out)
        return
    print(f"{options.sites} sites, bond {options.bond}, {options.sweeps} sweeps", flush=True)
    results = {name: spawn(name) or sys.exit(f"{name} failed") for name in options.libraries}
    report(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
