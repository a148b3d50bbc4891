"""What a string means in the KISS-Classify sk4 vocabulary. No answer here depends on a device."""

from __future__ import annotations

import enum

from ferrule.dtypes.vocabulary import KNOWN, RESERVED, DType, reserved
from ferrule.errors import UnknownTokenError

TOKENS = (
    *("f16", "bf16", "f32", "f64", "i8", "i16", "u8", "u16", "i32", "i64", "u32", "u64", "bool"),
    *("f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0", "f8e6m2", "i4", "u4", "b1", "c64", "c128"),
)
_BY_TOKEN = {dtype.token: dtype for dtype in KNOWN if dtype.token}


class TokenKind(enum.Enum):
    SUPPORTED = "supported"
    RECOGNIZED_UNSUPPORTED = "recognized, unsupported"
    RESERVED = "reserved"
    UNKNOWN = "unknown"


def classify(token: str) -> TokenKind:
    """The kind of a whole token, in any case."""
    word = token.lower() if isinstance(token, str) else None
    if word not in TOKENS:
        return TokenKind.UNKNOWN
    if word in RESERVED.values():
        return TokenKind.RESERVED
    return TokenKind.SUPPORTED if word in _BY_TOKEN else TokenKind.RECOGNIZED_UNSUPPORTED


def from_token(token: str) -> DType:
    """The dtype of a token. Tokens count bits: `i8` is `int8`, where NumPy would read `int64`."""
    kind = classify(token)
    if kind is TokenKind.SUPPORTED:
        return _BY_TOKEN[token.lower()]
    if kind is TokenKind.RESERVED:
        raise reserved(token)
    raise UnknownTokenError(
        f"no dtype has the token {token!r}", token=token, fix="use one of " + " ".join(_BY_TOKEN)
    )
