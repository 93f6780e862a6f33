"""TiSASRec (Li, Wang and McAuley 2020): SASRec whose keys and values carry each pair's time gap."""

import torch
from torch import Tensor

from graphrec.graph import GraphBatch
from graphrec.graph.event_types import EVENT, EVENT_EDGES
from graphrec.models.sequence.sasrec import SASRec, SASRecConfig
from graphrec.nn.conv.sequence import MAX_GAP, GapAttention
from graphrec.transforms.statistics import DatasetStatistics


class TiSASRec(SASRec):
    def __init__(self, statistics: DatasetStatistics, config: SASRecConfig) -> None:
        super().__init__(statistics, config)
        for block in self.blocks:
            block.attention = GapAttention(config.dim, config.heads)

    def get_edge_values(self, batch: GraphBatch) -> Tensor:
        """Return the gaps in units of the user's smallest so far; the smallest overall would leak the future."""
        time, mask = batch[EVENT].time, batch[EVENT_EDGES].adjacency.mask
        gaps, infinity = (time.unsqueeze(-1) - time.unsqueeze(-2)) * mask, torch.iinfo(time.dtype).max
        min_gap = gaps.masked_fill(gaps <= 0, infinity).amin(-1)
        unit = min_gap.unsqueeze(-2).masked_fill(~mask, infinity).amin(-1, keepdim=True)
        return (gaps // unit).clamp(0, MAX_GAP)
