"""Hashing bytes, and searching them for many patterns at once."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule import kernels as k
from ferrule.array import namespace as fr
from ferrule.array.core import Array
from ferrule.array.dispatch import operation
from ferrule.dtypes import int64, uint8, uint32
from ferrule.errors import ArgumentError
from ferrule.graph import Data
from ferrule.kernels.arguments import Blank
from ferrule.kernels.library.operands import compiled, operand, pieces
from ferrule.kernels.library.sparse import sparse_matvec

_BYTES = 256
_POLYNOMIAL = 0xEDB88320
_READERS = 8
#: The bytes that one invocation searches. A power of two would crowd the invocations into one set of a cache.
_SPAN = 4096 + 64
_MAX_PATTERN_BYTES = 1 << 16


@k.kernel(workgroup=_BYTES)
def crc_kernel(rows: k.In[uint8, 2], out: k.Out[uint32]) -> None:
    k.requires(len(out) == len(rows))
    table = k.shared(uint32, _BYTES)
    entry = k.cast(k.local_id(0), uint32)
    for _ in range(8):
        entry = entry >> 1 ^ (_POLYNOMIAL if entry & 1 else 0)
    table[k.local_id(0)] = entry
    k.barrier()
    row = k.global_id(0)
    if row < len(rows):
        crc = uint32(0xFFFFFFFF)
        for column in range(rows.shape[1]):
            crc = table[(crc ^ rows[row, column]) & 0xFF] ^ crc >> 8
        out[row] = ~crc


@k.kernel(workgroup=_READERS)
def match_kernel(
    text: k.In[uint8], moves: k.In[uint32], visits: k.InOut[int64], accepting: uint32, longest: int64
) -> None:
    """A state is the place of its row in `moves`. Those from `accepting` on end a pattern."""
    k.requires(0 < longest <= _MAX_PATTERN_BYTES and len(moves) > 0)
    start, state = k.global_id(0) * _SPAN, uint32(0)
    for offset in range(1 - longest, 0):  # a match may begin in the span before
        if 0 <= start + offset < len(text):
            state = moves[state + text[start + offset]]
    if (k.group_id(0) + 1) * _READERS * _SPAN <= len(text):
        for offset in range(_SPAN):
            state = _step(moves, visits, state, text[start + offset], accepting)
    else:
        for i in range(start, min(start + _SPAN, len(text))):
            state = _step(moves, visits, state, text[i], accepting)


@k.function
def _step(moves: Any, visits: Any, state: Any, byte: Any, accepting: Any) -> Any:
    state = moves[state + byte]
    if state >= accepting:
        k.atomic_add(visits, state // _BYTES, 1)
    return state


class Automaton(NamedTuple):
    moves: Data
    accepting: int
    #: For each pattern, the states that end it, in compressed rows.
    starts: Data
    states: Data


@functools.lru_cache(maxsize=16)
def automaton(patterns: tuple[bytes, ...]) -> Automaton:
    """Aho and Corasick's, with every failure link followed in advance."""
    children: list[dict[int, int]] = [{}]
    ends: list[list[int]] = [[]]
    for number, pattern in enumerate(patterns):
        state = 0
        for byte in pattern:
            if (state := children[state].setdefault(byte, len(children))) == len(children):
                children.append({})
                ends.append([])
        ends[state].append(number)
    moves, pending = np.zeros((len(children), _BYTES), np.int64), deque([(0, 0)])
    while pending:
        state, fallback = pending.popleft()
        moves[state], ends[state] = moves[fallback], ends[state] + ends[fallback]
        pending += [(child, int(moves[state, byte])) for byte, child in children[state].items()]
        moves[state, list(children[state])] = list(children[state].values())
    order = np.argsort([bool(found) for found in ends], kind="stable")
    numbers = np.argsort(order)
    pairs = np.array(
        sorted((pattern, numbers[state]) for state, found in enumerate(ends) for pattern in found)
    )
    pairs = pairs.reshape(-1, 2).astype(np.int64)
    starts = np.searchsorted(pairs[:, 0], np.arange(len(patterns) + 1))
    table = (numbers[moves[order]] * _BYTES).astype(np.uint32).ravel()
    return Automaton(table, _BYTES * sum(not found for found in ends), starts, pairs[:, 1].copy())


def _bytes(data: Any) -> Any:
    return np.frombuffer(data, np.uint8) if isinstance(data, bytes | bytearray) else data


@operation
def crc32(rows: Any) -> Array:
    """The CRC-32 of each row of a matrix of bytes, as zlib computes it."""
    rows = operand(rows, 2, "u")
    out: Array = crc_kernel.launch(rows, Blank(rows.shape[:1]), groups=pieces(rows.shape[0], _BYTES))
    return out


@operation
def count_matches(text: Any, patterns: Sequence[bytes]) -> Array:
    """How often each pattern occurs in the bytes, overlaps included."""
    text, patterns = operand(_bytes(text), 1, "u"), tuple(patterns)
    if not all(isinstance(p, bytes) and p for p in patterns) or sum(map(len, patterns)) > _MAX_PATTERN_BYTES:
        fix = f"pass bytes objects that aren't empty, of at most {_MAX_PATTERN_BYTES:,} bytes in all"
        raise ArgumentError("these patterns can't be searched for", fix=fix)
    moves, accepting, *lists = automaton(patterns)
    tables = (fr.asarray(table, device=text.device) for table in (moves, *lists))
    return _count_matches(text, *tables, accepting, max(map(len, patterns), default=1))


@compiled(text="n", moves="m", starts="p", states="s")
def _count_matches(
    text: Array, moves: Array, starts: Array, states: Array, accepting: Any, longest: Any
) -> Array:
    visits = fr.zeros(moves.shape[0] // _BYTES, dtype=int64)
    match_kernel.launch(
        text, moves, visits, accepting, longest, groups=pieces(text.shape[0], _READERS * _SPAN)
    )
    return sparse_matvec(starts, states, fr.ones_like(states), visits)
