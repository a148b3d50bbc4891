"""Block formats on GPUs."""

import math

import numpy as np
import pytest

import ferrule as fr
from ferrule.engines.cuda.ptx import MACHINE
from ferrule.engines.interpreter import run_plan
from ferrule.schedule import gpu

blocks = pytest.importorskip("blocks", reason="the oracle for block formats is in the models extra")


def plan(x, q):
    return gpu.plan(fr.jit(lambda x, q: x @ q.T).compile(x, q)._graph, MACHINE)


def assert_is_product(product, x, values):
    assert (np.abs(np.asarray(product) - x @ values.T) <= 3e-7 * (np.abs(x) @ np.abs(values.T))).all()


@pytest.mark.parametrize("format", ["q5_0", "q3_k"])
def test_the_schedules(format):
    """Between them these formats have every way in which a field can lie across a subgroup."""
    q, values = blocks.random_matrix(format, 3, 256)
    for height in (2, 4):
        x = np.random.default_rng(height).standard_normal((height, 256), np.float32)
        assert_is_product(run_plan(plan(x, q), [x, np.asarray(q.data)], {}, watch=True)[0], x, values)


@pytest.mark.parametrize("format", ["q5_1", "q4_k", "q6_k", "mxfp4"])
def test_a_vector_product_stores_no_decoded_values(format):
    q = fr.QuantizedArray(np.tile(blocks.random_bytes(format, 1), (512, 16)), format)
    temporaries = plan(np.ones((1, q.shape[1]), "f4"), q).buffers[2:]
    assert max(math.prod(buffer.shape) for buffer in temporaries) <= q.size // 16


def test_on_a_device(device):
    """A software adapter takes seconds to compile each kernel."""
    for format in blocks.FORMATS if device == "cuda" else ["q4_0"]:
        q, values = blocks.random_matrix(format, 37, 1024)
        q = q.to_device(device)
        np.testing.assert_array_equal(fr.dequantize(q[3:9]).to_device("cpu"), values[3:9])
        layer = fr.jit(lambda x, q: x @ q.T, shapes={})
        for height in (1, 2, 29) if device == "cuda" else (1, 29):
            x = np.random.default_rng(height).standard_normal((height, 1024), np.float32)
            product = layer(fr.asarray(x, device=device), q)
            assert product.device == device
            assert_is_product(product.to_device("cpu"), x, values)
