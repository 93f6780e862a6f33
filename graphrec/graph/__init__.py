"""The graph data model: `GraphBatch`, and the adjacencies that every layer runs on."""

import importlib
from typing import TYPE_CHECKING, Any

from graphrec.graph.stores import FIELD, FIELD_EDGES, EdgeStore, EdgeType, NodeStore

if TYPE_CHECKING:
    from graphrec.graph.adjacency import Adjacency, EdgeBlock, EdgeList, EdgeLookup
    from graphrec.graph.batch import GraphBatch
    from graphrec.graph.csr import CSRAdjacency
    from graphrec.graph.fields import FieldValues, RaggedCodes

__all__ = [
    "FIELD",
    "FIELD_EDGES",
    "Adjacency",
    "CSRAdjacency",
    "EdgeBlock",
    "EdgeList",
    "EdgeLookup",
    "EdgeStore",
    "EdgeType",
    "FieldValues",
    "GraphBatch",
    "NodeStore",
    "RaggedCodes",
]


def __getattr__(name: str) -> Any:
    """Import the tensor classes on use, so that an export's scorer can sample histories without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (importlib.import_module(f"{__name__}.{module}") for module in ("adjacency", "fields", "csr", "batch"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))
