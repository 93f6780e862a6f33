"""The node and edge stores of a `GraphBatch`."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from graphrec.graph.adjacency import EdgeBlock, EdgeList, EdgeLookup

FIELD, FIELD_EDGES = "field", ("field", "interacts", "field")  # The types of a field graph.

type EdgeType = tuple[str, str, str]  # (source type, relation, target type)


class ListContent(NamedTuple):
    """Describes a multi-valued field that holds the terms of a text, or the components of a vector."""

    num_rows: int  # Of training.
    vector_length: int  # 0 for a text.


class NodeStore(SimpleNamespace):
    """The nodes of one type. Every attribute is a tensor whose leading dimensions are `shape`, except `values`.

    Args:
        shape: `(nodes,)`, or `(rows, width)` for a dense layout with one graph per row.
        mask: In a dense layout, False for padding.
        batch: In a dense layout that packs several graphs into a row, each node's graph; -1 for padding.
        values: `FieldValues`. In a dense layout the nodes are the fields; otherwise each node has all the fields.
    """

    def __init__(self, *shape: int, **attributes: Any) -> None:
        super().__init__(**{"shape": shape, "mask": None, "batch": None} | attributes)


class EdgeStore(SimpleNamespace):
    """The edges of one type. Each attribute's leading dimensions are the edge-value shape of `adjacency`."""

    def __init__(self, adjacency: "EdgeBlock | EdgeList | EdgeLookup", **attributes: Any) -> None:
        super().__init__(adjacency=adjacency, **attributes)
