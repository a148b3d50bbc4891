"""The prover's integers against the interpreter's: a difference here would be a wrong `PROVED`."""

import itertools
import random

import numpy as np
import pytest

import ferrule as fr
from ferrule.ir.operations import reference, result_dtype
from ferrule.ir.prove.arithmetic import Arithmetic, range_of
from ferrule.ir.prove.races import _digits, _residues
from ferrule.ir.prove.solver import Question, Solver
from ferrule.ir.prove.terms import Poly, Terms, poly

BINARY = "add subtract multiply floor_divide remainder and or xor shift_left shift_right minimum maximum less equal"
DTYPES = [fr.uint8, fr.int64, fr.dtypes.int4]


def agree(name, dtype, result, arity):
    """On values at the edges, given as unknowns that have wrapped, so that neither intervals nor folding help."""
    low, high = range_of(dtype)
    edges = sorted({max(x, low) for x in (low, -3, -1, 0, 1, 5, high)} | {min(dtype.bits, high)})
    terms = Terms()
    arithmetic = Arithmetic(terms)
    given = [poly(terms.free(low, high)) for _ in range(arity)]
    got = arithmetic.exact(
        arithmetic.apply(name, [x + (1 << dtype.bits) for x in given], [dtype] * arity, result), result
    )
    for case in list(itertools.product(edges, repeat=arity))[:: 1 if arity == 1 else 5]:
        with np.errstate(all="ignore"):
            want = int(reference(name, result)(*(np.full(1, x, dtype.numpy) for x in case))[0])
        assert got.low <= want <= got.high
        question = Question(*map(terms.equal, given, case), terms.equal(got, want))
        assert Solver().ask(question).possible, (name, case, want)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_true_result_is_possible(dtype):
    for name in BINARY.split():
        agree(name, dtype, result_dtype(name, (dtype, dtype)), 2)
    for name in ("negative", "invert", "abs"):
        agree(name, dtype, dtype, 1)
    for target in (*DTYPES, fr.uint64, fr.bool):
        agree("cast", dtype, target, 1)


def test_what_two_equal_indices_are_said_to_decide():
    """Against every pair of invocations, on small random sums of their own values and a common one."""
    rng, claims = random.Random(0), 0
    for _ in range(300):
        terms = Terms()
        atoms = [terms.free(0, rng.randint(1, 3)) for _ in range(3)] + [terms.free(0, 2, private=False)]
        first = [rng.choice([0, 1, -1, 2, 3, 4, -4, 8, 12, 16]) for _ in range(5)]
        second = [rng.choice([weight, weight, weight, weight + 4, 1]) for weight in first]
        a, b = (sum(map(Poly.__mul__, map(poly, atoms), w), poly(w[4])) for w in (first, second))
        points = np.array(list(itertools.product(*(range(atom.high + 1) for atom in atoms), [1])))
        meet = (points @ first)[:, None] == points @ second
        x, y = np.nonzero(meet & (points[:, 3, None] == points[:, 3]))
        for atom in [*_residues(a, b, set()), *(_digits(a, set()) if first == second else [])]:
            claims += 1
            assert (points[x, atoms.index(atom)] == points[y, atoms.index(atom)]).all(), (first, second)
    assert claims > 30
