"""Steps that reach parts of the compiler which short programs on common dtypes seldom do."""

from random_recipes import RECIPES, gather, slicing, view

NARROW_FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
#: These have no NaN, so they get moderate values only.
PACKED = ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4", "uint4"]


def narrowed(name, dtype):
    """Through float32, since ml_dtypes rounds a float64 twice."""
    value = f"xp.where(abs({name}) < 7, abs({name}), 1)" if dtype in PACKED else name
    return f"xp.astype(xp.astype({value}, xp.float32), xp.{dtype})"


def narrow_arithmetic(program, rng):
    x, y, dtype = program.pick("f", exact=True), program.pick("f", exact=True), rng.choice(NARROW_FLOATS)
    source = rng.choice(["x + y", "x * y", "x * y - x", "x / y", "xp.where(x < y, -x, y)", "abs(x - y)"])
    applied = f"(lambda x, y: {source})({narrowed('x', dtype)}, {narrowed('y', dtype)})"
    return f"xp.astype({applied}, xp.float32)", (x, y), True


def narrow_movement(program, rng):
    source, operands, _ = rng.choice([view, slicing, gather])(program, rng)
    if operands[0].kind != "f" or not operands[0].exact:
        raise LookupError
    applied = f"(lambda x: xp.asarray({source}))({narrowed('x', rng.choice(NARROW_FLOATS + PACKED))})"
    return f"xp.astype({applied}, xp.float32)", operands, True


def attention(program, rng):
    x = program.pick("f", exact=True, rank=2)
    y = rng.choice([x, program.pick("f", exact=True, rank=2)])

    def columns(name, count):
        """Blocks need a depth and a width that are numbers."""
        picked = [rng.randrange(-2, 2) for _ in range(count)]
        return f"({name} / (abs({name}) + 1))[..., xp.asarray({picked})]"

    depth = rng.choice([2, 5, 8, 16])
    dots = f"{columns('x', depth)} @ {columns('y', depth)}.mT"
    rows, keys = "xp.arange(x.shape[-2])[:, None]", "xp.arange(y.shape[-2])"
    scores = rng.choice(
        [
            dots,
            f"{dots} * 3",
            f"xp.tanh({dots}) + y[..., None, :, 0]",
            f"xp.where({keys} <= {rows}, {dots}, -xp.inf)",
            f"xp.where({keys} > 2 * {rows}, {dots} / 2, -xp.inf)",
        ]
    )
    along = "axis=-1, keepdims=True"
    weights = f"(e := xp.exp((s := {scores}) - xp.max(s, {along}))) / xp.sum(e, {along})"
    return f"({weights}) @ {columns('y', rng.choice([2, 7, 8, 19]))}", (x, y), False


def many_sizes(program, rng):
    """So many nests which differ only in their sizes that they share kernels."""
    x = program.pick("iufc", exact=True, rank=1)
    part = rng.choice(
        ["x[..., i:]", "x[..., :i]", "x[i // 2 :][::-1]", "x[..., :: i % 3 + 1][..., i // 3 :]"]
    )
    use = rng.choice(["xp.sum(v)", "xp.sum(v - v[::-1] * 2, axis=0)", "xp.sum(v, axis=-1)", "v[::2] + 1"])
    parts = f"[xp.reshape({use}, (-1,)) for v in [{part} for i in range(1, {rng.randint(18, 22)})]]"
    return f"xp.concat({parts})", (x,), False


SPECIAL_RECIPES = [*RECIPES, *[narrow_arithmetic, narrow_movement] * 4, *[attention] * 8, many_sizes]
