"""`ferrule dtypes`: every token and block element format, and which of this machine's devices holds it."""

from __future__ import annotations

import argparse

from ferrule.dtypes import TOKENS, DType, TokenKind, classify, from_token, storage_status
from ferrule.dtypes.vocabulary import KNOWN
from ferrule.engines.devices import as_device, devices


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="show only this one, such as cpu")


def run(arguments: argparse.Namespace) -> int:
    shown = [as_device(arguments.device)] if arguments.device else devices()
    reasons: dict[str, int] = {}

    def status(device: str, dtype: DType) -> str:
        found = storage_status(device, dtype)
        note = f" [{reasons.setdefault(found.reason, len(reasons) + 1)}]" if found.reason else ""
        return found.state.value + note

    def described(dtype: DType) -> list[str]:
        return [dtype.name, str(dtype.bits), *(status(device, dtype) for device in shown)]

    rows = [["token", "kind", "dtype", "bits", *shown]]
    for token in TOKENS:
        has_dtype = classify(token) is TokenKind.SUPPORTED
        rest = described(from_token(token)) if has_dtype else ["-"] * (2 + len(shown))
        rows.append([token, classify(token).value, *rest])
    rows += (["-", "block element", *described(dtype)] for dtype in KNOWN if dtype.token is None)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print("", *(f"[{number}] {reason}" for reason, number in reasons.items()), sep="\n")
    return 0
