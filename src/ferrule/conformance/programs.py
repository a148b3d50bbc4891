"""Cases for the primitives that hold a graph or stand for an operation family, written as a user would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ferrule import fft, linalg, nn, special
from ferrule.array import namespace as xp
from ferrule.array.dispatch import apply_all
from ferrule.conformance.case import Case, applying
from ferrule.conformance.samples import anything, moderate, steady
from ferrule.dtypes import DType, bool_, float32, uint1
from ferrule.graph import calls
from ferrule.quantization import quantize
from ferrule.transforms.control import cond, scan, while_loop
from ferrule.transforms.custom import checkpoint, custom_jvp, custom_vjp
from ferrule.transforms.staging import stage


def _turned(x: Any) -> Any:
    """A step that every dtype can take, and that gives other values each time."""
    return xp.roll(x, 1, axis=0)


def _with_rules() -> dict[str, Callable[[Any], Any]]:
    forward, reverse = custom_jvp(_turned), custom_vjp(_turned)
    forward.defjvp(lambda primals, tangents: (_turned(primals[0]), _turned(tangents[0])))
    reverse.defvjp(lambda x: (_turned(x), None), lambda _, g: (xp.roll(g, -1, axis=0),))
    return {"custom_jvp": forward, "custom_vjp": reverse, "checkpoint": checkpoint(_turned)}


def control_cases(dtype: DType) -> Iterator[Case]:
    x, mask = anything(dtype, (7, 19)), anything(bool_, (7, 19), 1)
    for flag in (False, True):
        yield Case("cond", lambda p, x: cond(p, _turned, xp.flip, x), [np.array(flag), x])
    yield Case("scan", lambda x: scan(lambda last, row: (row, _turned(last)), x[0], x, reverse=True), [x])
    yield Case("while", _turn_until, [np.array(3), x])
    yield Case("call", lambda x: apply_all(calls.call, x, body=stage(_turned, [x]).graph), [x])
    yield from (Case(name, fn, [x]) for name, fn in _with_rules().items())
    yield Case("define_size", lambda x, mask: x[mask], [x, mask])
    yield Case("size_value", lambda x, mask: xp.asarray(x[mask].shape[0]), [x, mask])
    yield Case("require", lambda x, a, b: xp.stack([x[a], x[b]]), [x, mask, mask[::-1].copy()])


def _turn_until(count: Any, x: Any) -> Any:
    return while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, _turned(s[1])), (count, x))[1]


def family_cases(dtype: DType) -> Iterator[Case]:
    if dtype.kind == "f" and not dtype.is_narrow:
        yield Case("decomposed", special.expit, [moderate(dtype, (1001,))], ulps=8)
        yield Case("attention", _attend, [steady(dtype, (2, 131, 8), seed) for seed in range(3)], ulps=32)
    if dtype is uint1:
        yield applying("xor_popcount", anything(dtype, (19, 203)), anything(dtype, (37, 203), 1))
    if dtype is float32:
        for format in ("q4_0", "q8_0"):
            blocks = np.asarray(quantize(steady(dtype, (19, 256), 1), format).data)
            yield applying("block_product", steady(dtype, (3, 256)), blocks, format=format, ulps=32)


def _attend(queries: Any, keys: Any, values: Any) -> Any:
    return nn.softmax(queries @ keys.mT * 0.125, axis=-1) @ values


def library_call_cases(dtype: DType) -> Iterator[Case]:
    """Operands are chosen so that no element of a result is small beside the others."""
    if dtype.kind not in "fc" or dtype.is_narrow:
        return
    x, eye = steady(dtype, (2, 9, 9)), np.eye(9, dtype=dtype.numpy)
    definite = x + x.mT.conj() + 20 * eye
    spike = steady(dtype, (3, 24)) + 200 * np.eye(3, 24, dtype=dtype.numpy)
    case = functools.partial(Case, "extension", ulps=128)
    yield case(linalg.solve, [definite, definite @ x])
    yield case(linalg.cholesky, [definite], signed_zeros=False)
    yield case(linalg.eigvalsh, [definite])
    yield case(linalg.svdvals, [definite])
    yield case(lambda a: xp.abs(linalg.qr(a)[1]), [definite])
    yield case(fft.fft, [spike])
