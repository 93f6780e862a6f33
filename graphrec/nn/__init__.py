"""Message-passing layers. Each runs on an `EdgeBlock`, an `EdgeList`, a `CSRAdjacency` or a PyG `edge_index`."""

import graphrec.compat  # noqa: F401
from graphrec.graph import Adjacency, EdgeBlock, EdgeList
from graphrec.nn.conv.adapter import PyGConv
from graphrec.nn.conv.aggregation import GatedUpdate, NodeReadout, WeightedAggregation
from graphrec.nn.conv.attention import AttentionBlock, CrossAttention, GraphAttention
from graphrec.nn.conv.base import Edges, GraphLayer
from graphrec.nn.conv.item_knn import ItemKNNConv
from graphrec.nn.conv.paths import PathAggregation
from graphrec.nn.conv.selection import EdgeSelection, PairScore, SimilarityAttention
from graphrec.nn.dense import MLP, Dropout, FieldLinear, FieldNorm, NodeSum, apply_multiplicative_noise
from graphrec.nn.embedding import EmbeddingConfig, FieldEmbedding, FirstOrder
from graphrec.nn.interfaces import HasFastParameters, SupportsWarmStart

__all__ = [
    "MLP",
    "Adjacency",
    "AttentionBlock",
    "CrossAttention",
    "Dropout",
    "EdgeBlock",
    "EdgeList",
    "EdgeSelection",
    "Edges",
    "EmbeddingConfig",
    "FieldEmbedding",
    "FieldLinear",
    "FieldNorm",
    "FirstOrder",
    "GatedUpdate",
    "GraphAttention",
    "GraphLayer",
    "HasFastParameters",
    "ItemKNNConv",
    "NodeReadout",
    "NodeSum",
    "PairScore",
    "PathAggregation",
    "PyGConv",
    "SimilarityAttention",
    "SupportsWarmStart",
    "WeightedAggregation",
    "apply_multiplicative_noise",
]
