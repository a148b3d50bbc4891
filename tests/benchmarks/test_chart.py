import json
import sys
from xml.etree import ElementTree

import run


def test_the_chart_shows_the_median_of_saved_runs(tmp_path, monkeypatch):
    def row(group, speedup):
        return {"group": group, "runners": {"ferrule": {}, "jax": {}}, "speedup": speedup}

    files = [tmp_path / f"{number}.json" for number in range(3)]
    for file, (a, c) in zip(files, [(1.0, 3.0), (30.0, None), (8.0, 3.0)], strict=True):
        file.write_text(json.dumps({"a<": row("fused", a), "c": row("small", c), "b": row("fused", 0.5)}))
    chart = tmp_path / "chart.svg"
    monkeypatch.setattr(sys, "argv", ["run.py", "--chart", str(chart), "--results", *map(str, files)])
    run.main()
    texts = {text.text for text in ElementTree.parse(chart).iter("{http://www.w3.org/2000/svg}text")}
    assert {"a<", "8.00", "0.50", "fused: 2.00x", "none", "small"} <= texts
    assert "3.00" not in texts  # one of its runs gave a wrong answer
