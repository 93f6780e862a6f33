"""What each field and each kept pair contributes to a row's logit: a functional ANOVA of a click model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.evaluation.click import ClickScorer
from graphrec.evaluation.decomposition import LogitDecomposer, LogitTerms, copy_with_probes
from graphrec.evaluation.scorer import Scorer
from graphrec.graph import FIELD, GraphBatch
from graphrec.loader.base import split_chunks, subsample_rows
from graphrec.loader.mixtures import RowMixer
from graphrec.models.click.base import ClickModel
from graphrec.models.click.edgeselect import get_unused_name
from graphrec.transforms.field_levels import GRID_SIZE, get_grid_levels

NUM_BACKGROUND_ROWS = 2048
TOLERANCE = 1e-3  # Of a logit; far above the rounding error of float32.


class NotDecomposableError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "This model's logit is no sum of terms for fields and pairs, so it has no `contributions`. "
            "Estimate one row's Shapley values with explain, or train edgeselect."
        )


class Contributions:
    """Splits logits into `base`, one term per node and one per pair, each with the mean 0 over the background.

    What an edge adds on average for a value of one of its fields is moved to that field. So a field's term depends on
    its value only, and that term plus half of each of its pairs' terms estimates its Shapley value.

    Args:
        model: A result of `copy_with_probes`, or one of its heads.
        scorer: That of the stored run, whose rows are the background.

    Attributes:
        base: The mean logit of the background.
        pairs: The kept pairs of `node_names`, `[pairs, 2]`.
    """

    def __init__(self, model: ClickModel, scorer: ClickScorer) -> None:
        self.node_names, num_fields = model.node_names, len(model.fields)
        if not model.uses_field_edges or len(self.node_names) != num_fields + bool(model.get_history_length()):
            raise NotDecomposableError
        self.decomposer, mixer = LogitDecomposer(model), select_background(scorer)
        self.pairs, self.grids = self.decomposer.pairs.cpu(), [*map(torch.from_numpy, get_grid_levels(model.fields))]

        def decompose_mixtures(sources: np.ndarray) -> tuple[LogitTerms, Tensor]:
            batches = [mixer.sample(chunk).to(model.device) for chunk in split_chunks(sources, scorer.batch_size)]
            columns = zip(*map(self.decomposer.decompose, batches), strict=True)
            return LogitTerms(*map(torch.cat, columns)), torch.cat([*map(self._get_levels, batches)])

        background, levels = decompose_mixtures(np.arange(len(mixer.rows))[:, None].repeat(num_fields + 1, 1))
        mixtures, mixture_levels = decompose_mixtures(sources := draw_sources(levels.numpy()))
        # A node's term may not depend on other fields, and the edges' gradients must explain what the edges add.
        is_additive = background.nodes.gather(0, torch.from_numpy(sources)).allclose(
            mixtures.nodes, TOLERANCE, TOLERANCE
        )
        if not is_additive or mixtures.error.std() > 0.9 * mixtures.pairs.sum(1).std() + TOLERANCE:
            raise NotDecomposableError
        self.main_effects = estimate_main_effects(mixtures.pairs, mixture_levels[:, self.pairs], levels[:, self.pairs])
        self.base, self.means = float(background.logit.mean()), self._move_main_effects(background, levels).mean(0)

    def compute(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        """Return the logits, `[batch]`, and the contributions of the nodes and then the pairs, `[batch, terms]`."""
        terms = self.decomposer.decompose(batch)
        contributions = self._move_main_effects(terms, self._get_levels(batch)) - self.means
        rounding_error = terms.logit - self.base - contributions.sum(1)
        return terms.logit, contributions + rounding_error.unsqueeze(1) / contributions.size(1)

    def _get_levels(self, batch: GraphBatch) -> Tensor:
        """Return the group of each field's value, and 0 for the history, `[batch, fields + 1]`."""
        codes = batch[FIELD].values.get_first_codes().cpu().T
        return pad(torch.stack([grid[x] for grid, x in zip(self.grids, codes, strict=True)], 1), (0, 1))

    def _move_main_effects(self, terms: LogitTerms, levels: Tensor) -> Tensor:
        nodes, pairs = terms.nodes[:, : len(self.node_names)], terms.pairs
        for node, effects in zip(self.pairs.T, self.main_effects, strict=True):
            effect = effects.gather(0, levels[:, node])
            nodes, pairs = nodes.index_add(1, node, effect), pairs - effect
        return torch.cat([nodes, pairs], 1)


