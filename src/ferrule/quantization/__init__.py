"""Block quantization: arrays whose rows are runs of small integers, each run with a scale."""

from ferrule.quantization import lowering  # noqa: F401 (it registers the product's steps)
from ferrule.quantization.arrays import QuantizedArray, dequantize, quantize

__all__ = ["QuantizedArray", "dequantize", "quantize"]
