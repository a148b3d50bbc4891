"""Running a batch on a device, and measuring how far its results are from the reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from ferrule.array.conversion import asarray
from ferrule.conformance.case import Batch, Case
from ferrule.conformance.samples import keeps_nan
from ferrule.dtypes import DType, as_dtype
from ferrule.engines.devices import CPU, Device
from ferrule.errors import DeviceLostError, Error, UnsupportedError
from ferrule.graph import Data

#: The groups whose results have the same bits wherever they are compiled.
_REPRODUCIBLE = ("elementwise", "casts")


@dataclass(frozen=True)
class Outcome:
    name: str
    dtype: DType
    ulps: float = 0
    #: What is wrong, if anything.
    fault: str | None = None
    #: The device's typed refusal, if it gave one.
    refusal: str | None = None


def ulps(got: Data, want: Data, *, signed_zeros: bool = True) -> Data:
    """Each error, in units of the last place of `want`, or of its modulus. Any wrong integer is infinitely far.

    A zero of the wrong sign is one unit away.
    """
    dtype = as_dtype(want.dtype)
    if dtype.kind not in "fc":
        return np.where(got == want, 0, np.inf)
    info = ml_dtypes.finfo(want.dtype)  # type: ignore[no-untyped-call]
    with np.errstate(all="ignore"):
        a, b = (x.astype(np.complex128 if dtype.kind == "c" else np.float64) for x in (got, want))
        size = np.clip(np.abs(b), float(info.smallest_normal), float(info.max))
        error = abs(a - b) / np.ldexp(1.0, np.frexp(size)[1] - 1 - info.nmant)
    same = [(p(a) == p(b)) | (np.isnan(p(a)) & np.isnan(p(b))) for p in (np.real, np.imag)]
    flipped = signed_zeros & (b == 0) & (np.signbit(a.real) != np.signbit(b.real)) & (dtype.kind == "f")
    return np.where(same[0] & same[1], flipped, np.where(np.isnan(error), np.inf, error))


def other_bits(a: Data, b: Data) -> Data:
    """Where two results differ, taking every NaN for the same."""
    if a.dtype.kind == "c":
        return other_bits(a.real, b.real) | other_bits(a.imag, b.imag)
    return ulps(a, b, signed_zeros=keeps_nan(as_dtype(a.dtype))) > 0


def run(batch: Batch, device: Device, *, bits: bool = False) -> Iterator[Outcome]:
    """With `bits`, elementwise results must also be those of compiled code on the CPU."""
    try:
        found = _results(batch, device)
    except DeviceLostError:
        raise
    except Error as error:
        yield from _blame(batch, device, bits, error)
        return
    on_cpu = _results(batch, CPU) if bits and batch.group in _REPRODUCIBLE else [[] for _ in found]
    for case, results, compiled in zip(batch.cases, found, on_cpu, strict=True):
        yield _judged(case, batch.dtype, results, compiled)


def _blame(batch: Batch, device: Device, bits: bool, error: Error) -> Iterator[Outcome]:
    """Halve a batch that raised, until the cases that do so stand alone."""
    if middle := len(batch.cases) // 2:
        for half in (batch.cases[:middle], batch.cases[middle:]):
            yield from run(replace(batch, cases=half), device, bits=bits)
    elif isinstance(error, UnsupportedError):
        yield Outcome(batch.cases[0].name, batch.dtype, refusal=error.message)
    else:
        yield Outcome(batch.cases[0].name, batch.dtype, fault=f"{type(error).__name__}: {error.message}")


def _results(batch: Batch, device: Device) -> list[list[Data]]:
    found = batch.function()(*(asarray(x, device=device) for x in batch.args))
    return [[np.asarray(x.to_device(CPU)) for x in results] for results in found]


def _judged(case: Case, dtype: DType, results: Sequence[Data], compiled: Sequence[Data]) -> Outcome:
    worst, faults = 0.0, []
    for got, want in zip(results, case.expected(), strict=True):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            faults.append(f"gives {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
            continue
        errors = ulps(got, want, signed_zeros=case.signed_zeros)
        worst = max(worst, float(errors.max()))
        if errors.max() > case.ulps:
            where = _example(case, got, want, errors)
            faults.append(f"{errors.max():.3g} ULP, above {case.ulps}, from NumPy: {where}")
    for got, want in zip(results, compiled, strict=False):
        if (differs := other_bits(got, want)).any():
            faults.append(f"{differs.sum()} differ from the CPU's: {_example(case, got, want, differs)}")
    return Outcome(case.name, dtype, worst, "; ".join(faults) or None)


def _example(case: Case, got: Data, want: Data, errors: Data) -> str:
    at = int(errors.argmax())
    operands = ", ".join(repr(x.item(at)) for x in case.args if x.shape == got.shape)
    return f"element {at} ({operands}) is the {got.dtype} {got.item(at)!r}, not {want.item(at)!r}"
