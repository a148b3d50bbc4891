import numpy as np
import pytest
from encoder import Result, report

VECTORS = np.eye(3)


def test_times_stand_side_by_side(capsys):
    ours = Result(VECTORS + 1e-6, 0.5, np.array([1.0, 2.0, 9.0]), compilations=1)
    figures = report(ours, Result(VECTORS, 0.1, np.array([5.0, 6.0, 7.0])))
    assert figures["ferrule"] == {"first call": 0.5, "median": 2.0, "total": 12.0}
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[-2:]] == ["3.00x", "1.50x"]


@pytest.mark.parametrize("error", [2e-4, np.nan])
def test_wrong_embeddings_get_no_time(capsys, error):
    with pytest.raises(SystemExit, match="WRONG"):
        report(Result(VECTORS + error, 0.5, np.ones(3), 1), Result(VECTORS, 0.1, np.ones(3)))
    assert "median" not in capsys.readouterr().out
