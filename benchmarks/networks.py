"""Time `fr.einsum` on large tensor networks beside PyTorch, along the same order of contraction.

    python benchmarks/networks.py [NAME ...] [--json FILE]

Each library has a process of its own. Ferrule's `compile` is its first call with an empty cache, planning
included. PyTorch runs an expression that opt_einsum has prepared from Ferrule's path. A time is the median
call, and the answers must agree. Needs the `bench` extra.
"""

import argparse
import json
import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import opt_einsum
from isolation import hand_back, spawn
from network_shapes import NETWORKS, Network

import ferrule as fr

CALLS = 15


class Result(NamedTuple):
    value: np.ndarray
    #: Seconds.
    first: float
    time: float


def subscripts(net: Network) -> str:
    *inputs, output = ("".join(map(opt_einsum.get_symbol, labels)) for labels in (*net.tensors, net.output))
    return f"{','.join(inputs)}->{output}"


def with_ferrule(net: Network, arrays: list[np.ndarray]) -> Callable[[], Any]:
    fr.jit(lambda x: fr.cos(x))(np.ones(3))  # starting LLVM is no part of any network
    contract, tensors = fr.jit(lambda xs: fr.einsum(subscripts(net), *xs)), [*map(fr.asarray, arrays)]
    return lambda: contract(tensors)


def with_torch(net: Network, arrays: list[np.ndarray]) -> Callable[[], Any]:
    import torch

    path, _ = fr.einsum_path(subscripts(net), *arrays)
    contract = opt_einsum.contract_expression(subscripts(net), *(x.shape for x in arrays), optimize=path)
    tensors = [*map(torch.from_numpy, arrays)]
    return lambda: contract(*tensors, backend="torch")


RUNNERS = {"ferrule": with_ferrule, "torch": with_torch}


def measure(runner: str, name: str) -> Result:
    rng = np.random.default_rng(0)
    net = NETWORKS[name](rng)
    call = RUNNERS[runner](net, net.arrays(rng))
    first, *times = timeit.repeat(call, number=1, repeat=1 + CALLS)
    return Result(np.array(call().tolist(), net.dtype), first, statistics.median(times))


def report(ours: dict[str, Result], theirs: dict[str, Result]) -> dict[str, dict[str, float]]:
    """Print the comparison, and return its figures. A wrong answer has no time."""
    figures = {}
    print(f"{'':16}{'compile s':>10}{'ferrule ms':>12}{'torch ms':>12}   torch / ferrule")
    for name, (value, first, time) in ours.items():
        peer = theirs[name]
        allowed = np.sqrt(np.finfo(value.dtype).eps) * np.abs(peer.value).max()
        if value.shape != peer.value.shape or not np.abs(value - peer.value).max() < allowed:
            sys.exit(f"WRONG: the results of {name} disagree")
        print(f"{name:16}{first:10.2f}{time * 1e3:12.2f}{peer.time * 1e3:12.2f}   {peer.time / time:.2f}x")
        figures[name] = {"compile": first, "ferrule": time, "torch": peer.time}
    mean = statistics.geometric_mean(row["torch"] / row["ferrule"] for row in figures.values())
    print(f"{'geometric mean':50}   {mean:.2f}x")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"of {', '.join(NETWORKS)}; all by default")
    parser.add_argument("--json", type=Path)
    for hidden, kind in (("--child", str), ("--out", Path)):
        parser.add_argument(hidden, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in sorted(set(options.only) - NETWORKS.keys()):
        parser.error(f"there is no network {name!r}; choose from {', '.join(NETWORKS)}")
    if options.child:
        hand_back({name: measure(options.child, name) for name in options.only or NETWORKS}, options.out)
        return
    figures = report(*(spawn(runner) or sys.exit(f"{runner} failed") for runner in RUNNERS))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
