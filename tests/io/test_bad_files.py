"""Each thing that can be wrong with a file gives an error of its own class, which names the cause."""

import io
import json
import os
import pickle
import resource
import struct
import zipfile

import numpy as np
import pytest

import ferrule as fr
from ferrule import errors
from ferrule.io import read_header

X = np.arange(6, dtype="f4")


def safetensors(dtype="F32", shape=(6,), size=24, end=None):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, end or size]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npy_claiming(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + X.tobytes()


def archive(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(name, content)
    return file.getvalue()


def index(shard, name="w"):
    return json.dumps({"weight_map": {name: shard}}).encode()


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:53aa\nsize 90868376\n"
BAD_FILES = {
    "empty.safetensors": (b"", errors.DamagedFileError, "only 0 bytes"),
    "long_header.safetensors": (struct.pack("<Q", 2**62) + b"{}", errors.DamagedFileError, "header"),
    "false_shape.safetensors": (safetensors(shape=[2**40]), errors.DamagedFileError, "shape"),
    "false_end.safetensors": (safetensors(shape=[60], end=240), errors.DamagedFileError, "cut short"),
    "false_shape.npy": (npy_claiming((2**40,)), errors.DamagedFileError, "24 bytes follow"),
    "small_shape.npy": (npy_claiming((2,)), errors.DamagedFileError, "24 bytes follow"),
    "negative_shape.npy": (npy_claiming((-2, -3)), errors.DamagedFileError, "-2, -3"),
    "false_shape.npz": (archive("w.npy", npy_claiming((2**40,))), errors.DamagedFileError, "24 bytes follow"),
    "pointer.safetensors": (LFS, errors.LfsPointerError, "git lfs pull"),
    "pointer.json": (LFS, errors.LfsPointerError, "git lfs pull"),
    "old.bin": (pickle.dumps({"w": 1}, protocol=2), errors.PickleFileError, "pickle"),
    "new.pt": (archive("archive/data.pkl", pickle.dumps({})), errors.PickleFileError, "pickle"),
    "objects.npy": (npy(np.array([{}])), errors.PickleFileError, "pickle"),
    "objects.npz": (archive("w.npy", npy(np.array([{}]))), errors.PickleFileError, "pickle"),
    "page.safetensors": (b"<!DOCTYPE html><title>404</title>", errors.FileError, "DOCTYPE"),
    "config.json": (b'{"hidden_size": 3}', errors.FileError, "no weight_map"),
    "cut.json": (index("good.safetensors")[:-3], errors.DamagedFileError, "cut short"),
    "lost_shard.json": (index("lost.safetensors"), errors.MissingFileError, "lost.safetensors"),
    "lost_array.json": (index("good.safetensors", "v"), errors.DamagedFileError, "'v' in good"),
    "outside.json": (index("../good.safetensors"), errors.DamagedFileError, "not a file's name"),
    "itself.json": (index("itself.json"), errors.FileError, "not a safetensors"),
}


@pytest.mark.parametrize("read", [fr.load, read_header])
@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_names_its_cause(tmp_path, name, read):
    content, kind, cause = BAD_FILES[name]
    (tmp_path / "good.safetensors").write_bytes(safetensors())
    (tmp_path / name).write_bytes(content)
    with pytest.raises(fr.Error) as caught:
        read(tmp_path / name)
    error = caught.value
    assert type(error) is kind
    assert cause in f"{error.message} {error.fix}".replace(str(tmp_path), "")
    assert (error.op, error.site.file) == (read.__name__, __file__)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_missing_file_is_a_file_not_found_error(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        fr.load(tmp_path / "lost.npy")
    assert isinstance(caught.value, fr.Error)
    assert caught.value.path == str(tmp_path / "lost.npy")


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.npy")
    with pytest.raises(errors.FileError, match="not a regular file"):
        fr.load(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("names", "kind", "cause"),
    [
        ([], errors.MissingFileError, "no .safetensors"),
        (["config.json", "pytorch_model.bin"], errors.PickleFileError, "pytorch_model.bin"),
        (["a.safetensors", "b.safetensors"], errors.FileError, "a.safetensors, b.safetensors"),
        (["model-00001-of-00002.safetensors"], errors.MissingFileError, "no index"),
    ],
)
def test_a_folder_without_one_checkpoint(tmp_path, names, kind, cause):
    for name in names:
        (tmp_path / name).write_bytes(safetensors())
    with pytest.raises(kind, match=cause):
        fr.load(tmp_path)


@pytest.mark.parametrize(
    ("content", "token", "spelled"),
    [
        (safetensors("F8_E4M3FNUZ", size=6), "f8e4m3fnuz", "f8e4m3fnuz"),
        (archive("w.npy", npy(np.array(list("abcdef")))), "<U1", "<U1"),
    ],
)
def test_a_dtype_that_is_not_held_is_described_but_not_loaded(tmp_path, content, token, spelled):
    (tmp_path / "w").write_bytes(content)
    assert read_header(tmp_path / "w") == {"w": (token, (6,))}
    with pytest.raises(errors.UnsupportedFileDTypeError, match=spelled) as caught:
        fr.load(tmp_path / "w")
    assert (caught.value.kind, caught.value.name, caught.value.dtype) == (
        fr.ErrorKind.UNSUPPORTED,
        "w",
        token,
    )


def test_a_shape_that_no_array_can_have(tmp_path):
    (tmp_path / "w").write_bytes(safetensors(shape=[0, 2**63], size=0))
    with pytest.raises(errors.DamagedFileError):
        fr.load(tmp_path / "w")


FORMATS = {"safetensors": safetensors(), "npy": npy(X), "npz": archive("w.npy", npy(X))}


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_cut_anywhere(tmp_path, suffix):
    for length in range(len(FORMATS[suffix])):
        (path := tmp_path / f"{length}.{suffix}").write_bytes(FORMATS[suffix][:length])
        with pytest.raises(errors.DamagedFileError):
            fr.load(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_changed_byte_gives_arrays_or_a_file_error(tmp_path, suffix):
    rng, refused = np.random.default_rng(0), 0
    for trial in range(500):
        content = bytearray(FORMATS[suffix])
        content[rng.integers(len(content))] = rng.integers(256)
        (path := tmp_path / f"{trial}.{suffix}").write_bytes(content)
        try:
            assert all(array.nbytes == X.nbytes for array in fr.load(path).values())
        except errors.FileError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("name", "arrays", "cause"),
    [
        ("a.pt", {"x": X}, "doesn't name a format"),
        ("a.npy", {"x": X, "y": X}, "one array"),
        ("a.npz", [X], "can't save a list"),
        ("a.npz", {1: X}, "name must be"),
        ("a.npz", {"a\0b": X}, "name must be"),
        ("a.npz", {"x": X, "nested": {"y": X}}, "can't make an array"),
        ("a.safetensors", {"__metadata__": X}, "reserves"),
        ("a.safetensors", {"z": X.astype("c16")}, "complex128"),
    ],
)
def test_a_refused_save_leaves_the_old_file(tmp_path, name, arrays, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(errors.ValidationError, match=cause):
        fr.save(tmp_path / name, arrays)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", [*FORMATS, "gguf"])
def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(errors.FileError, match="can't write"):
            fr.save(path, np.zeros(2**18))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saving_into_a_missing_folder(tmp_path):
    with pytest.raises(errors.MissingFileError, match="can't write"):
        fr.save(tmp_path / "lost" / "a.npy", X)
