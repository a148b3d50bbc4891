"""Arrays with labelled axes, and the steps of a contraction as primitives on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ferrule.array.conversion import as_array, stretch
from ferrule.array.core import Array
from ferrule.array.dispatch import apply
from ferrule.array.elementwise import where
from ferrule.array.manipulation import moveaxis
from ferrule.array.reductions import sum as sum_over
from ferrule.dtypes import bool_
from ferrule.einsum.forms import Loops, Matmul, Operand, Step, among, runs, without
from ferrule.einsum.notation import Labels
from ferrule.graph import elementwise, indexing, reductions, sources, views
from ferrule.shapes import Shape


class Tensor(NamedTuple):
    """The array holds its elements in row-major order of `layout`, in whatever shape it was made.

    Neighbouring labels are told apart only where a step needs it, so a tensor of rank 30 has a few axes.
    """

    array: Array
    layout: Labels
    #: The size of every label of the equation.
    sizes: Shape

    def shape_of(self, axes: Sequence[Labels]) -> Shape:
        return tuple([math.prod([self.sizes[label] for label in axis]) for axis in axes])

    def view(self, axes: Sequence[Labels]) -> Array:
        """The array with one axis for each group of labels, of size 1 where it lacks them."""
        axes = [among(axis, self.layout) for axis in axes]
        wanted = runs(tuple(chain(*axes)), self.layout)
        x = self.array
        if len(wanted) > 1:
            stored = sorted(wanted, key=lambda run: self.layout.index(run[0]))
            x = apply(
                views.permute, _reshaped(x, self.shape_of(stored)), axes=tuple(map(stored.index, wanted))
            )
        return _reshaped(x, self.shape_of(axes))

    def spread(self, axes: Sequence[Labels]) -> Array:
        """As `view`, but repeated along the labels that it lacks."""
        x = self.view(axes)
        return x if sum(map(len, axes)) == len(self.layout) else stretch(x, self.shape_of(axes))

    def laid_out(self, layout: Labels) -> Tensor:
        return (
            self
            if layout == self.layout
            else Tensor(self.view(runs(layout, self.layout)), layout, self.sizes)
        )

    def looked_up(self, layout: Labels) -> Tensor:
        """As `laid_out`, through a table of positions. The kernel is then the same for every permutation."""
        shape: Any = self.shape_of([(label,) for label in self.layout])
        positions = np.arange(math.prod(shape)).reshape(shape).transpose([*map(self.layout.index, layout)])
        table = as_array(positions.ravel())
        return Tensor(apply(indexing.gather, self.view([self.layout]), table), layout, self.sizes)

    def summed_to(self, kept: Labels) -> Tensor:
        if kept == self.layout:
            return self
        axes = runs(self.layout, kept)
        return _summed(self.view(axes), axes, kept, self.sizes)

    def embedded(self, output: Labels) -> Array:
        """The array with one axis for each label. A label that repeats puts the values on a diagonal."""
        firsts = [(label,) if output.index(label) == axis else () for axis, label in enumerate(output)]
        x = self.view(firsts)
        for axis, label in enumerate(output):
            if not firsts[axis]:
                positions = apply(sources.iota, size=self.sizes[label])
                a, b = (
                    positions[(..., *[None] * (len(output) - 1 - i))] for i in (axis, output.index(label))
                )
                x = where(a == b, x, as_array(0, x.dtype))
        return x


def diagonal(x: Array, labels: Labels) -> Array:
    """`x` where the axes that share a label have the same position, with the first of them for all."""
    for label in dict.fromkeys(labels):
        axes = tuple(axis for axis, other in enumerate(labels) if other == label)
        if len(axes) > 1:
            positions = apply(sources.iota, size=x._shape[axes[0]])
            leading = apply(views.permute, x, axes=axes + without(tuple(range(x.ndim)), axes))
            x = moveaxis(leading[(positions,) * len(axes)], 0, axes[0])
            labels = tuple(other for axis, other in enumerate(labels) if axis not in axes[1:])
    return x


def contract(inputs: Sequence[Tensor], steps: Sequence[Step]) -> Tensor:
    waiting = dict(enumerate(inputs))
    for number, step in enumerate(steps, len(inputs)):
        left, right = (_arranged(waiting.pop(x.tensor), x) for x in (step.left, step.right))
        result = _matmul(step, left, right) if isinstance(step, Matmul) else _loops(step, left, right)
        waiting[number] = result.laid_out(step.result)
    [result] = waiting.values()
    return result


def _arranged(tensor: Tensor, operand: Operand) -> Tensor:
    return tensor.looked_up(operand.layout) if operand.by_table else tensor.laid_out(operand.layout)


def _matmul(step: Matmul, left: Tensor, right: Tensor) -> Tensor:
    batch = step.batch
    a, b = left.spread((*batch, step.rows, step.depth)), right.spread((*batch, step.depth, step.columns))
    return Tensor(apply(reductions.matmul, a, b), tuple(chain(*batch, step.rows, step.columns)), left.sizes)


def _loops(step: Loops, left: Tensor, right: Tensor) -> Tensor:
    multiply = elementwise.and_ if left.array.dtype is bool_ else elementwise.multiply
    dtype = left.array.dtype
    products = apply(multiply, *(as_array(x.spread(step.axes), dtype.arithmetic) for x in (left, right)))
    total = _summed(products, step.axes, step.result, left.sizes)
    return Tensor(as_array(total.array, dtype), step.result, left.sizes)


def _summed(x: Array, axes: Sequence[Labels], kept: Labels, sizes: Shape) -> Tensor:
    summed = tuple(i for i, axis in enumerate(axes) if without(axis, kept))
    return Tensor(sum_over(x, summed, x.dtype) if summed else x, kept, sizes)


def _reshaped(x: Array, shape: Shape) -> Array:
    return x if x._shape == shape else apply(views.reshape, x, shape=shape)
