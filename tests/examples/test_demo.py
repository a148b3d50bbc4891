import demo
import numpy as np
import pytest
import scipy.stats

import ferrule as fr


def test_the_demo_compiles_once_and_then_not_at_all(capsys, monkeypatch):
    monkeypatch.setattr(demo, "best_time", lambda call: 1.0)
    demo.main()
    first = capsys.readouterr().out
    assert "All 10 sizes agree" in first
    assert "Compilations: 1." in first
    demo.main()
    assert "Compilations: 0." in capsys.readouterr().out


def test_it_is_a_kernel_density_estimate():
    samples, points = np.random.default_rng(0).standard_normal(50), np.linspace(-2, 2, 9)
    estimate = scipy.stats.gaussian_kde(samples, demo.BANDWIDTH / samples.std(ddof=1))
    np.testing.assert_allclose(demo.density(fr, samples, points), 50 * estimate(points), rtol=1e-12)


def test_the_demo_fails_on_a_wrong_answer(monkeypatch):
    monkeypatch.setattr(fr, "exp", lambda x, exp=fr.exp: exp(x) * (1 + 1e-9))
    with pytest.raises(SystemExit, match="disagree on 1 samples"):
        demo.main()
