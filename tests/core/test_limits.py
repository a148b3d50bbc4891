"""Very large arrays work, and impossible ones are refused."""

import numpy as np
import pytest

import ferrule as fr


def test_offsets_past_32_bits():
    """Pages that are never written take no memory."""
    x = np.zeros(((1 << 25) + 2, 64), np.int8)
    x[-2, 0], x[-1, -3] = 2, 5

    def f(x, at):
        flat = fr.reshape(x, (-1,))
        return flat[at], flat[::-1][:3], fr.sum(x[-3:], axis=1), fr.sum(flat[:: 1 << 16])

    for way in (f, fr.jit(f), fr.jit(f, shapes={"x": "n k"})):
        found = way(fr.asarray(x), np.array([1 << 31, x.size - 3]))
        assert [part.tolist() for part in found] == [[2, 5], [0, 0, 5], [0, 2, 5], 2]


@pytest.mark.parametrize("way", [lambda f: f, fr.jit])
@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        (lambda: fr.ones(1 << 55) + 1, MemoryError),
        (lambda: fr.ones((1 << 40, 1 << 40)) + 1, MemoryError),
        (lambda: fr.arange(1 << 62), MemoryError),
        (lambda: fr.tile(fr.ones(4), (1 << 53,)), MemoryError),
        (lambda: fr.reshape(fr.ones(1), (1,) * 65), ValueError),
    ],
)
def test_an_impossible_array_is_refused(way, make, refusal):
    with pytest.raises(refusal) as caught:
        way(make)()
    assert isinstance(caught.value, fr.Error)
