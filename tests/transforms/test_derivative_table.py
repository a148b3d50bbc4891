"""Each row of `derivative_table` against finite differences, and under `vmap` against a Python loop.

FERRULE_TEST_SIZES=symbolic compiles each row for all sizes, which takes about three times as long.
It compiles the slow rows too.
"""

import dataclasses
import importlib
import inspect
import os
import pkgutil
import zlib

import differences
import numpy as np
import pytest
from derivative_row import SIZES
from derivative_table import NOT_DIFFERENTIABLE, ROWS
from science_rows import EXCUSED

import ferrule as fr
from ferrule.graph import PRIMITIVES
from ferrule.graph.derivatives import is_inexact
from ferrule.graph.graph import subgraphs
from ferrule.transforms.staging import stage

for package in pkgutil.iter_modules(fr.__path__):
    if package.ispkg:  # each may define primitives
        importlib.import_module(f"ferrule.{package.name}")
#: Taken now, before any test defines one of its own.
BUILT_IN = set(PRIMITIVES)
BATCH = 2
SYMBOLIC = os.environ.get("FERRULE_TEST_SIZES") == "symbolic"


class Case:
    """A row at one kind of argument."""

    def __init__(self, row, kind):
        self.row, self.kind = row, kind
        self.rng = np.random.default_rng(zlib.crc32(row.name.encode()))
        self.shapes = [shape.strip() for shape in row.shapes.split(",")]
        self.args, self.directions = self.draw(*row.within), self.draw(-1, 1)
        members = [self.draw(*row.within) for _ in range(BATCH)]
        self.batches = tuple(map(np.stack, zip(*members, strict=True)))

    def draw(self, low, high):
        def one(shape):
            shape = [SIZES.get(size) or int(size) for size in shape.split()]
            imaginary = self.rng.uniform(0.2, 0.9, shape) * self.rng.choice([1j, -1j], shape)
            return np.asarray(self.rng.uniform(low, high, shape) + (imaginary if self.kind == "c" else 0))

        return tuple(map(one, self.shapes))

    def results(self, *args):
        found = self.row.fn(*map(fr.asarray, args))
        return tuple(found) if isinstance(found, tuple) else (found,)

    def loss(self, *args):
        """Quadratic, so that linear operations show at second order; weighted, so that order and phase do."""
        total = 0
        for y in map(fr.ravel, self.results(*args)):
            offset = y + (fr.arange(y.size) + 1) * (0.3 + 0.2j if y.dtype.kind == "c" else 0.3)
            total = total + inner([offset], [offset])
        return total

    def gradient(self, *args):
        return fr.grad(self.loss, tuple(range(len(args))))(*args)

    def every_mode(self, args, directions, batches):
        gradient, pullback = fr.vjp(self.gradient, *args)
        return {
            "forward": fr.jvp(self.results, args, directions)[1],
            "reverse": gradient,
            "forward over reverse": fr.jvp(self.gradient, args, directions)[1],
            "reverse over reverse": pullback(directions),
            "vmap": fr.vmap(self.results)(*batches) if self.row.batches else (),
        }

    def expected(self):
        second = differences.along(self.gradient, self.args, self.directions)
        return {
            "forward": differences.along(self.results, self.args, self.directions),
            "reverse": differences.gradient(self.loss, self.args),
            "forward over reverse": second,
            "reverse over reverse": second,  # a Hessian is symmetric
            "vmap": looped(self.results, self.batches) if self.row.batches else (),
        }


def inner(xs, ys):
    return sum(fr.sum(fr.real(fr.conj(x) * y)) for x, y in zip(xs, ys, strict=True))


def looped(fn, batches):
    members = [fn(*args) for args in zip(*batches, strict=True)]
    return [np.stack(column) for column in zip(*members, strict=True)]


def assert_close(found, wanted, label, tolerance):
    scale = max([1, *(np.abs(x).max(initial=0) for x in wanted)])
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(
            np.asarray(got), want, 0, tolerance * scale, equal_nan=False, err_msg=label, strict=True
        )


