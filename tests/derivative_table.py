"""Every differentiable operation, as a row that `transforms/test_derivative_table.py` checks in every mode.

To add an operation, add a `Row`. Its function must be smooth around the arguments that it gets: one that
needs a symmetric matrix should make one, and one with a free sign or phase should cancel it.
"""

import numpy as np
from derivative_row import Row, each
from science_rows import EINSUM, FFT, LINALG

import ferrule as fr
from ferrule import extend, nn
from ferrule.array.dispatch import apply
from ferrule.graph import elementwise, scans


def unary(names, **options):
    return [Row(name, getattr(fr, name), **options) for name in names.split()]


def binary(names, **options):
    return unary(names, shapes="n, n", **options)


ELEMENTWISE = [
    *unary("negative positive abs square reciprocal sign real imag conj"),
    *unary("exp expm1 sin cos sinh cosh tanh atan asinh"),
    *unary("sqrt log log1p log2 log10", within=(0.3, 2)),
    *unary("tan asin acos atanh", within=(-0.8, 0.8)),
    *unary("acosh", within=(1.2, 3)),
    *unary("erf floor ceil trunc round nan_to_num", kinds="f"),
    *binary("add subtract multiply"),
    *binary("divide pow", within=(0.5, 2)),
    *binary("maximum minimum floor_divide remainder copysign nextafter hypot atan2 logaddexp", kinds="f"),
    Row("whole powers", lambda x: (x**2, x**3, x**-1, x**0, 2**x)),
    Row("clip", lambda x, a, b: fr.clip(x, a - 1, b + 1), "m, m, m", "f"),
    Row("where", lambda x, y: fr.where(fr.real(x) > 0, x, y), "n k, k"),
    Row("astype", lambda x: fr.astype(x, fr.complex128) * (2 + 1j)),
    Row("copy", lambda x: fr.asarray(x, copy=True)),
    Row("scale", lambda a, b: apply(elementwise.scale, a, b), "n, n"),
    Row("cross_term", lambda a, b: apply(elementwise.cross_term, a, b), "n, n"),
]

REDUCTIONS = [
    *(
        Row(fn.__name__, lambda x, fn=fn: (fn(x), fn(x, axis=0, keepdims=True)), "n k", kinds)
        for kinds, fns in [("fc", (fr.sum, fr.prod, fr.mean, fr.var, fr.std)), ("f", (fr.max, fr.min))]
        for fn in fns
    ),
    Row("matmul", fr.matmul, "n k, k m"),
    Row("matmul, broadcast", fr.matmul, "k, 2 k n"),
    Row("vecdot", fr.vecdot, "n k, k"),
    Row("tensordot", lambda a, b: fr.tensordot(a, b, ([0], [1])), "n k, 2 n"),
    Row("dot and outer", lambda a, b: (fr.dot(a, b), fr.outer(a, b)), "n, n"),
    Row("cumulative_sum", lambda x: (fr.cumulative_sum(x, 0, include_initial=True), fr.cumsum(x)), "n k"),
    Row("cumulative_prod", lambda x: (fr.cumulative_prod(x, 0), fr.cumprod(x, 1)), "n k"),
    Row("recurrence", lambda a, b: apply(scans.recurrence, a, b, axis=0, reverse=True), "m, m"),
]

MOVES = [
    Row("reshape", lambda x: (fr.reshape(x, (-1, x.shape[0])), fr.squeeze(fr.expand_dims(x, 1), 1)), "n k"),
    Row("permute_dims", lambda x: (fr.permute_dims(x, (2, 0, 1)), x.mT), "n k 2"),
    Row("broadcast_to", lambda x: fr.broadcast_to(x, (2, x.shape[0], 3)), "n 1"),
    Row("flip", lambda x: fr.flip(x, 0), "n k"),
    Row("roll", lambda x: fr.roll(x, 1, 0), "n k"),
    Row("tile", lambda x: fr.tile(x, (2, 2))),
    Row("concat and stack", lambda x, y: (fr.concat([x, y, x]), fr.stack([x, x * x], 1)), "n, k"),
    Row("unstack and split", lambda x: (*fr.unstack(x), *fr.split(x, [1], 1)), "2 n"),
    Row("pad", lambda x: (fr.pad(x, (1, 2)), fr.pad(x, 2, "reflect"))),
    Row("diff", lambda x: fr.diff(x, 2), "m"),
    Row("triangles", lambda x: (fr.tril(x), fr.triu(x, 1), fr.diag(x)), "n k"),
    Row("meshgrid", lambda x, y: tuple(fr.meshgrid(x, y)), "n, k"),
    Row("repeat", lambda x: fr.repeat(x, 2, 0), "n k"),
    Row("repeat by counts", lambda x: fr.repeat(x, fr.arange(x.size))),
    Row("sort", lambda x: (fr.sort(x, 0), fr.sort(x, descending=True)), "n k"),
    Row("unique_values", lambda x: fr.unique_values(fr.concat([x, x])), batches=False),
    Row("unique_all", lambda x: fr.unique_all(x).values, kinds="f", batches=False),
]


def assigned(key):
    def assign(x, values):
        x = x * x
        x[key(x) if callable(key) else key] = values
        return x

    return assign


