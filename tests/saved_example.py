"""The function that saved/version1.program holds. That file is never written again: it shows that old files open."""

import numpy as np

import ferrule as fr
from ferrule import kernels as k


@k.kernel(workgroup=8)
def double(x: k.In[fr.float64], out: k.Out[fr.float64]):
    i = k.global_id(0)
    if i < len(x) and i < len(out):
        out[i] = 2 * x[i]


WEIGHTS = np.arange(6.0).reshape(3, 2) - 2
weights = fr.asarray(WEIGHTS)


def example(x, options, *, mode):
    y = x @ weights + options["shift"]
    total, running = fr.scan(lambda total, row: (total + row, fr.sum(total)), fr.zeros(2), y)
    halved = fr.while_loop(lambda v: fr.abs(v) > 1, lambda v: v / 2, total[0])
    signed = fr.cond(total[1] > 0, lambda v: v, lambda v: -v, running)
    doubled = fr.zeros(x.shape[0])
    double.launch(y[:, 0], doubled, groups=(x.shape[0] + 7) // 8)
    rest = [halved, signed, doubled, fr.linalg.svdvals(y), fr.fft.rfft(x)[:, 0], y[options["rows"], 1:]]
    return {"positive": y[y > 0], "rest": rest, "mode": mode, "count": x.shape[0]}


def compiled(x):
    f = fr.jit(example, shapes={"x": "n 3"}, bounds={"n": 50}, static="mode")
    return f.compile(x, {"shift": 0.5, "rows": np.array([0, -1])}, mode="exact")


def expected(x, shift, rows):
    y = x @ WEIGHTS + shift
    halved, running = y[:, 0].sum(), np.cumsum(y.sum(1)) - y.sum(1)
    while abs(halved) > 1:
        halved /= 2
    signed = running if y[:, 1].sum() > 0 else -running
    return y[y > 0], halved, signed, 2 * y[:, 0], np.linalg.svdvals(y), x.sum(1) + 0j, y[rows, 1:]
