"""More programs of the kinds in `workloads.py`, to show whether its gains are general.

python benchmarks/run.py --workloads benchmarks/other_workloads.py
"""

from workloads import Array, Calls, Draw, Namespace, Workload, once, softmax


def rms_gate(xp: Namespace, x: Array, gate: Array, gain: Array) -> Array:
    h = x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain
    return h * gate / (1 + xp.exp(-gate))


def wave(xp: Namespace, u: Array, before: Array) -> Array:
    mid = u[1:-1, 1:-1, 1:-1]
    around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return 2 * mid - before + 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * mid)


def channel_norm(xp: Namespace, x: Array) -> Array:
    h = x - xp.mean(x, axis=(0, 2, 3), keepdims=True)
    return h / xp.sqrt(xp.mean(h * h, axis=(0, 2, 3), keepdims=True) + 1e-5)


def unit_vectors(xp: Namespace, r: Array) -> Array:
    return r / xp.sqrt(xp.sum(r * r, axis=-1, keepdims=True))


def channels_last(xp: Namespace, x: Array, scale: Array) -> Array:
    return xp.reshape(
        xp.permute_dims(x, (0, 2, 3, 1)) * scale, (-1,)
    )  # flat, or PyTorch would only relabel it


def nearest(xp: Namespace, points: Array, centres: Array) -> Array:
    d = points[:, None, :] - centres
    return xp.min(xp.sum(d * d, axis=-1), axis=1)


def logistic_loss(xp: Namespace, w: Array, x: Array, y: Array) -> Array:
    return xp.mean(xp.log(1 + xp.exp(-y * (x @ w) * 0.05)))


def attention_loss(xp: Namespace, q: Array, k: Array, v: Array) -> Array:
    out = softmax(xp, q @ xp.permute_dims(k, (0, 2, 1)) * 0.2) @ v
    return xp.sum(out * out)


def gram(xp: Namespace, x: Array) -> Array:
    return x.T @ x


def rotate_indices(xp: Namespace, t: Array, c: Array) -> Array:
    return xp.einsum("pqrs,pi,qj,rk,sl->ijkl", t, c, c, c, c)


def apply_frames(xp: Namespace, frames: Array, vectors: Array) -> Array:
    return xp.einsum("nij,nj->ni", frames, vectors)


def filter_step(xp: Namespace, x: Array, p: Array, f: Array) -> tuple[Array, Array]:
    return f @ x, f @ p @ f.T + 0.01 * p


def rows(draw: Draw, k: int) -> Calls:
    gain = draw("f4", 256)
    return [(*(draw("f4", (100 + 53 * i) * k, 256) for _ in range(2)), gain) for i in range(40)] * 50


WORKLOADS = {
    "rms_gate": Workload("fused", rms_gate, once("f4", lambda k: [(1500 * k * k, 1024)] * 2 + [(1024,)])),
    "wave": Workload("fused", wave, once("f4", lambda k: [(130 * k, 130, 130), (130 * k - 2, 128, 128)])),
    "channel_norm": Workload("fused", channel_norm, once("f4", lambda k: [(32 * k * k, 64, 28, 28)])),
    "unit_vectors": Workload("fused", unit_vectors, once("f4", lambda k: [(700_000 * k * k, 3)])),
    "channels_last": Workload(
        "fused", channels_last, once("f4", lambda k: [(16 * k * k, 48, 56, 56), (48,)])
    ),
    "nearest": Workload("fused", nearest, once("f4", lambda k: [(20_000 * k * k, 16), (50, 16)])),
    "logistic": Workload(
        "gradient",
        logistic_loss,
        once("f4", lambda k: [(300,), (10_000 * k * k, 300), (10_000 * k * k,)]),
        grad=(0,),
    ),
    "attention_back": Workload(
        "gradient", attention_loss, once("f4", lambda k: [(8 * k * k, 256, 32)] * 3), grad=(0, 1, 2)
    ),
    "gram": Workload("contraction", gram, once("f8", lambda k: [(20_000 * k * k, 60)])),
    "rotate_indices": Workload(
        "contraction", rotate_indices, once("f8", lambda k: [(24 + k,) * 4, (24 + k,) * 2])
    ),
    "apply_frames": Workload(
        "contraction", apply_frames, once("f4", lambda k: [(200_000 * k * k, 3, 3), (200_000 * k * k, 3)])
    ),
    "filter_step": Workload("small", filter_step, once("f8", lambda k: [(6,), (6, 6), (6, 6)])),
    "rows": Workload("changing", rms_gate, rows),
}
