"""What `storage_status` says of each device and dtype is what happens."""

import numpy as np
import pytest
from narrow import FLOATS, assert_same, converted, every, wide
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule.cli import main
from ferrule.dtypes import StorageState, StorageStatus, storage, storage_status
from ferrule.dtypes.vocabulary import KNOWN


def exercise(device, dtype):
    """Store it, move its elements, compute with it, and read it back."""
    numbers = [1, 2, 4, 2, 1] if dtype.kind in "fc" else [1, 0, 0, 1, 1]
    x = fr.asarray(numbers, dtype, device=device)
    assert (x.dtype, x.device, x.nbytes) == (dtype, device, -(-5 * dtype.bits // 8))
    product, same = fr.jit(lambda x: (x[1:] * x[:1], x == x[::-1]))(x)
    assert (product.dtype, product.device) == (dtype, device)
    assert x.tolist() == numbers
    assert product.tolist() == numbers[1:]
    assert same.tolist() == [a == b for a, b in zip(numbers, numbers[::-1], strict=True)]


@pytest.mark.parametrize("dtype", KNOWN, ids=str)
@pytest.mark.parametrize("device", fr.devices())
def test_the_status_is_true(device, dtype):
    """It fails if what is present doesn't work, and if what is refused does."""
    status = storage_status(device, dtype)
    assert status.expires == (
        status.state in (StorageState.UNIMPLEMENTED_YET, StorageState.UNDEFINED_ENCODING)
    )
    assert (status.state is StorageState.UNDEFINED_ENCODING) == (dtype.token == "f8e6m2")
    if status.state is StorageState.PRESENT:
        assert status.reason is None
        return exercise(device, dtype)
    assert status.reason
    with pytest.raises(fr.errors.StorageError) as caught:
        exercise(device, dtype)
    assert (caught.value.status, caught.value.kind) == (status, fr.ErrorKind.UNSUPPORTED)


@pytest.mark.parametrize("device", fr.devices())
def test_each_device_converts_as_ml_dtypes_does(device):
    for dtype in (d for d in FLOATS if storage_status(device, d).state is StorageState.PRESENT):
        x = every(dtype)
        values = np.unique(wide(x)[np.isfinite(wide(x))])
        ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
        ties = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        convert = fr.jit(lambda x, ties, dtype=dtype: (x.astype(fr.float32), ties.astype(dtype)))
        decoded, encoded = convert(fr.asarray(x, device=device), fr.asarray(ties, device=device))
        assert_array_equal(wide(decoded), wide(x))
        assert_same(encoded, converted(ties, dtype))


@pytest.mark.parametrize("device", fr.devices())
def test_each_device_packs_indexes_and_compares_bits(device):
    rng = np.random.default_rng(0)
    depth = 72 if device == "webgpu" else 75  # a software adapter takes seconds to compile rows of part bytes
    x, bits = rng.choice(every(fr.float6_e3m2fn), (5, 7)), rng.integers(0, 2, (4, depth))
    held, rows = fr.asarray(x, device=device), fr.asarray(bits, fr.uint1, device=device)
    assert_same(held.T[1:], x.T[1:])
    assert_same(fr.jit(lambda x, s: x * s)(held, fr.asarray(2, held.dtype)), x * converted(2, held.dtype))
    assert_same(fr.xor_popcount(rows, rows), (bits[:, None] != bits).sum(-1, dtype=np.int32))


def test_a_gpu_kernel_is_not_unrolled_beyond_its_budget_by_conversions():
    """Drivers take minutes over a shader of many thousand lines."""
    x = fr.placeholder("x", (1 << 16,), fr.float8_e4m3fn)
    [shader] = fr.compile([x * n + x for n in (2, 3, 4, 5)], inputs=[x]).emit("wgsl")
    assert len(shader.splitlines()) < 2000


def test_no_way_leads_to_an_array_of_the_undefined_encoding():
    dtype = fr.dtypes.from_token("f8e6m2")
    ways = [fr.finfo, fr.ones(2).astype, lambda d: fr.zeros(2, d), lambda d: fr.placeholder("x", "n", d)]
    for way in ways:
        with pytest.raises(fr.errors.StorageError) as caught:
            way(dtype)
        assert caught.value.status == storage_status("cpu", dtype)


@pytest.mark.parametrize("device", ["tpu", "cpu:7", "cuda:999"])
def test_a_missing_device_has_no_status(device):
    with pytest.raises(fr.errors.NoDeviceError):
        storage_status(device, fr.float32)


def test_the_command_prints_each_token_with_its_reason(capsys, monkeypatch):
    refusal, rule = StorageStatus(StorageState.IMPOSSIBLE, "it is too small"), storage.RULES["cpu"]
    monkeypatch.setitem(storage.RULES, "cpu", lambda device, d: refusal if d is fr.int4 else rule(device, d))
    assert main(["dtypes", "--device", "cpu"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert tuple(line.split()[0] for line in lines[1:25]) == fr.dtypes.TOKENS
    assert {
        "bf16 supported bfloat16 16 present",
        "f8e5m2fnuz reserved - - -",
        "f8e6m2 supported float8_e6m2 8 undefined encoding [1]",
        "i4 supported int4 4 impossible [2]",
        "- block element float6_e2m3fn 6 present",
        "[2] it is too small",
    } <= set(lines)
