"""A program for each form that a GPU schedule takes, with the shapes of its arguments."""


def softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def stencil(xp, u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def pulls(xp, r):
    d = r[:, None, :] - r[None, :, :]
    return xp.sum(d / xp.sqrt(xp.sum(d * d, axis=-1, keepdims=True) + 1), axis=1)


CASES = {
    "flat": (lambda xp, x, y: 2 * x + y, [(1031,), (1031,)]),
    "bias": (lambda xp, x, b: x * b, [(19, 256), (256,)]),
    "odd rows": (lambda xp, x, b: x * b, [(35, 37), (37,)]),
    "stencil": (stencil, [(23, 40)]),
    "transpose": (lambda xp, x: x + x.T, [(36, 36)]),
    "ragged transpose": (lambda xp, x: xp.permute_dims(x, (0, 2, 1)) * 2, [(2, 67, 21)]),
    "softmax": (softmax, [(5, 300)]),
    "long rows": (softmax, [(2, 2501)]),
    "short rows": (softmax, [(130, 12)]),
    "total": (lambda xp, x: xp.sum(x * x), [(9001,)]),
    "columns": (lambda xp, x: x - xp.mean(x, axis=0), [(700, 13)]),
    "extremes": (lambda xp, x: xp.max(x, axis=(0, 2)) - xp.min(x), [(9, 3, 50)]),
    "pairs": (pulls, [(45, 3)]),
    "product": (lambda xp, a, b: xp.tanh(a @ b), [(37, 19), (19, 36)]),
    "skinny product": (lambda xp, a, b: a.T @ b, [(150, 21), (150, 10)]),
    "batched product": (lambda xp, a, b: a @ xp.permute_dims(b, (0, 2, 1)), [(3, 33, 12), (3, 34, 12)]),
}
