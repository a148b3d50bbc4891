"""The notation beyond what the random equations reach, paths, and refusals."""

import numpy as np
import opt_einsum
import pytest

import ferrule as fr
from ferrule import errors

rng = np.random.default_rng(0)
A, B, C, V = (rng.standard_normal(shape) for shape in [(2, 30), (30, 3), (3, 40), (3,)])


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-12, atol=1e-12, strict=True)


def test_unicode_labels_and_spaces():
    assert_close(fr.einsum(" 行列, 列é -> é行 ", A, B), (A @ B).T)


def test_lists_of_labels():
    assert_close(fr.einsum(A, [1000, 7], B, [7, np.int32(5)]), (A @ B).T)
    assert_close(fr.einsum(A, ["row", "inner"], B, ["inner", ...], ["row", ...]), A @ B)


@pytest.mark.parametrize("transform", [lambda f: f, lambda f: fr.jit(f, shapes={"x": "n m"})])
def test_a_repeated_output_label_makes_a_diagonal(transform):
    x = np.array([[1.0, np.inf, 3.0], [4.0, 5.0, 6.0]])
    expected = np.zeros((3, 2, 3))
    for j in range(3):
        expected[j, :, j] = x[:, j]
    assert_close(transform(lambda x: fr.einsum("ij->jij", x))(x), expected)


def test_dtypes_promote_or_are_given():
    assert fr.einsum("i,i", np.ones(2, "i1"), np.ones(2, "f4")).dtype == fr.float32
    assert int(fr.einsum("i,i", np.full(2, 100, "i1"), np.full(2, 100, "i1"), dtype=fr.int64)) == 20_000


def test_the_result_is_a_value_of_its_own():
    x = fr.asarray([1.0, 2.0])
    y = fr.einsum("i->i", x)
    y += 1
    assert_close(x, np.array([1.0, 2.0]))


def test_the_path_and_its_cost():
    path, cost = fr.einsum_path("ij,jk,kl->il", A, B, C)
    assert path == [(0, 1), (0, 1)]
    assert (cost.cost, cost.largest_intermediate) == (2 * 30 * 3 + 2 * 3 * 40, 80)
    assert "ij,jk->ik" in str(cost)
    assert_close(opt_einsum.contract("ij,jk,kl->il", A, B, C, optimize=path), A @ B @ C)


@pytest.mark.parametrize(
    ("subscripts", "optimize"),
    [
        ("ij,(jk,kl)->il", "auto"),
        ("(ij,((jk),kl))", False),
        ("ij,jk,kl->il", [(1, 2), (0, 1)]),
        ("ij,jk,kl->il", ["einsum_path", (2, 1), (1, 0)]),
    ],
)
def test_a_given_order_is_followed(subscripts, optimize):
    assert fr.einsum_path(subscripts, A, B, C, optimize=optimize)[0] == [(1, 2), (0, 1)]
    assert_close(fr.einsum(subscripts, A, B, C, optimize=optimize), A @ B @ C)
    huge, tiny = np.full((1, 1), 1e200), np.full((1, 1), 1e-200)  # any other order overflows
    assert np.isfinite(fr.einsum(subscripts, huge, huge, tiny, optimize=optimize))


@pytest.mark.parametrize(
    "optimize",
    [
        True,
        False,
        "auto-hq",
        "greedy",
        "optimal",
        "dp",
        "branch-all",
        "branch-2",
        "random-greedy",
        [(0, 1, 2, 3)],
    ],
)
def test_every_search_gives_the_same_value(optimize):
    assert_close(fr.einsum("ij,jk,kl,m->ilm", A, B, C, V, optimize=optimize), (A @ B @ C)[..., None] * V)


def test_symbolic_sizes_are_planned_from_their_bounds_and_not_from_the_call():
    paths = []

    def plan(a, b, c):
        paths.append(fr.einsum_path("ij,jk,kl->il", a, b, c)[0])
        return a

    for bounds in ({}, {"i": 2}):
        fr.jit(plan, shapes={"a": "i 30"}, bounds=bounds)(A, B, C[:, :2])
    assert paths == [[(1, 2), (0, 1)], [(0, 1), (0, 1)]]


def test_a_generalized_size_of_one_still_broadcasts():
    f = fr.jit(lambda a, b: fr.einsum("ij,ij->j", a, b))
    for n, m in [(3, 3), (4, 4), (1, 5), (6, 1), (2, 2)]:
        a, b = rng.standard_normal((n, 2)), rng.standard_normal((m, 2))
        assert_close(f(a, b), np.einsum("ij,ij->j", a, b))


def test_named_sizes_that_share_a_label_must_be_equal():
    f = fr.jit(lambda a, b: fr.einsum("ij,jk", a, b), shapes={"a": "n k", "b": "l m"})
    assert_close(f(A, B), A @ B)
    with pytest.raises(errors.ConstraintError, match="labelled j") as caught:
        f(A, C)
    assert (caught.value.left_value, caught.value.right_value) == (30, 3)


def test_placeholders():
    a, b = fr.placeholder("a", "n k", fr.float64), fr.placeholder("b", "l m", fr.float64)
    program = fr.compile([fr.einsum("ij,jk->ki", a, b)], inputs=[a, b])
    assert_close(program(A, B)[0], (A @ B).T)
    with pytest.raises(errors.ConstraintError):
        program(A, C)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("ij,jk", A, C), errors.ShapeError),
        (("ii", A), errors.ShapeError),
        (("ii", np.ones((1, 3))), errors.ShapeError),
        (("i", A), errors.RankError),
        (("ijk...", A), errors.RankError),
        (("ij",), errors.ArgumentError),
        (("ij,jk", A), errors.ArgumentError),
        (("ij->k", A), errors.ArgumentError),
        (("...j->j", A), errors.ArgumentError),
        (("...i...", A), errors.ArgumentError),
        (("i.j", A), errors.ArgumentError),
        (("ij->i->i", A), errors.ArgumentError),
        (("(ij,jk", A, B), errors.ArgumentError),
        (("ij),jk", A, B), errors.ArgumentError),
        ((A, 3), errors.ArgumentError),
        ((A, [0.5, 1]), errors.ArgumentError),
    ],
)
def test_wrong_subscripts_are_refused(arguments, error):
    with pytest.raises(error) as caught:
        fr.einsum(*arguments)
    assert caught.value.op == "einsum"
    assert caught.value.fix


@pytest.mark.parametrize("optimize", ["fastest", 3, [(0, 1)], [(0, 3), (0, 1)], [(1, 1), (0, 1)], [0, 1]])
def test_wrong_paths_are_refused(optimize):
    with pytest.raises(errors.ArgumentError):
        fr.einsum("ij,jk,kl", A, B, C, optimize=optimize)


def test_parentheses_and_a_path_are_refused_together():
    with pytest.raises(errors.ArgumentError, match="both"):
        fr.einsum("(ij,jk),kl", A, B, C, optimize=[(1, 2), (0, 1)])


def test_plans_are_counted_and_cleared_with_the_other_caches():
    fr.clear_caches()
    assert fr.cache_stats()["einsum"]["entries"] == 0
    counts = []
    for _ in range(2):
        fr.einsum("ij,jk,k", np.ones((2, 3)), np.ones((3, 4)), np.ones(4))
        counts.append(fr.cache_stats()["einsum"])
    first, second = counts
    assert 0 < first["entries"] == second["entries"] <= first["limit"]
    assert second["misses"] == first["misses"]
    assert second["hits"] > first["hits"]
