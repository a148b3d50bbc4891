"""Random blocks of every format, and their values according to the gguf package."""

import gguf
import numpy as np

import ferrule as fr

FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "mxfp4"]
WRITABLE = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4"]


def gguf_type(format):
    return gguf.GGMLQuantizationType[format.upper()]


def gguf_values(data, format):
    with np.errstate(all="ignore"):
        return gguf.dequantize(np.asarray(data), gguf_type(format))


def random_bytes(format, count, seed=0):
    return np.random.default_rng(seed).integers(
        0, 256, (count, gguf.GGML_QUANT_SIZES[gguf_type(format)][1]), np.uint8
    )


def random_matrix(format, rows, depth, seed=0):
    """A quantized matrix of random bits, less the blocks whose values are extreme, and those values."""
    size = gguf.GGML_QUANT_SIZES[gguf_type(format)][0]
    count = rows * depth // size
    blocks = random_bytes(format, 40 * count + 200, seed)
    peaks = np.abs(gguf_values(blocks, format)).max(axis=1)
    data = blocks[(peaks > 0.1) & (peaks < 100)][:count].reshape(rows, -1)
    return fr.QuantizedArray(data, format), gguf_values(data, format).astype(np.float64)
