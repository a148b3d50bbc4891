"""Array programs written once against an Array API namespace `xp`.

`make(draw, k)` returns the argument tuples of one pass. `k` is 1 on a CPU and 8 on a GPU.
`native` is the same job through PyTorch's own fused functions, which its users would call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

#: Each peer brings its own namespace and its own arrays, and they share no static type.
Namespace: TypeAlias = Any
Array: TypeAlias = Any
#: `draw(dtype, *shape)` gives normally distributed numbers.
Draw: TypeAlias = Callable[..., Array]
Calls: TypeAlias = list[tuple[Array, ...]]


@dataclass(frozen=True)
class Workload:
    group: str
    fn: Callable[..., Any]
    make: Callable[[Draw, int], Calls]
    #: The arguments to differentiate by, if the gradient is what is timed.
    grad: tuple[int, ...] = ()
    native: Callable[..., Any] | None = None


def softmax(xp: Namespace, x: Array) -> Array:
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def layer_norm(xp: Namespace, x: Array, skip: Array, gain: Array, bias: Array) -> Array:
    h = x + skip
    h = h - xp.mean(h, axis=-1, keepdims=True)
    return h / xp.sqrt(xp.mean(h * h, axis=-1, keepdims=True) + 1e-5) * gain + bias


def gelu(xp: Namespace, x: Array, bias: Array) -> Array:
    h = x + bias
    return 0.5 * h * (1 + xp.tanh(0.7978845608028654 * (h + 0.044715 * h * h * h)))


def adam(xp: Namespace, p: Array, g: Array, m: Array, v: Array) -> tuple[Array, Array, Array]:
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v * v + 0.001 * g * g
    return p - 1e-3 * m / (xp.sqrt(v) + 1e-8), m, v


def heat(xp: Namespace, u: Array) -> Array:
    for _ in range(2):
        mid = u[1:-1, 1:-1]
        u = mid + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * mid)
    return u


def standardize(xp: Namespace, x: Array) -> Array:
    h = x - xp.mean(x, axis=0)
    return h / xp.sqrt(xp.mean(h * h, axis=0))


def symmetrize(xp: Namespace, x: Array) -> Array:
    return 0.5 * (x + x.T)


def potential(xp: Namespace, r: Array) -> Array:
    d = r[:, None, :] - r[None, :, :]
    return xp.sum(1 / xp.sqrt(xp.sum(d * d, axis=-1) + 0.01))


def mixture(xp: Namespace, x: Array, mean: Array, log_scale: Array) -> Array:
    z = (x[:, None, :] - mean) * xp.exp(-log_scale)
    score = -xp.sum(0.5 * z * z + log_scale, axis=-1)
    top = xp.max(score, axis=1, keepdims=True)
    return xp.mean(xp.log(xp.sum(xp.exp(score - top), axis=1)) + top[:, 0])


def mlp_loss(xp: Namespace, w1: Array, w2: Array, x: Array, target: Array) -> Array:
    error = xp.tanh(x @ w1 * 0.05) @ w2 * 0.05 - target
    return xp.mean(error * error)


def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    return a @ b


def attention(xp: Namespace, q: Array, k: Array, v: Array) -> Array:
    return softmax(xp, q @ xp.permute_dims(k, (0, 1, 3, 2)) * 0.125) @ v


def two_site(xp: Namespace, left: Array, psi: Array, w: Array, right: Array) -> Array:
    return xp.einsum("awb,bstc,wuis,uvjt,dvc->aijd", left, psi, w, w, right)


def interleaved(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.einsum("aibjck,kdjeif->fadbec", a, b)


def axpy(xp: Namespace, x: Array, y: Array) -> Array:
    return 2.0 * x + y


def runge_kutta(xp: Namespace, y: Array, a: Array) -> Array:
    def slope(u: Array) -> Array:
        return a @ xp.sin(u) - 0.1 * u

    k1 = slope(y)
    k2 = slope(y + 0.005 * k1)
    k3 = slope(y + 0.005 * k2)
    return y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + 0.01 * k3))


def block(
    xp: Namespace, x: Array, wq: Array, wk: Array, wv: Array, up: Array, down: Array, gain: Array, bias: Array
) -> Array:
    def heads(w: Array) -> Array:
        return xp.permute_dims(xp.reshape(x @ w * 0.05, (1, x.shape[0], 6, 64)), (0, 2, 1, 3))

    mixed = xp.permute_dims(attention(xp, heads(wq), heads(wk), heads(wv)), (0, 2, 1, 3))
    h = layer_norm(xp, xp.reshape(mixed, x.shape), x, gain, bias)
    return layer_norm(xp, gelu(xp, h @ up * 0.05, 0.0) @ down * 0.025, h, gain, bias)


def once(dtype: str, shapes: Callable[[int], list[tuple[int, ...]]]) -> Callable[[Draw, int], Calls]:
    return lambda draw, k: [tuple(draw(dtype, *shape) for shape in shapes(k))]


def lengths(draw: Draw, k: int) -> Calls:
    weights = [draw("f4", *s) for s in [(384, 384)] * 3 + [(384, 1536), (1536, 384), (384,), (384,)]]
    return [(draw("f4", (7 + 37 * i % 120) * k, 384), *weights) for i in range(40)] * 25


def bonds(draw: Draw, k: int) -> Calls:
    w = draw("f8", 5, 5, 2, 2)
    sizes = [((8 + 7 * i % 53) * k, (8 + 11 * i % 47) * k) for i in range(40)]
    return [(draw("f8", a, 5, a), draw("f8", a, 2, 2, b), w, draw("f8", b, 5, b)) for a, b in sizes] * 100


def batches(draw: Draw, k: int) -> Calls:
    mean, log_scale = draw("f8", 16, 8), 0.1 * draw("f8", 16, 8)
    return [(draw("f8", (500 + 97 * i) * k, 8), mean, log_scale) for i in range(40)] * 25


def torch_layer_norm(torch: Namespace, x: Array, skip: Array, gain: Array, bias: Array) -> Array:
    return torch.nn.functional.layer_norm(x + skip, gain.shape, gain, bias)


def torch_gelu(torch: Namespace, x: Array, bias: Array) -> Array:
    return torch.nn.functional.gelu(x + bias, approximate="tanh")


def torch_attention(torch: Namespace, q: Array, k: Array, v: Array) -> Array:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def torch_block(
    torch: Namespace,
    x: Array,
    wq: Array,
    wk: Array,
    wv: Array,
    up: Array,
    down: Array,
    gain: Array,
    bias: Array,
) -> Array:
    q, k, v = ((x @ w * 0.05).reshape(1, -1, 6, 64).transpose(1, 2) for w in (wq, wk, wv))
    mixed = torch_attention(torch, q, k, v).transpose(1, 2).reshape(x.shape)
    h = torch_layer_norm(torch, mixed, x, gain, bias)
    wide = torch.nn.functional.gelu(h @ up * 0.05, approximate="tanh")
    return torch_layer_norm(torch, wide @ down * 0.025, h, gain, bias)


WORKLOADS = {
    "softmax": Workload(
        "fused",
        softmax,
        once("f4", lambda k: [(2048 * k * k, 1000)]),
        native=lambda torch, x: torch.softmax(x, -1),
    ),
    "layer_norm": Workload(
        "fused",
        layer_norm,
        once("f4", lambda k: [(2048 * k * k, 768)] * 2 + [(768,)] * 2),
        native=torch_layer_norm,
    ),
    "gelu": Workload("fused", gelu, once("f4", lambda k: [(1024 * k * k, 3072), (3072,)]), native=torch_gelu),
    "adam": Workload("fused", adam, once("f4", lambda k: [(1_000_003 * k * k,)] * 4)),
    "heat": Workload("fused", heat, once("f8", lambda k: [(1200 * k, 1200 * k)])),
    "standardize": Workload("fused", standardize, once("f8", lambda k: [(50_000 * k * k, 37)])),
    "symmetrize": Workload("fused", symmetrize, once("f4", lambda k: [(2048 * k, 2048 * k)])),
    "forces": Workload("gradient", potential, once("f8", lambda k: [(1000 * k, 3)]), grad=(0,)),
    "mixture": Workload(
        "gradient", mixture, once("f8", lambda k: [(10_000 * k * k, 8), (16, 8), (16, 8)]), grad=(1, 2)
    ),
    "mlp": Workload(
        "gradient",
        mlp_loss,
        once("f4", lambda k: [(256 * k, 512 * k), (512 * k, 10), (256 * k, 256 * k), (256 * k, 10)]),
        grad=(0, 1),
    ),
    "matmul": Workload("contraction", matmul, once("f4", lambda k: [(1024 * k, 1024 * k)] * 2)),
    "batched_matmul": Workload("contraction", matmul, once("f8", lambda k: [(20_000 * k * k, 4, 4)] * 2)),
    "attention": Workload(
        "contraction", attention, once("f4", lambda k: [(2 * k * k, 8, 512, 64)] * 3), native=torch_attention
    ),
    "two_site": Workload(
        "contraction",
        two_site,
        once(
            "c16", lambda k: [(96 * k, 5, 96 * k), (96 * k, 2, 2, 96 * k), (5, 5, 2, 2), (96 * k, 5, 96 * k)]
        ),
    ),
    "interleaved": Workload(
        "contraction",
        interleaved,
        once("f8", lambda k: [(12 * k, 2, 12, 3, 12, 2), (2, 10 * k, 3, 10, 2, 10)]),
    ),
    "axpy": Workload("small", axpy, once("f8", lambda k: [(16,)] * 2)),
    "runge_kutta": Workload("small", runge_kutta, once("f8", lambda k: [(12,), (12, 12)])),
    "lengths": Workload("changing", block, lengths, native=torch_block),
    "bonds": Workload("changing", two_site, bonds),
    "batches": Workload("changing", mixture, batches, grad=(1, 2)),
}
