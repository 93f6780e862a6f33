"""Recovery of pairs planted among a table's real columns: `python -m experiments.evidence TABLE [roles]`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.metrics import normalized_mutual_info_score

import graphrec
from experiments.boosting import create_features, fit_ebm
from graphrec.callbacks.edge_selection import find_evidence
from graphrec.cli import run_command
from graphrec.cli.flags import Tables, add_settings
from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.models.click.edgeselect import EdgeSelectConfig
from graphrec.transforms.edge_evidence import MAX_Q_VALUE, Pair
from graphrec.transforms.field_levels import LabeledLevels, get_grid_levels
from graphrec.transforms.statistics import FieldSet

EFFECT_SIZE = 0.5  # The standard deviation of a planted pair's effect on the logit.


def plant_pairs(dataset: Dataset, num_pairs: int, seed: int) -> tuple[Dataset, set[Pair]]:
    """Simulate labels from an effect of each value, a large one of each user, and rank-2 effects of some pairs.

    Even seeds plant on all values, ids included, and odd seeds on the coarse grid. Fields that are nearly constant,
    and pairs of fields that depend strongly on each other, cannot interact identifiably and are not drawn.
    """
    rng, grids = np.random.default_rng(seed), get_grid_levels(FieldSet.from_dataset(dataset))
    levels = LabeledLevels.from_rows(dataset, np.arange(len(dataset)), grids).get_levels()
    logit = sum(rng.normal(0, 0.2, x[-1].max() + 1)[x[-1]] for x in levels)
    if (user := dataset.events.user) is not None:
        logit += rng.normal(0, 0.8, user.max() + 1)[user]
    logit -= logit.mean() + 1.3
    columns, pairs = [x[0 if seed % 2 else -1] for x in levels], set[Pair]()
    varied = [index for index, x in enumerate(columns) if np.bincount(x).max() < 0.8 * len(x)]
    while len(pairs) < num_pairs:
        first, second = sorted(rng.choice(varied, 2, replace=False).tolist())
        dependence = normalized_mutual_info_score(levels[first][-1], levels[second][-1], average_method="min")
        if dependence < 0.5 and (first, second) not in pairs:
            left, right = (rng.normal(size=(columns[i].max() + 1, 2))[columns[i]] for i in (first, second))
            effect = ((left - left.mean(0)) * (right - right.mean(0))).sum(1)
            logit += EFFECT_SIZE * effect / effect.std()
            pairs.add((first, second))
    label = (rng.random(len(dataset)) < expit(logit)).astype(np.float32)
    return replace(dataset, events=replace(dataset.events, label=label)), pairs


def find_confirmed_pairs(dataset: Dataset) -> set[Pair]:
    q_value = find_evidence(dataset, EdgeSelectConfig().test_budget).q_value
    return {(a, b) for a, b in np.argwhere(np.triu(q_value <= MAX_Q_VALUE)).tolist()}


def find_ebm_pairs(dataset: Dataset, num_pairs: int) -> set[Pair]:
    """EBM has no test, so it is told the number of pairs."""
    features, label = create_features(dataset, TRAIN)
    fields = [int(name[1:].partition("_")[0]) for name in features]
    terms = fit_ebm((features, label), interactions=num_pairs).term_features_
    return {(fields[term[0]], fields[term[1]]) for term in terms if len(term) == 2}


@add_settings("Roles", "Reading", "Settings")
def main(tables: Tables, draws: int = 20, ebm_draws: int = 3, pairs: int = 4, **options: Any) -> None:
    """Print the planted pairs that were found and the false ones, and the draws without a pair that confirmed any."""
    dataset = graphrec.build(tables, **options)
    methods = [("graphrec", draws, find_confirmed_pairs), ("ebm", ebm_draws, lambda x: find_ebm_pairs(x, pairs))]
    for name, count, find_pairs in methods:
        results = [
            (find_pairs(x), planted) for x, planted in (plant_pairs(dataset, pairs, s) for s in range(100, 100 + count))
        ]
        true_count, false_count = (sum(len(op(*result)) for result in results) for op in (set.__and__, set.__sub__))
        print(f"{name}: {true_count} of {count * pairs} planted pairs, and {false_count} false", flush=True)
    false_draws = sum(bool(find_confirmed_pairs(plant_pairs(dataset, 0, 200 + seed)[0])) for seed in range(draws))
    print(f"graphrec, no planted pair: something confirmed in {false_draws} of {draws} draws")


if __name__ == "__main__":
    run_command(main)
