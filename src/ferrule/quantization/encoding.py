"""From values to blocks, in NumPy. The choice of scales and the rounding are those that GGUF's writers use."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ferrule.errors import ArgumentError
from ferrule.graph import Data
from ferrule.quantization.formats import Bits, Format

#: This many blocks, and what is computed from them, stay in the cache.
_CHUNK = 2048


class _Fit(NamedTuple):
    """For each block, its codes as they are stored, and a column with each of its factors."""

    codes: Data
    scale: Data
    offset: Data | None = None


def _inverse(scale: Data) -> Data:
    """0 where there is none: so small a scale is stored as 0."""
    inverse = 1 / scale
    return np.where(np.isfinite(inverse), inverse, 0)


def _levels(format: Format) -> int:
    return (1 << sum(bits.width for bits in format.codes.bits)) - 1


def _symmetric(blocks: Data, format: Format) -> _Fit:
    """The greatest magnitude gets the code 127, and ties round away from 0."""
    scale = np.abs(blocks).max(axis=1, keepdims=True) / 127
    scaled = blocks * _inverse(scale)
    whole = np.trunc(scaled)
    return _Fit((whole + np.trunc(2 * (scaled - whole))).astype(np.int8).view(np.uint8), scale)


def _biased(blocks: Data, format: Format) -> _Fit:
    """The value farthest from 0 gets the lowest code, since the codes reach one further on that side."""
    bias = format.codes.bias
    scale = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1) / -bias
    return _Fit(np.minimum(blocks * _inverse(scale) + (bias + 0.5), _levels(format)).astype(np.uint8), scale)


def _ranged(blocks: Data, format: Format) -> _Fit:
    """The codes span the block's values."""
    low = blocks.min(axis=1, keepdims=True)
    scale = (blocks.max(axis=1, keepdims=True) - low) / _levels(format)
    codes = np.minimum((blocks - low) * _inverse(scale) + 0.5, _levels(format))
    return _Fit(codes.astype(np.uint8), scale, low)


def _microscaled(blocks: Data, format: Format) -> _Fit:
    """The greatest magnitude falls in the elements' top binade, and ties round towards 0."""
    sizes = np.abs(blocks)
    exponent = np.clip(np.floor(np.log2(sizes.max(axis=1, keepdims=True))) + 125, 0, 254).astype(np.int32)
    steps = np.array(format.codes.table[:8], np.float32)
    scaled, codes = np.ldexp(sizes, 128 - exponent), np.zeros(blocks.shape, np.uint8)
    for midpoint in (steps[1:] + steps[:-1]) / 2:
        codes += scaled > midpoint
    return _Fit(codes + ((blocks < 0) & (codes > 0)) * np.uint8(8), exponent)


FITS: dict[str, Callable[[Data, Format], _Fit]] = {
    "q4_0": _biased,
    "q4_1": _ranged,
    "q5_0": _biased,
    "q5_1": _ranged,
    "q8_0": _symmetric,
    "mxfp4": _microscaled,
}


def encode(values: Data, format: Format) -> Data:
    """Rows of bytes, for rows of real numbers that are whole blocks."""
    blocks = values.reshape(-1, format.size)
    data = np.zeros((len(blocks), format.nbytes), np.uint8)
    with np.errstate(all="ignore"):
        for start in range(0, len(blocks), _CHUNK):
            _fill(data[start : start + _CHUNK], blocks[start : start + _CHUNK].astype(np.float32), format)
    return data.reshape(*values.shape[:-1], values.shape[-1] // format.size * format.nbytes)


def _fill(data: Data, blocks: Data, format: Format) -> None:
    _require_finite(blocks, blocks, format)
    codes, *found = FITS[format.name](blocks, format)
    for factor, value in zip((format.scale, format.offset), found, strict=True):
        if factor is not None and value is not None:
            stored = value.astype("u1" if factor.is_exponent else "<f2")
            _require_finite(stored, blocks, format)
            data[:, factor.byte : factor.byte + stored.itemsize] = stored.view(np.uint8)
    for bits in format.codes.bits:
        _pack(data, codes & (1 << bits.width) - 1, bits)
        codes = codes >> bits.width


def _pack(data: Data, fields: Data, bits: Bits) -> None:
    for first in range(0, fields.shape[1], bits.run):
        byte, shift = bits.place(first)
        data[:, byte : byte + bits.run] |= fields[:, first : first + bits.run] << shift


def _require_finite(stored: Data, blocks: Data, format: Format) -> None:
    if not np.isfinite(stored).all():
        raise ArgumentError(
            f"{format.name} can't hold the value {blocks.flat[np.abs(blocks).argmax()]:g}",
            fix="scale or clip the array, and replace any NaN",
        )
