"""The immutable graph. Each primitive is defined once, with its shape rule and its NumPy reference."""

from ferrule.graph import (
    calls,
    computed,
    control,
    elementwise,
    indexing,
    ordering,
    reductions,
    scans,
    sources,
    transfers,
    views,
)
from ferrule.graph.graph import Graph
from ferrule.graph.node import PRIMITIVES, ArrayType, Data, Node, Primitive, Rules, reachable, shown

__all__ = [
    "PRIMITIVES",
    "ArrayType",
    "Data",
    "Graph",
    "Node",
    "Primitive",
    "Rules",
    "calls",
    "computed",
    "control",
    "elementwise",
    "indexing",
    "ordering",
    "reachable",
    "reductions",
    "scans",
    "shown",
    "sources",
    "transfers",
    "views",
]
