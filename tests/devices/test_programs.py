"""Whole programs on a GPU: random ones against NumPy, and the encoder example against the CPU.

FERRULE_TEST_SEEDS=START:STOP runs other seeds.
"""

import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
from random_programs import BUILD_SIZES, SIZES, Program
from test_random_programs import REFUSALS, assert_agree, on_numpy, unless_a_size_broadcasts

import ferrule as fr

SEEDS = range(*map(int, os.environ.get("FERRULE_TEST_SEEDS", "0:16").split(":")))
TESTS = Path(__file__).parents[1]


def fetched(results, device):
    assert all(result.device == device for result in results)
    return [result.to_device("cpu") for result in results]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_agree_with_numpy(device, seed):
    program, rng = Program(seed), random.Random(seed)
    compiled = fr.jit(program.function(fr), shapes=program.shapes())
    for sizes in [BUILD_SIZES, *({name: rng.choice(SIZES) for name in "abc"} for _ in range(5))]:
        args = program.arguments(sizes, seed)
        moved = [fr.asarray(arg, device=device) for arg in args]
        try:
            values = on_numpy(program, args)
        except REFUSALS:
            with pytest.raises(fr.Error):
                compiled(*moved)
                fr.synchronize(device)
            continue
        if (results := unless_a_size_broadcasts(program, compiled, moved)) is not None:
            assert_agree(program, fetched(results, device), values, f"on {device} at {sizes}")
    assert compiled.stats.compilations <= 1


def test_the_encoder_gives_the_vectors_of_the_cpu(device, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(TESTS / "examples"), str(TESTS.parent / "examples")])
    import embed
    from tiny_bert import POSITIONS, WORDS, write_model

    rng, text, vectors = np.random.default_rng(0), tmp_path / "in.txt", {}
    text.write_text("\n".join(" ".join(rng.choice(WORDS[5:], length)) for length in range(POSITIONS - 1)))
    model = write_model(tmp_path / "model")
    for name in ("cpu", device):
        embed.main([str(text), "--model", str(model), "--device", name, "--out", str(tmp_path / "out.npy")])
        vectors[name] = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(vectors[device], vectors["cpu"], rtol=0, atol=1e-6, strict=True)
