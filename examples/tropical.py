"""Add the max-plus matrix product to Ferrule, and find the best path through a graph as a gradient."""

from typing import Any

import numpy as np

import ferrule as fr
from ferrule import extend

tropical = extend.Family("example.tropical", version=1)


@tropical.operation
def maxplus(require: Any, a: extend.ArrayType, b: extend.ArrayType) -> extend.ArrayType:
    """`c[i, j] = max(a[i, k] + b[k, j] for k in ...)`."""
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise fr.errors.RankError("both operands must be matrices", fix="map over a stack with fr.vmap")
    require(a.shape[1], "==", b.shape[0], "the inner sizes must match")
    require(1, "<=", a.shape[1], "a maximum needs at least one term")
    return extend.ArrayType((a.shape[0], b.shape[1]), fr.result_type(a.dtype, b.dtype))


@maxplus.decomposition
def _(a: fr.Array, b: fr.Array) -> fr.Array:
    return fr.max(a[:, :, None] + b, axis=1)  # compiled, the sums are never stored


@maxplus.jvp
def _(operands: tuple[fr.Array, ...], result: fr.Array, tangents: tuple[fr.Array, ...]) -> fr.Array:
    """Only the first of the best terms moves the result, so a gradient marks one path even among ties."""
    (a, b), (da, db) = operands, tangents
    best = fr.argmax(a[:, :, None] + b, axis=1)
    return fr.take_along_axis(da, best, axis=1) + fr.take_along_axis(db, best, axis=0)


def best_score(scores: fr.Array, steps: int) -> fr.Array:
    """The greatest total score of a walk of `steps` edges from the first vertex to the last."""
    return fr.fori_loop(1, steps, lambda _, reach: maxplus(reach, scores), scores[:1])[0, -1]


def main() -> None:
    score_and_edges = fr.jit(fr.value_and_grad(best_score), shapes={"scores": "n n"})
    for vertices, steps in [(4, 2), (30, 3), (200, 5)]:
        scores = np.random.default_rng(vertices).normal(size=(vertices, vertices))
        score, uses = score_and_edges(scores, steps)
        edges = ", ".join(f"{i}->{j}" for i, j in np.argwhere(np.asarray(uses)))
        print(f"{vertices} vertices, {steps} steps: the best score is {score:.3f}, by the edges {edges}")
    print(f"compilations: {score_and_edges.stats.compilations}")


if __name__ == "__main__":
    main()
