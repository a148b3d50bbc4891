"""The steps of `block_product`."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.graph import Node
from ferrule.quantization import kernels
from ferrule.quantization.formats import FORMATS
from ferrule.quantization.primitives import block_product
from ferrule.schedule import cost
from ferrule.schedule.custom import lowers
from ferrule.schedule.plan import Launch, choose
from ferrule.schedule.planner import Planner
from ferrule.shapes import ceildiv, floordiv

#: Up to this many rows of `x`, decoding again for each is cheaper than a trip through the cache.
_FEW_ROWS = 2


@lowers(block_product)
def _block_product(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    format, lanes = FORMATS[node.attrs["format"]], 8
    (height, depth), rows = node.args[0].shape, node.args[1].shape[0]
    buffers, sizes = (*operands, *results), (height, rows, floordiv(depth, format.size))
    across, work = ceildiv(rows, kernels.GROUP_ROWS), (height + 2 * cost.LOAD) * rows * depth
    tiles = across * ceildiv(height, kernels.GROUP_HEIGHT)
    planner.steps.append(
        choose(
            [(height, _FEW_ROWS)],
            lambda: Launch(kernels.vector_kernel(format, lanes), buffers, sizes, across, work),
            lambda: Launch(kernels.matrix_kernel(format, lanes), buffers, sizes, tiles, work),
        )
    )
