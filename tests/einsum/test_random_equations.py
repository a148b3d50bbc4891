"""Random equations against NumPy's single loop over all the labels."""

import numpy as np
import pytest

import ferrule as fr
from ferrule.einsum import family

LETTERS = "abcdefgXY"


def random_equation(rng, most_operands=4):
    """Subscripts with diagonals, scalars, shared labels and at times `...` or an implicit output."""
    letters = list(LETTERS[-rng.integers(2, len(LETTERS) + 1) :])
    terms = []
    for _ in range(rng.integers(1, most_operands + 1)):
        rank = min(rng.integers(0, 5), len(letters))
        term = list(rng.choice(letters, rank, replace=rng.random() < 0.15))
        if rng.random() < 0.15:
            term.insert(rng.integers(0, rank + 1), "...")
        terms.append(term)
    used = sorted({label for term in terms for label in term})
    output = [label for label in rng.permutation(used) if label == "..." or rng.random() < 0.5]
    text = ",".join(map("".join, terms))
    return terms, text if rng.random() < 0.2 else f"{text}->{''.join(output)}"


def draw(rng, shape, dtype):
    """Small whole numbers, so that every order of summation gives the same bits."""
    real, imag = rng.integers(-2, 3, (2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def shapes_of(rng, terms, sizes):
    """Some axes are 1, and broadcast."""
    shapes = []
    for term in terms:
        own = {label: [1 if rng.random() < 0.1 else sizes[label]] for label in term}
        own["..."] = [2, sizes["..."]][rng.integers(0, 3) :]
        shapes.append([size for label in term for size in own[label]])
    return shapes


def random_sizes(rng, choices):
    return {label: int(rng.choice(choices)) for label in [*LETTERS, "..."]}


def assert_same(actual, expected, text):
    np.testing.assert_array_equal(np.asarray(actual), expected, err_msg=text, strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i4", "u1", "?"])
def test_eager(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    for _ in range(100):
        terms, text = random_equation(rng, 6)
        shapes = shapes_of(rng, terms, random_sizes(rng, [0, 1, 2, 2, 2, 3, 3, 3, 4]))
        arrays = [draw(rng, shape, dtype) for shape in shapes]
        assert_same(fr.einsum(text, *arrays), np.einsum(text, *arrays), text)


@pytest.mark.parametrize("seed", range(18))
def test_compiled_with_fixed_sizes(seed):
    rng = np.random.default_rng(seed)
    terms, text = random_equation(rng)
    dtype = ["f8", "c16", "f4", "i8", "c8", "?"][seed % 6]
    arrays = [draw(rng, shape, dtype) for shape in shapes_of(rng, terms, random_sizes(rng, [2, 3, 5, 9]))]
    assert_same(fr.jit(lambda xs: fr.einsum(text, *xs))(arrays), np.einsum(text, *arrays), text)


@pytest.mark.parametrize("seed", range(100, 112))
def test_one_compilation_serves_all_sizes(seed):
    rng = np.random.default_rng(seed)
    terms, text = random_equation(rng)
    declared = [" ".join(term).replace("...", "dots") for term in terms]
    f = fr.jit(lambda xs: fr.einsum(text, *xs), shapes={"xs": declared})
    for choices in ([2, 3, 9], [1, 4], [0, 1, 2, 5]):
        sizes = random_sizes(rng, choices)
        arrays = [draw(rng, [sizes[label] for label in term], ["f8", "c16"][seed % 2]) for term in terms]
        assert_same(f(arrays), np.einsum(text, *arrays), text)
    assert f.stats.compilations + f.stats.disk_hits == 1


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_the_steps_that_would_be_compiled(dtype, monkeypatch):
    """NumPy runs them here, so that the search for layouts meets far more cases than there is time to compile."""
    monkeypatch.setattr(family, "_runs_in_numpy", lambda arrays: False)
    rng = np.random.default_rng(list(dtype.encode()))
    for most_operands in [5] * 150 + [30] * 25:
        terms, text = random_equation(rng, most_operands)
        choices = [2, 3, 4, 9, 12] if len(terms) < 4 else [1, 2, 2, 3]
        arrays = [draw(rng, shape, dtype) for shape in shapes_of(rng, terms, random_sizes(rng, choices))]
        assert_same(fr.einsum(text, *arrays), np.einsum(text, *arrays), text)
