"""`explain` as a picture."""

import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import ferrule as fr
from ferrule.transforms import drawing

X = np.ones((4, 3))


def parts(explanation, tag):
    return list(ElementTree.fromstring(explanation.svg()).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def lines(explanation):
    return [text.text for text in parts(explanation, "text")]


def softmax(x):
    e = fr.exp(x - fr.max(x, axis=1, keepdims=True))
    return e / fr.sum(e, axis=1, keepdims=True)


def test_a_fused_kernel_is_one_box_with_its_operations():
    told = fr.jit(softmax, shapes={"x": "n k"}).explain(X)
    kernel, operations, site, *rest = lines(told)
    assert f"run {kernel}(" in told
    assert operations == "max, subtract, exp, sum, divide"
    first = softmax.__code__.co_firstlineno
    assert site == f"at test_drawing.py:{first + 1}, test_drawing.py:{first + 2}"
    assert rest == ["\N{RIGHTWARDS ARROW} $1: f64[n, k]", "x: f64[n, k]", "results", "$1: f64[n, k]"]


def test_arrows_join_each_stage_to_those_that_read_it():
    def chain(x):
        first = fr.sort(x)
        return first, fr.cumsum(fr.argsort(first), axis=1)

    told = fr.jit(chain).explain(X)
    boxes = [(int(r.get("y")), int(r.get("y")) + int(r.get("height"))) for r in parts(told, "rect")[1:]]

    def box_at(point):
        return next(i for i, (top, bottom) in enumerate(boxes) if top <= int(point.split(",")[1]) <= bottom)

    ends = (arrow.get("points").split() for arrow in parts(told, "polyline"))
    joined = sorted((box_at(points[0]), box_at(points[-1])) for points in ends)
    assert joined == [(0, 0), (0, 1), (0, 3), (1, 2), (2, 3)]  # the first is the input's


def test_bodies_and_library_calls_are_drawn():
    def f(x):
        x = fr.cond(x[0, 0] > 0, fr.sin, lambda x: fr.fori_loop(0, 9, lambda i, x: fr.tanh(x), x), x)
        return fr.linalg.cholesky(x.T @ x)

    assert {"cond", "sin", "scan", "tanh", "cholesky"} <= set(lines(fr.jit(f).explain(X)))


@pytest.mark.parametrize("name", ["</text><script>a&b</script>", "\N{SNOWMAN}\0\n\ud800"])
def test_names_stay_text(name):
    x = fr.placeholder(name, "n", fr.float64)
    told = fr.compile([x + 1], inputs=[x]).explain()
    shown = name.replace("\0\n\ud800", r"\x00\n\ud800")
    assert f"{shown}: f64[n]" in lines(told)
    assert not re.search(r"<script|href|url\(| id=", told.svg())


def test_a_long_program_is_cut_short(monkeypatch):
    monkeypatch.setattr(drawing, "_MAX_STAGES", 1)
    told = fr.jit(lambda x: fr.sort(fr.sort(fr.sort(x) * 2) * 2)).explain(X)
    assert "4 more stages" in lines(told)


def test_it_is_still_text():
    told = fr.jit(softmax).explain(X)
    assert isinstance(told, str)
    assert pickle.loads(pickle.dumps(told)) == told


def test_a_notebook_shows_the_picture():
    formatters = pytest.importorskip("IPython.core.formatters")
    told = fr.jit(softmax).explain(X)
    shown, _ = formatters.DisplayFormatter().format(told)
    assert shown == {"image/svg+xml": told.svg(), "text/plain": told}
