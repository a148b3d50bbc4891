"""Large tensor networks: the labels of each tensor, the size of each label, and the labels of the result."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Network:
    dtype: str = "f8"
    sizes: list[int] = field(default_factory=list)
    tensors: list[list[int]] = field(default_factory=list)
    output: list[int] = field(default_factory=list)

    def label(self, size: int) -> int:
        self.sizes.append(int(size))
        return len(self.sizes) - 1

    def add(self, *labels: int) -> None:
        self.tensors.append(list(labels))

    def arrays(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Scaled so that no intermediate overflows: each summed label is paid for by its first tensor."""
        arrays, seen = [], set(self.output)
        for labels in self.tensors:
            real, imag = rng.standard_normal((2, *(self.sizes[label] for label in labels)))
            terms = np.prod([self.sizes[label] for label in labels if label not in seen])
            seen.update(labels)
            values = (real + 1j * imag) / np.sqrt(2) if self.dtype[0] == "c" else real
            arrays.append((values / np.sqrt(terms)).astype(self.dtype))
        return arrays


def matrix_chain(rng: np.random.Generator) -> Network:
    """100 matrices with sides from 16 to 256."""
    net = Network()
    sides = [net.label(size) for size in rng.integers(16, 257, 101)]
    for rows, columns in itertools.pairwise(sides):
        net.add(rows, columns)
    net.output = [sides[0], sides[-1]]
    return net


def mps_overlap(rng: np.random.Generator) -> Network:
    """Two matrix product states of 100 sites, with bonds from 16 to 96."""
    net = Network()
    spins = [net.label(2) for _ in range(100)]
    for _ in range(2):
        bonds = [net.label(size) for size in (1, *rng.integers(16, 97, len(spins) - 1), 1)]
        for spin, (left, right) in zip(spins, itertools.pairwise(bonds), strict=True):
            net.add(left, spin, right)
    return net


def mera(rng: np.random.Generator, bond: int = 4) -> Network:
    """A three-site operator raised through four layers of a binary MERA, and traced with the top state."""
    net = Network()
    ket, bra = ([net.label(bond) for _ in range(3)] for _ in range(2))
    net.add(*ket, *bra)
    for _ in range(4):
        spare, left, right = (net.label(bond) for _ in range(3))
        for side in (ket, bra):
            below, middle = [*side, spare], [net.label(bond) for _ in range(4)]
            net.add(*below[:2], *middle[:2])
            net.add(*below[2:], *middle[2:])
            side[:] = [net.label(bond) for _ in range(3)]
            legs = [left, *middle, right]
            for site, above in enumerate(side):
                net.add(*legs[2 * site : 2 * site + 2], above)
    net.add(*ket, *bra)
    return net


def random_circuit(rng: np.random.Generator, qubits: int = 12, tensors: int = 400) -> Network:
    """One amplitude of a circuit: layers of one-qubit gates, and of two-qubit gates on random neighbours."""
    net = Network("c16")
    wires = [net.label(2) for _ in range(qubits)]
    for wire in wires:
        net.add(wire)
    while len(net.tensors) < tensors - qubits:
        first = int(rng.integers(qubits))
        neighbour = (first + int(rng.choice([1, 3]))) % qubits
        touched = [first] if rng.random() < 0.6 else [first, neighbour]
        before = [wires[qubit] for qubit in touched]
        for qubit in touched:
            wires[qubit] = net.label(2)
        net.add(*(wires[qubit] for qubit in touched), *before)
    for wire in wires:
        net.add(wire)
    return net


def language_model(rng: np.random.Generator, batch: int = 512, bond: int = 16) -> Network:
    """A tree tensor network scores a batch of 16-word sentences. Every word's tensor shares the batch label."""
    net = Network("f4")
    sentence, level = net.label(batch), []
    for _ in range(16):
        word, hidden = net.label(128), net.label(bond)
        net.add(sentence, word)
        net.add(word, hidden)
        level.append(hidden)
    while len(level) > 1:
        children, level = level, [net.label(bond) for _ in level[::2]]
        for left, right, parent in zip(children[::2], children[1::2], level, strict=True):
            net.add(left, right, parent)
    net.add(*level)
    net.output = [sentence]
    return net


NETWORKS: dict[str, Callable[[np.random.Generator], Network]] = {
    build.__name__: build for build in (matrix_chain, mps_overlap, mera, random_circuit, language_model)
}
