"""The steps of `block_product`."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.graph import Node
from ferrule.graph.construction import build
from ferrule.ir.nodes import SUBGROUP
from ferrule.quantization.formats import FORMATS, Format
from ferrule.quantization.kernels import Share, matrix_kernel, vector_kernel
from ferrule.quantization.primitives import block_product, plain_product
from ferrule.schedule import cost
from ferrule.schedule.custom import lowers
from ferrule.schedule.plan import Launch, Work, choose
from ferrule.schedule.planner import Planner
from ferrule.shapes import Dim, ceildiv, floordiv

#: Up to this many rows of `x`, decoding again for each is cheaper than a trip through the cache.
_FEW_ROWS = 2
#: A CPU's rows of `x` stay in its second-level cache. A GPU wants many small workgroups.
_ON_CPU, _ON_GPU = Share(lanes=8, rows=16, height=96), Share(lanes=SUBGROUP, rows=4, height=24)


@lowers(block_product)
def _block_product(planner: Planner, node: Node, operands: Sequence[int], results: Sequence[int]) -> None:
    format, is_gpu = FORMATS[node.attrs["format"]], planner.policy.is_gpu
    (height, depth), rows = node.args[0].shape, node.args[1].shape[0]
    if is_gpu and height == 1 and 0 not in (depth, rows):
        # Each element is used once, so the decoding fuses into a sum, which the GPU's own schedule spreads.
        graph = build(
            [x.type for x in node.args], lambda work, inputs: [plain_product(inputs[0], inputs[1], format)]
        )
        planner.copy(planner.graph(graph, operands)[0], results[0])
    else:
        share = _ON_GPU if is_gpu else _ON_CPU
        planner.steps.append(_launch(format, share, (*operands, *results), height, rows, depth))


def _launch(
    format: Format, share: Share, buffers: tuple[int, ...], height: Dim, rows: Dim, depth: Dim
) -> Work:
    sizes, work = (height, rows, floordiv(depth, format.size)), (height + 2 * cost.LOAD) * rows * depth
    across = ceildiv(rows, share.rows)
    return choose(
        [(height, _FEW_ROWS)],
        lambda: Launch(vector_kernel(format, share), buffers, sizes, across, work),
        lambda: Launch(
            matrix_kernel(format, share), buffers, sizes, across * ceildiv(height, share.height), work
        ),
    )
