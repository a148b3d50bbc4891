import pytest
from decoder import Result, report


def results(tokens):
    return {
        ("float32", "transformers"): Result(10, 200, 500_000_000, 10**9, [1, 2]),
        ("float32", "ferrule"): Result(30, 100, 500_000_000, 10**9, [1, 2]),
        ("as stored", "ferrule"): Result(60, 100, 250_000_000, 10**9, tokens),
        ("q8_0", "llama.cpp"): Result(100, 400, 100_000_000),
        ("q8_0", "ferrule"): Result(80, 512, 100_000_000, 300_000_000, [1, 3]),
    }


def test_speeds_stand_beside_the_peer_and_the_floor(capsys):
    report(results([1, 2]), 20e9)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert " ".join(rows[-4][2:]) == "500 1000 40 30.0 75% 3.00x 100.0 2% 0.50x"
    assert " ".join(rows[-1][2:]) == "100 300 200 80.0 40% 0.80x 512.0 2% 1.28x"


def test_wrong_tokens_get_no_time(capsys):
    with pytest.raises(SystemExit, match="WRONG"):
        report(results([1, 3]), 20e9)
    assert not capsys.readouterr().out
