"""`ferrule inspect`: list a checkpoint's tensors from its header."""

from __future__ import annotations

import argparse
import math
from collections import Counter
from pathlib import Path

from ferrule.io import read_header


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="safetensors, GGUF, .npy, .npz or a folder")


def run(arguments: argparse.Namespace) -> int:
    header = read_header(arguments.file)
    # A name comes from a stranger, and must not steer the terminal.
    names = [name if name.isprintable() else ascii(name) for name in header]
    width, elements = max(map(len, names), default=0), Counter[str]()
    for name, (dtype, shape) in zip(names, header.values(), strict=True):
        print(f"{name:{width}}  {dtype:8}  {shape}")
        elements[dtype] += math.prod(shape)
    parts = "".join(f"; {count:,} {dtype}" for dtype, count in elements.most_common())
    print(f"{len(header)} tensor{'s' * (len(header) != 1)}, {elements.total():,} elements{parts}")
    return 0
