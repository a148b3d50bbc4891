"""Products with quantized matrices on GPUs, against the values that the gguf package gives their blocks."""

import numpy as np
import pytest
from gpu_plans import MACHINES, run

import ferrule as fr

pytest.importorskip("gguf", reason="the oracle for block formats is in the models extra")

from blocks import FORMATS, random_matrix


def check(call, format, height, rows, depth):
    q, values = random_matrix(format, rows, depth)
    x = np.random.default_rng(0).standard_normal((height, depth), np.float32)
    error = np.abs(call(x, q) - x @ values.T) / (np.abs(x) @ np.abs(values.T))
    assert error.shape == (height, rows) and (error < 1e-6).all(), (format, height, rows, depth)


def on_device(device):
    layer = fr.jit(lambda x, w: x @ w.T, shapes={"x": "m k", "w": "n k"})
    return lambda x, q: np.asarray(
        layer(fr.asarray(x).to_device(device), q.to_device(device)).to_device("cpu")
    )


def test_sizes_around_each_boundary(device):
    """WebGPU is tested in software, which takes seconds to compile each format."""
    call = on_device(device)
    for format in FORMATS if str(device).startswith("cuda") else ("q8_0", "q4_k"):
        for sizes in [(0, 3, 256), (1, 1, 256), (1, 5, 2304), (8, 7, 512), (9, 1, 256), (65, 67, 768)]:
            check(call, format, *sizes)


@pytest.mark.parametrize("height", [1, 20])
def test_empty_matrices(device, height):
    call = on_device(device)
    for rows, depth in [(3, 0), (0, 32)]:
        q = fr.QuantizedArray(np.zeros((rows, depth // 32 * 34), np.uint8), "q8_0")
        np.testing.assert_array_equal(call(np.ones((height, depth), np.float32), q), np.zeros((height, rows)))


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_with_no_races(format):
    def call(x, q):
        layer = fr.jit(lambda x, data: x @ fr.QuantizedArray(data, format).T)
        return run(layer, [x, np.asarray(q.data)], MACHINES["wide"], watch=True)[0]

    check(call, format, 1, 3, 256 if format.endswith("k") else 288)
    check(call, format, 9, 2, 256 if format.endswith("k") else 64)