class ContributionColumns:
    """The scores of a stored run with their `Contributions`, for each of its labels."""

    def __init__(self, scorer: Scorer) -> None:
        if not isinstance(scorer, ClickScorer):
            task = scorer.dataset.schema.task
            raise InputError(f"Only a click run has `contributions`, and this one's task is {task}. Use explain.")
        self.model: Any = copy_with_probes(scorer.model)
        self.labels = scorer.dataset.schema.labels
        heads: Any = self.model.heads if self.labels else [self.model]
        self.heads = [Contributions(head, scorer) for head in heads]

    def predict(self, scorer: Any, new: Dataset) -> dict[str, np.ndarray]:
        """Return the columns of `scorer.predict`, and then the contributions. `scorer` supplies the histories."""
        logits, start = torch.empty(len(new), len(self.heads), dtype=torch.float64), 0
        tables = [np.empty((len(head.means), len(new))) for head in self.heads]
        for batch in scorer.iterate_batches(np.arange(len(new)), new):
            batch, rows = replace(batch, cache={}), slice(start, start := start + batch.num_graphs)
            for index, (head, table) in enumerate(zip(self.heads, tables, strict=True)):
                logits[rows, index], contributions = head.compute(batch)
                table[:, rows] = contributions.numpy().T
        ordered = self.model.apply_order(logits) if self.labels else logits
        suffixes = [f"_{label}" for label in self.labels] or [""]
        columns = {f"score{suffix}": x.sigmoid().numpy() for suffix, x in zip(suffixes, ordered.T, strict=True)}
        for index, (head, table) in enumerate(zip(self.heads, tables, strict=True)):
            first = {"base": np.full(len(new), head.base)}
            if self.labels and self.model.order.implies[index].sum() > 1:
                first["order"] = (ordered - logits)[:, index].numpy()
            names = name_terms([*first], head.node_names, head.pairs.tolist())
            for name, values in zip(names, [*first.values(), *table], strict=True):
                while (column := f"contribution{suffixes[index]}_{name}") in columns:  # Taken by another label.
                    name = f"({name})"
                columns[column] = values
        return columns


def name_terms(reserved: list[str], node_names: list[str], pairs: list[list[int]]) -> list[str]:
    """Name the `reserved` terms, the nodes and the pairs. A node's name is parenthesized if it would be ambiguous."""
    nodes: list[str] = []
    for name in node_names:
        is_ambiguous = "*" in name or name in reserved
        nodes.append(get_unused_name(f"({name})", node_names + nodes) if is_ambiguous else name)
    return [*reserved, *nodes, *(f"{nodes[first]}*{nodes[second]}" for first, second in pairs)]


def select_background(scorer: ClickScorer) -> RowMixer:
    """Return a fixed sample of the held-out rows; without any, of the stored rows; and else of the training counts."""
    dataset, fields = scorer.dataset, scorer.model.fields
    if not len(dataset):
        return RowMixer.from_counts(scorer.sampler, fields, NUM_BACKGROUND_ROWS)
    rows = dataset.evaluation_sample.rows if len(dataset.evaluation_sample.rows) else np.arange(len(dataset))
    return RowMixer.from_rows(scorer.sampler, fields, subsample_rows(rows, NUM_BACKGROUND_ROWS))


def draw_sources(levels: np.ndarray) -> np.ndarray:
    """Draw rows for each column of `levels` independently, so that all combinations of levels are equally likely."""
    rng, columns = np.random.default_rng(0), []
    for level in levels.T:
        weight = 1 / np.bincount(level)[level]
        columns.append(rng.choice(len(level), NUM_BACKGROUND_ROWS, p=weight / weight.sum()))
    return np.column_stack(columns)


def estimate_main_effects(terms: Tensor, levels: Tensor, background_levels: Tensor) -> Tensor:
    """Return the mean of `terms[rows, pairs]` for each level of either end of a pair, `[2, levels, pairs]`.

    The other end has its frequencies in `background_levels`. Both arguments of levels are `[rows, pairs, 2]`.
    """
    cells = levels[..., 0] * GRID_SIZE + levels[..., 1]
    means = terms.new_zeros(GRID_SIZE**2, terms.size(1)).scatter_reduce(0, cells, terms, "mean", include_self=False)
    means = means.unflatten(0, (GRID_SIZE, GRID_SIZE))
    frequencies = torch.stack([(background_levels == level).double().mean(0).T for level in range(GRID_SIZE)], 1)
    effects = torch.stack([(means * frequencies[1]).sum(1), (means * frequencies[0].unsqueeze(1)).sum(0)])
    return (effects - (effects[0] * frequencies[0]).sum(0)) * (frequencies > 0)
