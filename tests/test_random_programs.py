"""Compiled code, the kernel interpreter, eager mode and NumPy agree on random programs.

FERRULE_TEST_SEEDS=START:STOP runs other seeds.
"""

import os
import random
import warnings

import numpy as np
import pytest
from interpreted import interpreted
from random_programs import BUILD_SIZES, NUMPY, SIZES, Program

import ferrule as fr

SEEDS = range(*map(int, os.environ.get("FERRULE_TEST_SEEDS", "0:300").split(":")))
#: The interpreter takes microseconds for each statement.
MAX_INTERPRETED = 1500


def assert_agree(program, got, values, label):
    floats = [
        np.abs(v[np.isfinite(v)]).max(initial=1) * max(v.size, 1) ** 0.5
        for v in values
        if v.dtype.kind in "fc"
    ]
    scale = max(
        floats + [np.abs(v.astype(float)).max(initial=1) for v in values if v.dtype.kind in "iu"], default=1
    )
    single = any(v.dtype in (np.float32, np.complex64) for v in values)
    for number, result in zip(program.outputs, map(np.asarray, got), strict=True):
        want, message = values[number], f"{label}, v{number} of\n{program}"
        assert (result.shape, result.dtype) == (want.shape, want.dtype), message
        if program.values[number].exact:
            np.testing.assert_array_equal(result, want, message)
        else:
            np.testing.assert_allclose(
                result, want, rtol=0, atol=float(scale) * (2e-5 if single else 1e-13), err_msg=message
            )


def on_numpy(program, args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.simplefilter("error", DeprecationWarning)  # a bad index that selects nothing
        return program.all_values(NUMPY, args)


@pytest.mark.parametrize("seed", SEEDS)
def test_all_agree(seed):
    program, rng = Program(seed), random.Random(seed)
    eager = program.function(fr)
    declared, free = fr.jit(eager, shapes=program.shapes()), fr.jit(eager)
    for sizes in [BUILD_SIZES, *({name: rng.choice(SIZES) for name in "abc"} for _ in range(5))]:
        args = program.arguments(sizes, seed)
        compiled = declared if seed % 3 else free
        try:
            values = on_numpy(program, args)
        except (ValueError, IndexError, DeprecationWarning):
            with pytest.raises(fr.Error):
                eager(*map(fr.asarray, args))
            with pytest.raises(fr.Error):
                compiled(*args)
            continue
        assert_agree(program, eager(*map(fr.asarray, args)), values, f"eager at {sizes}")
        try:
            results = compiled(*args)
        except fr.errors.ConstraintError as error:
            # A declared size never broadcasts, though NumPy lets it when it happens to be 1.
            assert compiled is declared
            assert 1 in (error.left_value, error.right_value), f"{error} at {sizes} in\n{program}"
            continue
        assert_agree(program, results, values, f"compiled at {sizes}")
        if max(v.size for v in (*values, *args)) <= MAX_INTERPRETED:
            assert_agree(
                program, interpreted(compiled.compile(*args), *args), values, f"interpreted at {sizes}"
            )
    assert declared.stats.compilations <= 1
