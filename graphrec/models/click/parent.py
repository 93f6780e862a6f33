"""What the parent of a continued click run scores on the new training rows, which are held-out rows for it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphrec.codes import UNSEEN
from graphrec.data.columns import TRAIN, VALID
from graphrec.data.dataset import Dataset
from graphrec.data.incremental import find_trained_rows
from graphrec.graph import FIELD, FieldValues, RaggedCodes
from graphrec.loader.base import split_chunks, subsample_rows
from graphrec.loader.clicks import ITEM, POSITION, ClickSampler
from graphrec.transforms.statistics import FieldSet

MAX_ROWS, BATCH_SIZE = 16_384, 1024


class ParentScores(NamedTuple):
    rows: np.ndarray  # Of the new dataset.
    components: Tensor  # [rows, logit components], uncalibrated.


@torch.no_grad()
def score_with_parent(parent: Any, parent_dataset: Dataset, dataset: Dataset) -> ParentScores | None:
    """Score a sample of the training rows of `dataset` that the `ClickModel` `parent` was not trained on."""
    if not 0 < np.count_nonzero(dataset.events.split == VALID) < MAX_ROWS:  # A refit, or enough validation rows.
        return None
    rows = np.flatnonzero(dataset.events.split == TRAIN)
    events = dataset.events.take(rows)
    if parent_dataset.has_timed_interactions:  # Its events are matched by node index, which the new dataset changes.
        indices = {role: nodes.find_indices(dataset.nodes[role].ids) for role, nodes in parent_dataset.nodes.items()}
        events = replace(events, **{role: x[getattr(events, role)].astype(np.int32) for role, x in indices.items()})
    rows = subsample_rows(rows[~find_trained_rows(parent_dataset, events, dataset.nodes)], MAX_ROWS)
    sampler, chunks = ClickSampler(dataset, parent.get_history_length(), clicks_only=parent.clicks_only), []
    sizes = {FIELD: [*map(len, parent.fields.counts)], POSITION: parent.position.sizes if parent.position else []}
    sizes[ITEM] = [*map(len, FieldSet.from_dataset(parent_dataset, "item").counts)]
    for chunk in split_chunks(rows, BATCH_SIZE):
        batch = sampler.sample(chunk, with_position=True)
        for node_type in batch.nodes.keys() & sizes.keys():
            batch[node_type].values = replace_new_codes(batch[node_type].values, sizes[node_type])
        chunks.append(torch.stack([*parent.get_logit_components(batch).values()], -1))
    return ParentScores(rows, torch.cat(chunks).double()) if chunks else None


def replace_new_codes(values: FieldValues, sizes: list[int]) -> FieldValues:
    """Vocabularies only grow, so a code beyond a field's earlier size was UNSEEN then."""
    num_single, multi = values.single.size(1), list[Tensor | RaggedCodes]()
    for x, size in zip(values.multi, sizes[num_single:], strict=True):
        codes = x.codes if isinstance(x, RaggedCodes) else x
        codes = codes.where(codes < size, UNSEEN)
        multi.append(x._replace(codes=codes) if isinstance(x, RaggedCodes) else codes)
    return FieldValues(values.single.where(values.single < torch.tensor(sizes[:num_single]), UNSEEN), multi)
