"""How much each field, and each pair of fields, contributes to the output of a click model."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.utils.flop_counter import FlopCounterMode

from graphrec.explain.hooks import AFTER, EFFECT, capture_layers
from graphrec.graph import EdgeBlock, GraphBatch
from graphrec.loader.base import split_chunks, subsample_rows
from graphrec.loader.mixtures import RowMixer
from graphrec.models.click.base import ClickModel
from graphrec.nn.conv.edge_sum import EdgeFeatureSum
from graphrec.tasks import Task
from graphrec.transforms.edge_evidence import MAX_Q_VALUE

# Budgets count operations rather than seconds, so that an explanation is reproducible.
FLOP_BUDGET, ABLATION_BUDGETS = 1e10, 4  # One budget is about a second on one core.
MAX_ROWS, MIN_ROWS, NUM_PERMUTATIONS = 20_000, 64, 256


class FieldAttribution:
    """Measurements on a fixed sample of `rows` that fits FLOP_BUDGET.

    Attributes:
        input_names: The nodes, and the history if the model reads it without a node.
    """

    def __init__(self, task: Task, rows: np.ndarray) -> None:
        self.task, self.model, self.dataset, self.fields = task, task.model, task.dataset, task.model.fields
        self.node_names, history_length = self.model.node_names, self.model.get_history_length()
        is_history_hidden = history_length > 0 and len(self.node_names) == len(self.fields)
        self.input_names = self.node_names + ["(history)"] * is_history_hidden
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            self.model(self.sample(rows[:1].repeat(8)), self.create_edges())
        self.row_cost = counter.get_total_flops() / 8 + 3000 * (len(self.node_names) + 2 * history_length)  # Lookups.
        self.rows = subsample_rows(rows, self.get_row_budget(passes=2))
        self.label, self.weight = torch.tensor(task.evaluator.get_labels(self.rows)[["label", "weight"]].to_numpy().T)
        self.codes = self.create_mixer(self.rows).codes

    def create_edges(self) -> EdgeBlock:
        return EdgeBlock.complete(len(self.node_names), self.model.device)

    def get_row_budget(self, passes: float) -> int:
        return int(np.clip(FLOP_BUDGET / (self.row_cost * max(passes, 1)), MIN_ROWS, MAX_ROWS))

    def sample(self, rows: np.ndarray) -> GraphBatch:
        return self.task.sampler.sample(rows).to(self.model.device)

    def split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        return split_chunks(rows, self.task.scorer.batch_size)

    def create_mixer(self, rows: np.ndarray) -> RowMixer:
        return RowMixer.from_rows(self.task.sampler, self.fields, rows)

    def get_history_click_rates(self) -> np.ndarray:
        """Return the mean label of each row's history node inputs; NaN without events."""
        length = self.model.get_history_length(training=True)
        rows, mask = (array[:, :length] for array in self.task.sampler.get_history_rows(self.rows))
        return np.ma.array(self.dataset.events.label[rows], np.float64, mask=~mask).mean(1).filled(np.nan)  # type: ignore[index]

    def compute_mean(self, values: Tensor, subset: np.ndarray | slice = slice(None)) -> Tensor:
        """Return the weighted mean of `[..., rows]`, whose rows are `self.rows[subset]`."""
        return values.double() @ self.weight[subset] / self.weight[subset].sum().clamp(min=1e-30)

    def compute_loss(self, logit: Tensor, subset: np.ndarray | slice = slice(None)) -> Tensor:
        return self.compute_mean(softplus(logit) - self.label[subset].to(logit.dtype) * logit, subset)

    @cached_property
    def layers(self) -> list[dict[str, Tensor]]:
        """Each layer's matrices: their means over the rows, and for EFFECT each pair's root mean square."""
        totals: list[dict[str, Tensor]] = []
        for subset in self.split_rows(np.arange(len(self.rows))):
            layers = capture_layers(self.model, self.sample(self.rows[subset]))
            weight = (self.weight[subset] / self.weight.sum().clamp(min=1e-30)).float()
            totals = totals or [dict.fromkeys(layer, torch.zeros(())) for layer in layers]
            for total, layer in zip(totals, layers, strict=True):
                for name, matrix in (layer | {EFFECT: (layer[EFFECT] + layer[EFFECT].mT).square()}).items():
                    total[name] = total[name] + torch.tensordot(weight, matrix.cpu().expand(len(weight), -1, -1), 1)
        return [total | {EFFECT: total[EFFECT].sqrt()} for total in totals]

    @cached_property
    def pairs(self) -> Tensor:
        """The kept pairs, `[pairs, 2]`. Without edge features, a pair must also pass the threshold in some row."""
        kept, passed = self.model.get_kept_mask().cpu(), [layer[AFTER] != 0 for layer in self.layers if AFTER in layer]
        if passed and not any(isinstance(module, EdgeFeatureSum) for module in self.model.modules()):
            kept = kept & torch.stack(passed).any(0)
        return (kept | kept.T).triu(1).nonzero()

    @cached_property
    def first_order(self) -> tuple[Tensor, Tensor]:
        """Each row's logit, and what each kept pair adds to it to first order, `[pairs, rows]`."""
        pairs = self.pairs.to(self.model.device)
        chunks = [compute_pair_effects(self.model, self.sample(chunk), pairs) for chunk in self.split_rows(self.rows)]
        logit, effects = (torch.cat(tensors).cpu() for tensors in zip(*chunks, strict=True))
        return logit, effects.T

    @torch.no_grad()
    def ablate_edges(self) -> tuple[pd.DataFrame, str]:
        """Return every pair of fields, strongest first, and a description of how `logloss_increase` was measured.

        Removing each edge on all rows can take minutes. So the first-order estimate is a control variate: it covers
        all rows, and ablations on a sample correct its error without bias.
        """
        logit, effects = self.first_order
        strength = self.compute_mean(effects.square()).sqrt()
        increase = self.compute_loss(logit - effects) - self.compute_loss(logit)
        max_ablations = int(ABLATION_BUDGETS * FLOP_BUDGET / (self.row_cost * MIN_ROWS))
        ablated = strength.argsort(descending=True, stable=True)[:max_ablations]
        subset = subsample_rows(np.arange(len(self.rows)), self.get_row_budget(len(ablated) / ABLATION_BUDGETS))
        batches = [self.sample(chunk) for chunk in self.split_rows(self.rows[subset])]
        for pair in ablated:
            edges = self.create_edges()
            edges.mask[self.pairs[pair], self.pairs[pair].flip(0)] = False  # type: ignore[index]
            actual, estimate = torch.cat([self.model(x, edges) for x in batches]).cpu(), (logit - effects[pair])[subset]
            increase[pair] += self.compute_loss(actual, subset) - self.compute_loss(estimate, subset)
        method = f"Each kept edge was removed in turn, on {len(self.rows):,} of these rows."
        if len(subset) < len(self.rows):
            which = "each kept edge" if len(ablated) == len(self.pairs) else f"the {len(ablated):,} strongest edges"
            method = (
                f"It is a first-order estimate on {len(self.rows):,} of these rows, "
                f"corrected by removing {which} in turn on {len(subset):,} of them."
            )
        return self.create_pair_table(strength=strength, logloss_increase=increase), method

    def measure_pairs(self) -> tuple[pd.DataFrame, str]:
        """Return `ablate_edges` with each pair's `q_value`, and whether it is `confirmed`."""
        (edges, method), evidence = self.ablate_edges(), self.model.get_edge_evidence()
        ends = [pd.Index(self.node_names).get_indexer(edges[end]) for end in ("field_a", "field_b")]
        edges["q_value"] = np.nan if evidence is None else evidence.double().cpu().numpy()[*ends]
        return edges.assign(confirmed=edges["q_value"] <= MAX_Q_VALUE), method

    def create_pair_table(self, **columns: Tensor) -> pd.DataFrame:
        """Return the kept pairs with these columns, largest `strength` first, and then the pruned pairs with zeros."""
        (first, second), names = np.triu_indices(len(self.node_names), 1), np.array(self.node_names, object)
        kept = np.isin(first * len(names) + second, self.pairs.numpy() @ [len(names), 1])
        table = pd.DataFrame({"field_a": names[first], "field_b": names[second]}, dtype=str).assign(kept=kept)
        for name, values in columns.items():
            table[name] = 0.0
            table.loc[kept, name] = values.double().numpy()
        return table.sort_values(["strength", "kept"], key=abs, ascending=False, ignore_index=True)

    @torch.no_grad()
    def score_mixtures(self, rows: np.ndarray, sources: np.ndarray) -> Tensor:
        """Return `[passes, samples]` logits. Each input of a sample comes from `rows[sources[pass, sample, input]]`."""
        mixer, logits, batch = self.create_mixer(rows), [], None
        for index, source in enumerate(sources):
            has_same_history = index and (source[:, -1] == sources[index - 1, :, -1]).all()
            batch = mixer.sample(source, batch if has_same_history else None)
            logits.append(self.model(batch.to(self.model.device)).cpu())
        return torch.stack(logits)

    def compute_permutation_importance(self) -> pd.DataFrame:
        """Return, for each of `input_names`, the loss that is added when its values are permuted among the rows."""
        subset = subsample_rows(np.arange(len(self.rows)), self.get_row_budget(len(self.input_names) / 1.5))
        subset, logits = np.random.default_rng(0).permutation(subset), []
        is_permuted = np.eye(len(self.input_names) + 1, dtype=bool)[:, None, :-1]  # Each input in turn, then none.
        for chunk in self.split_rows(self.rows[subset]):
            logits.append(self.score_mixtures(chunk, (np.arange(len(chunk))[:, None] - is_permuted) % len(chunk)))
        losses = self.compute_loss(torch.cat(logits, 1), subset).numpy()
        return pd.DataFrame({"field": self.input_names, "logloss_increase": losses[:-1] - losses[-1]})

    def compute_shapley_values(self, row: int) -> tuple[Tensor, float]:
        """Return each input's sampled Shapley value in the logit of `row`, and the background rows' mean logit.

        It costs thousands of scores, so it serves only the models that have no `Contributions`.
        """
        rng, num_inputs = np.random.default_rng(0), len(self.input_names)
        background = rng.choice(self.rows, min(NUM_PERMUTATIONS, self.get_row_budget(num_inputs)))
        order, steps = rng.random((len(background), num_inputs)).argsort(1), np.arange(num_inputs + 1)[:, None, None]
        sources = np.where(order >= steps, np.arange(len(background))[:, None], len(background))
        logits = self.score_mixtures(np.concatenate([background, [row]]), sources).T.double()
        return logits.diff().gather(1, torch.from_numpy(order)).mean(0), float(logits[:, 0].mean())


def compute_pair_effects(model: ClickModel, batch: GraphBatch, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's logit, and the first-order effect on it of each of `pairs[n, 2]`, by one backward pass."""
    num_nodes = len(model.node_names)
    edges = EdgeBlock.complete(num_nodes, model.device)
    edges.weight = torch.ones(batch.num_graphs, num_nodes, num_nodes, device=model.device, requires_grad=True)
    with torch.enable_grad():
        logit = model(batch, edges)
        (gradient,) = torch.autograd.grad(logit.sum(), edges.weight, materialize_grads=True)
    return logit.detach(), gradient[:, pairs[:, 0], pairs[:, 1]] + gradient[:, pairs[:, 1], pairs[:, 0]]
