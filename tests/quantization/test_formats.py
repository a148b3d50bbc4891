"""Every block format against the gguf package."""

import gguf
import numpy as np
import pytest
from blocks import FORMATS, WRITABLE, gguf_type, gguf_values, random_bytes, random_matrix

import ferrule as fr
from ferrule.graph import ArrayType
from ferrule.graph.construction import run
from ferrule.quantization import formats
from ferrule.quantization.primitives import decoding


def assert_same_bits(actual, expected):
    actual, numbers = np.asarray(actual), ~np.isnan(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def test_no_format_is_left_out():
    assert sorted(formats.FORMATS) == sorted(FORMATS)


@pytest.mark.parametrize("format", FORMATS)
def test_random_bits_decode_exactly(format):
    data = random_bytes(format, 4000).reshape(1000, -1)
    expected = gguf_values(data, format)
    assert_same_bits(fr.dequantize(fr.QuantizedArray(data, format)), expected)
    graph = decoding(ArrayType(data[:50].shape, fr.uint8), formats.FORMATS[format])
    assert_same_bits(run(graph, [data[:50]])[0], expected[:50])


@pytest.mark.parametrize("format", FORMATS)
def test_products_at_every_edge_of_a_tile(format):
    q, values = random_matrix(format, 37, 1024)
    rng = np.random.default_rng(1)
    for height, rows in [(1, 37), (2, 3), (3, 16), (7, 37), (100, 18), (0, 5), (1, 0), (4, 0)]:
        x = rng.standard_normal((height, 1024), np.float32)
        product = np.asarray(fr.asarray(x) @ q[:rows].T)
        assert (product.dtype, product.shape) == (np.float32, (height, rows))
        assert (np.abs(product - x @ values[:rows].T) <= 3e-7 * (np.abs(x) @ np.abs(values[:rows].T))).all()


@pytest.mark.parametrize("format", WRITABLE)
def test_quantizing_gives_the_bytes_that_gguf_does(format):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((3000, 64), np.float32) * np.exp(rng.uniform(-20, 8, (3000, 1)), dtype=np.float32)
    x[:500] = rng.integers(-254, 255, (500, 64)) / 2  # ties
    x[500:900] = rng.integers(-24, 25, (400, 64)) / 4
    x[900], x[901], x[902, 1:] = 0, 3, 0
    q = fr.quantize(x, format)
    assert (q.shape, q.format) == (x.shape, format)
    np.testing.assert_array_equal(q.data, gguf.quantize(x, gguf_type(format)))


@pytest.mark.parametrize("format", WRITABLE)
def test_values_below_the_least_scale_become_almost_zero(format):
    x = np.full((1, 32), 1e-42, np.float32)
    assert np.abs(np.asarray(fr.dequantize(fr.quantize(x, format)))).max() < 1e-38


@pytest.mark.parametrize(
    ("format", "value"), [("q8_0", np.nan), ("mxfp4", np.inf), ("q4_0", 1e6), ("q4_1", -7e4), ("q8_0", 1e300)]
)
def test_a_value_that_the_format_cannot_hold_is_refused(format, value):
    with pytest.raises(fr.Error, match=f"{format} can't hold the value"):
        fr.quantize(np.array([*[0.5] * 31, value]), format)
