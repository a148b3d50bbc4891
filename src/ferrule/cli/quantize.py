"""`ferrule quantize`: write a checkpoint as GGUF, with its matrices in a block format."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from ferrule.array.core import Array
from ferrule.dtypes import float32, int8, int16, int32, int64
from ferrule.dtypes.promotion import holds
from ferrule.errors import ArgumentError, Error
from ferrule.io import load, load_llama, read_metadata, save
from ferrule.io.gguf_format import TOKENS
from ferrule.io.llama import is_llama
from ferrule.quantization import QuantizedArray, dequantize, quantize
from ferrule.quantization.formats import FORMATS

#: The formats that can be made, each with GGUF's number for a file that is mostly of it.
_FILE_TYPES = {"q4_0": 2, "q4_1": 3, "q5_0": 8, "q5_1": 9, "q8_0": 7, "mxfp4": 38}
_WIDER = (int8, int16, int32, int64, float32)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="IN", help="any checkpoint, or a model's folder")
    parser.add_argument("target", type=Path, metavar="OUT", help="a .gguf file")
    parser.add_argument("--to", required=True, type=str.lower, choices=_FILE_TYPES, help="the block format")


def run(arguments: argparse.Namespace) -> int:
    source, target, format = arguments.source, arguments.target, arguments.to
    if target.suffix.lower() != ".gguf" or not target.parent.is_dir():  # now, and not after the work
        raise ArgumentError(f"can't write {target}", fix="name a .gguf file in a folder that exists")
    if target.exists() and source.exists() and target.samefile(source):
        raise ArgumentError(
            f"{target} is the input too, whose precision would be lost", fix="name another file"
        )
    arrays, metadata = _read(source)
    matrices = [name for name, array in arrays.items() if array.ndim > 1 and array.dtype.kind == "f"]
    chosen = [name for name in matrices if arrays[name].shape[-1] % FORMATS[format].size == 0]
    again = sum(isinstance(arrays[name], QuantizedArray) and arrays[name].format != format for name in chosen)
    widened = _widen(arrays, [name for name in arrays if name not in chosen])
    console = Console(stderr=True)
    for name in track(chosen, "Quantizing", console=console, disable=not console.is_terminal):
        arrays[name] = _converted(name, arrays[name], format)
    stamps = {
        "general.file_type": np.uint32(_FILE_TYPES[format]),
        "general.quantization_version": np.uint32(2),
    }
    save(target, arrays, metadata=metadata | stamps)
    print(
        f"wrote {target}: {len(chosen)} of {len(arrays)} tensors are {format}, {target.stat().st_size:,} bytes"
    )
    if left := len(matrices) - len(chosen):
        print(f"matrices left as they were, since their rows are not whole blocks: {left}")
    if widened:
        print(f"tensors that were widened, exactly, since GGUF lacks their dtype: {widened}")
    if again:
        print(f"tensors that were quantized already, and so have been rounded twice: {again}")
    return 0


def _read(source: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    return load_llama(source) if is_llama(source) else (load(source), read_metadata(source))


def _widen(arrays: dict[str, Any], names: list[str]) -> int:
    """Give those of them whose dtype GGUF lacks, such as a mask's, one that has all its values. Count them."""
    lacking = [name for name in names if arrays[name].dtype.token not in TOKENS]
    for name in lacking:
        dtype = arrays[name].dtype
        wider = [to for to in _WIDER if holds(to, dtype)]
        if not wider:
            raise ArgumentError(
                f"{name!r} is {dtype}, which GGUF can't hold", fix="convert it, or leave it out"
            )
        arrays[name] = arrays[name].astype(wider[0])
    return len(lacking)


def _converted(name: str, array: Array | QuantizedArray, format: str) -> QuantizedArray:
    if isinstance(array, QuantizedArray):
        if array.format == format:
            return array
        array = dequantize(array)
    try:
        return quantize(array, format)
    except Error as error:
        raise ArgumentError(f"{name!r}: {error.message}", fix=error.fix) from None
