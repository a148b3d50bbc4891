"""Narrow dtypes in files, and in other libraries' hands."""

import json

import numpy as np
import pytest
from narrow import FLOATS, PACKED, assert_same, every, wide

import ferrule as fr

WHOLE_BYTES = [dtype for dtype in FLOATS if dtype not in PACKED]


def test_safetensors_keeps_every_code(tmp_path):
    arrays = {dtype.name: every(dtype).reshape(4, -1).T for dtype in (*WHOLE_BYTES, fr.float4_e2m1fn)}
    fr.save(tmp_path / "w.safetensors", arrays)
    for name, got in fr.load(tmp_path / "w.safetensors").items():
        want = arrays.pop(name)
        assert (got.dtype, got.shape, np.asarray(got).tobytes()) == (want.dtype, want.shape, want.tobytes())
    assert not arrays


@pytest.mark.parametrize(
    ("code", "data", "values"),
    [("F4", "21f7", [0.5, 1, 6, -6]), ("F6_E2M3", "813010", [0.125, 0.25, 0.375, 0.5])],
)
def test_packed_tensors_are_used_as_they_lie_in_the_file(tmp_path, code, data, values):
    header = json.dumps({"w": {"dtype": code, "shape": [4], "data_offsets": [0, len(data) // 2]}}).encode()
    (tmp_path / "w").write_bytes(len(header).to_bytes(8, "little") + header + bytes.fromhex(data))
    loaded = fr.load(tmp_path / "w")["w"]
    assert loaded.tolist() == fr.jit(lambda x: x.astype(fr.float32))(loaded).tolist() == values


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("w.npy", fr.bfloat16),
        ("w.npz", fr.float8_e5m2),
        ("w.safetensors", fr.int4),
        ("w.safetensors", fr.float4_e2m1fn),
        ("w.safetensors", fr.float6_e2m3fn),
    ],
    ids=str,
)
def test_a_file_that_would_lose_the_dtype_is_not_written(tmp_path, name, dtype):
    with pytest.raises(fr.errors.DTypeError, match=dtype.name):
        fr.save(tmp_path / name, {"w": fr.ones(3, dtype)})
    assert not list(tmp_path.iterdir())


class Foreign:
    """Hides that it is Ferrule's, so that the memory goes through a capsule."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@pytest.mark.parametrize("dtype", WHOLE_BYTES, ids=str)
def test_dlpack_shares_memory(dtype):
    source = every(dtype)[::2]
    back = fr.from_dlpack(Foreign(fr.asarray(source)))
    assert_same(back, source)
    assert np.shares_memory(np.asarray(back), source)


def test_dlpack_refuses_packed_arrays():
    with pytest.raises(fr.errors.ExchangeError, match="share bytes"):
        fr.ones(4, fr.int4).__dlpack__()


def test_pytorch_reads_the_same_values(tmp_path):
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    for dtype in WHOLE_BYTES:
        x = every(dtype)
        fr.save(tmp_path / "w.safetensors", x)
        for tensor in (torch.from_dlpack(fr.asarray(x)), files.load_file(tmp_path / "w.safetensors")["w"]):
            assert tensor.dtype is getattr(torch, dtype.name)
            np.testing.assert_array_equal(tensor.double().numpy(), wide(x))
            assert_same(fr.from_dlpack(tensor), x)