def check_batching_rules(case):
    """Those that derivatives use too, and those for operands of which only one has the axis."""
    assert_close(
        fr.vmap(case.gradient)(*case.batches), looped(case.gradient, case.batches), "gradients", 1e-11
    )
    for position in range(len(case.args)) if len(case.args) > 1 else ():

        def of_one(x, position=position):
            return case.results(*case.args[:position], x, *case.args[position + 1 :])

        batch = case.batches[position]
        assert_close(fr.vmap(of_one)(batch), looped(of_one, [batch]), f"vmap of argument {position}", 1e-11)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_row(row):
    compiles = SYMBOLIC or not row.slow
    cases = [Case(row, kind) for kind in (row.kinds if compiles else row.kinds[-1])]

    def every_mode(inputs):
        return [case.every_mode(*given) for case, given in zip(cases, inputs, strict=True)]

    inputs = [(case.args, case.directions, case.batches) for case in cases]
    shapes = [(tuple(c.shapes), tuple(c.shapes), tuple(f"b {shape}" for shape in c.shapes)) for c in cases]
    compiled = fr.jit(every_mode, shapes={"inputs": shapes} if SYMBOLIC else {})
    ways = {"eager": every_mode(inputs)} | ({"compiled": compiled(inputs)} if compiles else {})
    for i, case in enumerate(cases):
        for mode, wanted in case.expected().items():
            for way, found in ways.items():
                label = f"{mode}, {way}, {case.args[0].dtype}"
                assert_close(found[i][mode], wanted, label, 1e-11 if mode == "vmap" else 1e-6)
        if row.batches:
            check_batching_rules(case)


def at_every_shape(row):
    variants = (dataclasses.replace(row, shapes=shapes) for shapes in (row.shapes, *row.others))
    return [Case(variant, kind) for variant in variants for kind in row.kinds]


@pytest.mark.parametrize("row", [row for row in ROWS if row.others], ids=lambda row: row.name)
def test_other_shapes(row):
    for case in at_every_shape(row):
        label, args, directions = f"{case.shapes}, {case.kind}", case.args, case.directions
        results, tangents = fr.jvp(case.results, args, directions)
        assert_close(tangents, differences.along(case.results, args, directions), label, 1e-6)
        # Reverse mode is the adjoint of forward mode.
        pulled = fr.vjp(case.results, *args)[1](results)
        assert [x.shape for x in pulled] == [x.shape for x in args], label
        assert_close([inner(pulled, directions)], [np.asarray(inner(results, tangents))], label, 1e-9)


def test_every_scientific_function_has_rows_with_every_kind_of_input(monkeypatch):
    places = [(fr, "einsum"), *((module, name) for module in (fr.linalg, fr.fft) for name in module.__all__)]
    functions = {name: fn for module, name in places if not inspect.isclass(fn := getattr(module, name))}
    lacking = {name: {"real", "complex", "empty", "batched", "tall", "wide"} for name in functions}

    def watched(name):
        def call(*args, **kwargs):
            x = next(arg for arg in args if isinstance(arg, fr.Array))
            m, n = x.shape[-2:] if x.ndim > 1 else (0, 0)
            facts = {"empty": not x.size, "batched": x.ndim > 2, "tall": m > n, "wide": m < n}
            lacking[name] -= {fact for fact in facts if facts[fact] and (x.size or fact == "empty")}
            lacking[name].discard("complex" if x.dtype.kind == "c" else "real")
            return functions[name](*args, **kwargs)

        return call

    for module, name in (place for place in places if place[1] in functions):
        monkeypatch.setattr(module, name, watched(name))
    for case in (case for row in ROWS if row.others for case in at_every_shape(row)):
        case.results(*case.args)
    for kinds, names in EXCUSED.items():
        for name in names.split():
            lacking[name] -= set(kinds.split())
    assert {name: kinds for name, kinds in lacking.items() if kinds} == {}, "see tests/science_rows.py"


def differentiated_in(graph):
    """The primitives that carry a derivative from the graph's inputs."""
    moving, names = set(filter(is_inexact, graph.inputs)), set()
    for node in graph.nodes:
        if not moving.isdisjoint(node.args) and any(map(is_inexact, node.results or [node])):
            moving.add(node)
            names = names.union([node.primitive.name], *map(differentiated_in, subgraphs(node)))
    return names


def test_every_primitive_has_a_row_or_a_reason():
    cases = (Case(row, kind) for row in ROWS for kind in row.kinds)
    covered = set().union(*(differentiated_in(stage(case.results, case.args).graph) for case in cases))
    excused = set(" ".join(NOT_DIFFERENTIABLE.values()).split())
    assert BUILT_IN - covered - excused == set(), "add a row to tests/derivative_table.py"
    assert excused - BUILT_IN == set()
