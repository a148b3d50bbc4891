"""The ground state of the open spin-1/2 Heisenberg chain, by two-site DMRG.

The bonds of the state grow and shrink as the singular values dictate, yet two programs serve the whole run:
one for the eigensolver, and one for the truncation.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from rich.console import Console
from rich.progress import Progress

import ferrule as fr

#: `ferrule`, or another library with the same few functions. benchmarks/dmrg.py has three.
Namespace: TypeAlias = Any
Array: TypeAlias = Any

LANCZOS_STEPS = 8
#: A Lanczos vector shorter than this is rounding noise: the search space is exhausted.
BREAKDOWN = 1e-9
#: Singular values below this share of the greatest are dropped, even if the bond has room for them.
CUTOFF = 1e-9
#: Sweeps stop once one of them changes the energy per site by less than this.
TOLERANCE = 1e-11


def heisenberg_operator() -> np.ndarray:
    """One site of the Hamiltonian as a matrix product operator, with axes (left, right, bra, ket).

    Along the chain, channel 0 means that no term has begun, 1 to 3 that one is half done, and 4 that it's over.
    """
    up, z = np.array([[0.0, 1.0], [0.0, 0.0]]), np.diag([0.5, -0.5])
    operator = np.zeros((5, 5, 2, 2))
    operator[0, 0] = operator[4, 4] = np.eye(2)
    operator[0, 1:4] = up, up.T, z
    operator[1:4, 4] = up.T / 2, up / 2, z
    return operator


def lowest_state(
    xp: Namespace, left: Array, first: Array, second: Array, right: Array, operator: Array
) -> tuple[Array, Array]:
    """The lowest energy of two sites between their environments, and that state, by the Lanczos method."""

    def step(state: tuple[Array, Array], _: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        vector, behind = state
        image = xp.einsum("awb,bstc,wuis,uvjt,dvc->aijd", left, vector, operator, operator, right)
        alpha = xp.sum(vector * image)
        rest = image - alpha * vector - behind
        beta = xp.sqrt(xp.sum(rest * rest))
        ahead = rest * xp.where(beta > BREAKDOWN, 1 / xp.clip(beta, BREAKDOWN, None), 0.0)
        return (ahead, beta * vector), (vector, alpha, beta)

    guess = xp.einsum("asb,btc->astc", first, second)
    _, (basis, alphas, betas) = xp.scan(step, (guess, xp.zeros_like(guess)), xp.arange(LANCZOS_STEPS))
    # Steps past a breakdown add eigenvalues of 0, and the energy is below that.
    energies, weights = xp.linalg.eigh(xp.diag(alphas) + xp.diag(betas[:-1], -1) + xp.diag(betas[:-1], 1))
    return energies[0], xp.einsum("k,kastc->astc", weights[:, 0], basis)


def split_pair(
    xp: Namespace, pair: Array, left: Array, operator: Array, max_rank: int
) -> tuple[Array, Array, Array]:
    """Cut two sites apart. Gives the first, mirrored; the second, normalized; and the environment up to it."""
    a, _, _, c = pair.shape
    u, s, vh = xp.linalg.truncated_svd(xp.reshape(pair, (2 * a, 2 * c)), max_rank=max_rank, rtol=CUTOFF)
    rank = s.shape[0]
    first = xp.reshape(u, (a, 2, rank))
    second = xp.reshape((s / xp.sqrt(xp.sum(s * s)))[:, None] * vh, (rank, 2, c))
    environment = xp.einsum("awb,aik,wuis,bsl->kul", left, first, operator, first)
    return xp.einsum("ask->ksa", first), second, environment


class Update(NamedTuple):
    sweep: int
    site: int
    energy: float
    bond: int


class Solver:
    """It always sweeps from left to right, and mirrors the chain in between."""

    def __init__(self, xp: Namespace, sites: int, max_bond: int, device: str | None = None) -> None:
        self.xp, self.sites, self.max_bond = xp, sites, max_bond
        self.put = xp.asarray if device is None else partial(xp.asarray, device=device)
        self.lowest_state = xp.jit(
            partial(lowest_state, xp),
            shapes={"left": "a 5 a", "first": "a 2 b", "second": "b 2 c", "right": "c 5 c"},
        )
        self.split_pair = xp.jit(partial(split_pair, xp), shapes={"pair": "a 2 2 c", "left": "a 5 a"})

    def updates(self, sweeps: int) -> Iterator[Update]:
        """Improve each pair of neighbours in turn, starting from alternating spins."""
        xp, operator = self.xp, heisenberg_operator()
        spins, environments = [site % 2 for site in range(self.sites)], [np.eye(5)[4]]
        for spin in spins[:1:-1]:
            environments.append(operator[:, :, spin, spin] @ environments[-1])
        # Each side is a stack with the nearest site on top. The sites behind are already mirrored.
        centre, *ahead = (self.put(np.eye(2)[spin].reshape(1, 2, 1)) for spin in spins)
        ahead.reverse()
        lefts, rights = (
            [self.put(e.reshape(1, 5, 1)) for e in side] for side in ([np.eye(5)[0]], environments)
        )
        operators = self.put(operator), self.put(operator.swapaxes(0, 1).copy())
        for sweep in range(sweeps):
            behind, operator = [], operators[sweep % 2]
            for site in range(self.sites - 1):
                energy, pair = self.lowest_state(lefts[-1], centre, ahead.pop(), rights.pop(), operator)
                first, centre, environment = self.split_pair(pair, lefts[-1], operator, self.max_bond)
                behind.append(first)
                lefts.append(environment)
                yield Update(sweep, site, float(energy), centre.shape[0])
            centre, ahead = xp.einsum("ask->ksa", centre), behind
            # The last environment holds a site of the next pair. The chain's far end starts the new stack.
            lefts, rights = [self.put(np.eye(5)[0 if sweep % 2 else 4].reshape(1, 5, 1))], lefts[:-1]


def converge(solver: Solver, sweeps: int) -> list[float]:
    """The energy after each sweep. No truncation follows a sweep's last pair, so it is the state's own."""
    energies: list[float] = []
    console, widest = Console(stderr=True), 0
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("compiling", total=solver.sites - 1)
        for sweep, site, energy, bond in solver.updates(sweeps):
            progress.update(bar, completed=site + 1, description=f"sweep {sweep + 1}")
            widest = max(widest, bond) if site else bond
            if site == solver.sites - 2:
                print(f"sweep {sweep + 1:2}   widest bond {widest:4}   energy {energy:.10f}", flush=True)
                energies.append(energy)
                if sweep and abs(energies[-2] - energy) < TOLERANCE * solver.sites:
                    break
    return energies


def plot(energies: list[float], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(layout="constrained").subplots()
    axes.semilogy(range(2, len(energies) + 1), np.abs(np.diff(energies)), marker="o")
    axes.set(xlabel="sweep", ylabel="change in energy", title=f"Energy {energies[-1]:.10f}")
    axes.figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--bond", type=int, default=128, help="the most singular values that a bond keeps")
    parser.add_argument("--sweeps", type=int, default=30, help="stop after this many, converged or not")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the convergence; needs matplotlib")
    parser.add_argument("--device", default="cpu", metavar="D", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.sites < 2 or min(options.bond, options.sweeps) < 1:
        parser.error("--sites must be at least 2, and --bond and --sweeps at least 1")
    if options.plot and not find_spec("matplotlib"):
        parser.error("--plot needs matplotlib, which the `examples` extra installs")

    start, solver = time.perf_counter(), Solver(fr, options.sites, options.bond, options.device)
    energies = converge(solver, options.sweeps)
    compilations = solver.lowest_state.stats.compilations + solver.split_pair.stats.compilations
    print(f"\nTime: {time.perf_counter() - start:.1f} s. Compilations: {compilations}.")
    print(f"Ground state energy: {energies[-1]:.10f}")
    if options.plot:
        try:
            plot(energies, options.plot)
        except (OSError, ValueError) as error:
            sys.exit(f"can't write the plot: {error}")


if __name__ == "__main__":
    main()