INDEXING = [
    Row("slices", lambda x: (x[1:, ::-1], x[::2], x[-1], x[0, 1]), "n k"),
    Row("repeated indices", lambda x: (x[[2, 0, 2]], x[[0, 0], [1, 1]], fr.take(x, [1, 1], 1)), "n k"),
    Row("take_along_axis", lambda x: fr.take_along_axis(x, fr.argsort(fr.real(x))), "n k"),
    Row("mask", lambda x: x[fr.real(x) > 0], "n k", batches=False),
    Row("computed slice", lambda x: x[: fr.argmax(fr.real(x)) + 1], "m", batches=False),
    Row("assign to a slice", assigned(np.s_[::-2, 1:]), "n k, 1"),
    Row("assign to a row", assigned(-1), "n k, k"),
    Row("assign to repeated indices", assigned([2, 0, 2]), "n k, 3 k"),
    Row("assign to columns", assigned(np.s_[1:, [1, 1]]), "n k, 2"),
    Row("assign a scalar to a mask", assigned(lambda x: fr.real(x) > 1), "n k, "),
    Row("assign rows to a mask", assigned(lambda x: fr.real(x[:, 0]) > 1), "m k, k", batches=False),
    Row("scatter_add", lambda x, v: fr.scatter_add(x, [2, 0, 2], v), "n k, 3 k"),
]


@fr.custom_jvp
def cube(x):
    return x * x * x


@cube.defjvp
def _(primals, tangents):
    return cube(*primals), 3 * primals[0] * primals[0] * tangents[0]


product = fr.custom_vjp(lambda a, b: a * b)
product.defvjp(lambda a, b: (a * b, (a, b)), lambda saved, g: (g * fr.conj(saved[1]), g * fr.conj(saved[0])))

triple = extend.Family("tests.table", version=1).operation(lambda require, x: x, "triple")
triple.callback(lambda x: 3 * x)
triple.jvp(lambda operands, result, tangents: triple(*tangents))
triple.transpose(lambda cotangent, x: (triple(cotangent),))

CONTROL = [
    Row("cond", lambda x, y: fr.cond(fr.real(x[0]) > 0, lambda v: v * y, lambda v: v * v, x), "n, n"),
    Row("scan", lambda xs, s: fr.scan(lambda s, x: (s * x, s + x), s, xs), "n, "),
    Row("fori_loop", lambda x: fr.fori_loop(0, x.size, lambda i, s: s * x[i], x[0])),
    Row(
        "while_loop",
        lambda x: fr.while_loop(lambda s: fr.abs(s) < 5, lambda s: s * x, x),
        "",
        "f",
        within=(1.3, 2),
    ),
    Row("checkpoint", fr.checkpoint(lambda x, y: x * y * x), "n, n"),
    Row("extension", triple),
    Row("custom_jvp", cube),
    Row("custom_vjp", product, "n, n"),
]

NN = [
    Row("softmax", nn.softmax, "n k", "f"),
    Row("rectifiers", each(nn, "relu relu6 leaky_relu elu"), "m", "f"),
    Row("smooth activations", each(nn, "gelu silu mish softplus"), "n", "f"),
    Row("norms", lambda x: (nn.layer_norm(x), nn.rms_norm(x), nn.group_norm(x, 1)), "k m", "f"),
    Row("attention", lambda x: nn.scaled_dot_product_attention(x, x, x, is_causal=True), "n k", "f"),
    Row("convolution", lambda x, w: nn.conv1d(x, w, stride=2, padding=1), "k 1 m, 2 1 2", "f"),
    Row("pooling", lambda x: (nn.max_pool1d(x, 2), nn.avg_pool1d(x, 2, 1)), "m", "f"),
    Row("cross_entropy", lambda x: nn.cross_entropy(x, np.array([2, 0])), "2 n", "f"),
    Row("losses", each(nn, "binary_cross_entropy_with_logits huber_loss"), "n, n", "f"),
]

SPECIAL = [
    Row("error functions", each(fr.special, "erfc erfinv ndtr"), "n", "f", (-0.8, 0.8)),
    Row("gammaln", fr.special.gammaln, "n", "f", (0.5, 3)),
    Row("logistic functions", each(fr.special, "expit logit logsumexp"), "n", "f", (0.1, 0.9)),
]

ROWS = [*ELEMENTWISE, *REDUCTIONS, *MOVES, *INDEXING, *CONTROL, *EINSUM, *FFT, *NN, *SPECIAL, *LINALG]

#: The primitives that no derivative passes through, by the reason.
NOT_DIFFERENTIABLE = {
    "it has no operands": "input constant iota size_value",
    "it gives bools": "equal not_equal less less_equal any all",
    "it gives integers": "and or xor invert shift_left shift_right argsort search true_positions",
    "it checks integers or sizes": (
        "check_index check_exponent check_count check_label check_fits define_size require"
    ),
    "it takes two devices, so tests/devices has its derivatives": "transfer",
    "float32 is too coarse for differences; tests/quantization has its derivative": "block_product",
    "it reads bits, which have no slope": "bitcast xor_popcount",
    "it stops derivatives on purpose": "detach",
    "a hand-written kernel gets its rule from custom_jvp or custom_vjp": "kernel",
    "it is gone before a graph can be differentiated again": "adjoint_of",
    "it only stands in graphs that are past all transforms": "call",
    "only the scheduler and kernels use it": (
        "attention fence partial fma popcount leading_zeros rotate_left rotate_right multiply_high"
    ),
}
