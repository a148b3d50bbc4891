"""What isn't a sound program is refused by name, and never reaches compiled code."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr
from ferrule import errors
from ferrule.saved import container

FIXTURE = Path(__file__).with_name("version1.program")
WHOLE = FIXTURE.read_bytes()


def refusal(path):
    with pytest.raises(errors.SavedProgramError) as caught:
        fr.load_program(path)
    assert (caught.value.kind, caught.value.path) == (fr.ErrorKind.RUNTIME_STATE, str(path))
    return caught.value.message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (WHOLE[:5], "cut short"),
        (WHOLE[:-1], "cut short"),
        (WHOLE + b"\n", "should have"),
        (pickle.dumps([1]), "isn't a saved program"),
        (WHOLE[:8] + b"\2" + WHOLE[9:], "has format 2"),
    ],
    ids=range(6),
)
def test_the_cause_is_named(data, cause, tmp_path):
    (path := tmp_path / "p").write_bytes(data)
    assert cause in refusal(path)


def test_any_changed_bit_is_noticed(tmp_path):
    for place in [*range(32), *range(32, len(WHOLE), 97), len(WHOLE) - 1]:
        (path := tmp_path / "p").write_bytes(WHOLE[:place] + bytes([WHOLE[place] ^ 1]) + WHOLE[place + 1 :])
        assert refusal(path)


def test_paths(tmp_path):
    with pytest.raises(errors.MissingFileError):
        fr.load_program(tmp_path / "absent")
    with pytest.raises(errors.FileError):
        fr.load_program(tmp_path)
    with pytest.raises(errors.ArgumentError):
        fr.load_program(3)


@pytest.fixture
def edited(tmp_path):
    """A file with a right checksum, as a faulty writer would leave it."""

    def edited(fn, shapes, args, old, new):
        fr.jit(fn, shapes=shapes).compile(*args).save(path := tmp_path / "p")
        document, arrays = container.read(path)
        text = json.dumps(document)
        assert old in text
        container.write(path, json.loads(text.replace(old, new)), arrays)
        return path

    return edited


SQUARE = np.ones((3, 3))


@pytest.mark.parametrize(
    ("fn", "old", "new", "cause"),
    [
        (fr.sin, '"sin"', '"sinc"', "operation 'sinc', which this Ferrule lacks"),
        (fr.sin, '"float64"', '"int64"', "isn't accepted"),
        (fr.sin, '"sin", [0]', '"sin", [5]', "IndexError"),
        (fr.sin, '"shape": [3, 3]', '"shape": [3, -1]', "has the shape"),
        (fr.sin, '["output", 0', '["output", 1', "the graph lacks"),
        (lambda x: x[1:], '"starts": [1, 0]', '"starts": [2, 0]', "contradicts itself"),
        (lambda x: x.T, '"axes": [1, 0]', '"axes": [1, 1]', "is no order"),
        (lambda x: fr.sum(x, axis=1), '"axes": [1]', '"axes": [2]', "lacks an axis"),
        (lambda x: fr.scan(lambda s, r: (s + r, s), x[0], x), '"stacks": 1', '"stacks": 0', "no valid"),
    ],
)
def test_a_graph_that_breaks_a_rule(fn, old, new, cause, edited):
    assert cause in refusal(edited(fn, None, [SQUARE], old, new))


def test_what_depends_on_sizes_or_data_is_checked_when_it_runs(edited):
    x = np.arange(4.0)
    path = edited(lambda x: x[::2], {"x": "n"}, [x], '"steps": [2]', '"steps": [3]')
    assert fr.load_program(path)(x).tolist() == [0, 3]
    with pytest.raises(errors.ConstraintError):
        fr.load_program(path)(x[:3])

    path = edited(lambda x, i: x[i], None, [x, np.array([1])], '"size": 4', '"size": 400')
    with pytest.raises(errors.OutOfRangeError):
        fr.load_program(path)(x, np.array([300]))

    path = edited(lambda x: x[x > 0], None, [x], '", 0, 4]', '", 0, 2]')
    assert fr.load_program(path)(x - 1).tolist() == [1, 2]
    with pytest.raises(errors.ConstraintError):
        fr.load_program(path)(x)
