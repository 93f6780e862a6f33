"""Which pairs of fields interact: stepwise selection with false discovery rate control. It takes no seed."""

import copy
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtr

from graphrec.transforms.interaction_tests import CellTest, LowRankTest, find_cells
from graphrec.transforms.random_effects import RandomEffectsModel, Term

MAX_Q_VALUE = 0.05
MIN_ID_LEVELS = 70  # A field with more levels also gets the low-rank test.
MIN_VALIDATION_Z_SCORE = 2.0
SHRINKAGE = 0.3  # A selected pair is overfitted on purpose, or what is left of it would confirm correlated pairs.
MAX_PAIRS_PER_FIELD = 3  # On average; it bounds the time of the search, and of training.

type Pair = tuple[int, int]


class EdgeEvidence(NamedTuple):
    q_value: np.ndarray  # [fields, fields]
    is_selected: np.ndarray  # [fields, fields]: the confirmed pairs, and unconfirmed ones with a validated gain.


class PairSearch:
    """Adds pairs to a model with all main effects, and tests each pair given the others.

    Args:
        fields: For each field, each row's level at one or more resolutions, the coarsest first.
        nuisances: The levels of further main effects, such as the display position.
    """

    def __init__(
        self, fields: Sequence[list[np.ndarray]], nuisances: list[np.ndarray], label: np.ndarray, weight: np.ndarray
    ) -> None:
        # Without the codes that these rows lack, the tables of large vocabularies are far smaller.
        fields = [[(np.bincount(x) > 0).cumsum().take(x) - 1 for x in resolutions] for resolutions in fields]
        self.fields, self.model = fields, RandomEffectsModel(label, weight)
        self.main_terms = [Term.from_levels(levels) for levels in itertools.chain(*fields, nuisances)]
        self.model.fit(self.main_terms, 6)
        self.pairs = list(itertools.combinations(range(len(fields)), 2))
        self.selected: dict[Pair, list[Term]] = {}
        self.num_levels = [np.count_nonzero(np.bincount(levels[-1])) for levels in fields]
        self.is_duplicate = cache(self._is_duplicate)

    def create_tests(self, pair: Pair) -> list[CellTest | LowRankTest]:
        first, second = (self.fields[field] for field in pair)
        tests: list[CellTest | LowRankTest] = [CellTest(first[0], second[0])]
        if len(first) > 1 or len(second) > 1:
            tests.append(CellTest(first[-1], second[-1]))
        if min(self.num_levels[field] for field in pair) > MIN_ID_LEVELS:
            tests.append(LowRankTest(first[-1], second[-1]))
        return tests

    def test_pair(self, pair: Pair) -> tuple[float, float]:
        """Return the p-value, with a Bonferroni correction for the pair's tests, and the negated z-score."""
        z_scores = [test.compute_z_score(self.model) for test in self.create_tests(pair)]
        return min(float(ndtr(-max(z_scores))) * len(z_scores), 1.0), -max(z_scores)

    def fit_pair(self, pair: Pair, model: RandomEffectsModel, shrinkage: float = SHRINKAGE) -> list[Term]:
        return [test.fit_term(model, shrinkage) for test in self.create_tests(pair) if test.compute_z_score(model) > 1]

    def _is_duplicate(self, first: int, second: int) -> bool:
        """Return True for two fields that nearly determine each other, such as a user and a postcode."""
        fewer, more = sorted((self.num_levels[first], self.num_levels[second]))
        return bool(
            more < 1.5 * fewer and len(find_cells(self.fields[first][-1], self.fields[second][-1])[1][0]) < 1.15 * more
        )

    def is_redundant(self, pair: Pair) -> bool:
        """Return True if the data cannot tell `pair` from a selected pair."""
        others = (other for selected in self.selected for other in (selected, selected[::-1]))
        return any(all(a == b or self.is_duplicate(a, b) for a, b in zip(pair, other, strict=True)) for other in others)

    def is_significant(self, p_value: float, rank: int) -> bool:
        """The Benjamini-Hochberg condition."""
        return p_value * len(self.pairs) / rank <= MAX_Q_VALUE

    def select_forward(self) -> dict[Pair, tuple[float, float]]:
        """Add the most significant pair and refit, until none is left. Return the last test result of each pair."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            results = dict(zip(self.pairs, pool.map(self.test_pair, self.pairs), strict=True))
        tested_at = dict.fromkeys(self.pairs, 0)
        while tested_at and len(self.selected) < MAX_PAIRS_PER_FIELD * len(self.fields):
            best = min(tested_at, key=results.__getitem__)
            if tested_at[best] < len(self.selected):  # A new pair rarely strengthens another, so retest lazily.
                results[best] = (1.0, 0.0) if self.is_redundant(best) else self.test_pair(best)
                tested_at[best] = len(self.selected)
            elif self.is_significant(results[best][0], len(self.selected) + 1):
                del tested_at[best]
                self.selected[best] = self.fit_pair(best, self.model)
                self.model.fit(self.main_terms, len(self.selected).bit_count() == 1)
            else:
                break
        return results

    def eliminate_backward(self, results: dict[Pair, tuple[float, float]]) -> None:
        """Retest each selected pair given the others, the largest table first: it may stand in for smaller ones."""
        for pair in sorted(self.selected, key=lambda pair: -self.num_levels[pair[0]] * self.num_levels[pair[1]]):
            self.model.add_logit(-sum(term.get_logit() for term in self.selected.pop(pair)))
            self.model.fit([term for other, terms in self.selected.items() if {*other} & {*pair} for term in terms], 1)
            results[pair] = self.test_pair(pair)
            if self.is_significant(results[pair][0], len(self.selected) + 1):
                self.selected[pair] = self.fit_pair(pair, self.model)

    def count_useful_pairs(self, candidates: list[Pair], validation_weight: np.ndarray) -> int:
        """Return the length of the prefix of `candidates` with the largest significant gain on the validation rows."""
        model, losses, best_gain, best_count = copy.copy(self.model), self.model.get_losses(), 0.0, 0
        for count, pair in enumerate(candidates, 1):
            self.fit_pair(pair, model, shrinkage=1.0)
            gains = (losses - model.get_losses()) * validation_weight
            if gains.sum() > max(best_gain, MIN_VALIDATION_Z_SCORE * np.sqrt((gains**2).sum())):
                best_gain, best_count = gains.sum(), count
        return best_count

    def run(self, validation_weight: np.ndarray) -> EdgeEvidence:
        results = self.select_forward()
        self.eliminate_backward(results)
        order = sorted(self.pairs, key=lambda pair: (pair not in self.selected, results[pair]))
        q_value = np.array([results[pair][0] for pair in order]) * len(order) / np.arange(1, len(order) + 1)
        # A pair that the search did not select stays unconfirmed, even if it was significant before the last refit.
        q_value[len(self.selected) :] = q_value[len(self.selected) :].clip(1.01 * MAX_Q_VALUE, 1)
        q_value = np.minimum.accumulate(q_value[::-1])[::-1]
        stop = min(len(order) // 2, len(self.selected) + len(self.fields))
        num_selected = len(self.selected) + self.count_useful_pairs(order[len(self.selected) : stop], validation_weight)
        evidence = EdgeEvidence(np.ones((len(self.fields),) * 2), np.zeros((len(self.fields),) * 2, bool))
        first, second = np.array(order, np.int64).reshape(-1, 2).T
        for matrix, values in zip(evidence, (q_value, np.arange(len(order)) < num_selected), strict=True):
            matrix[first, second] = matrix[second, first] = values
        return evidence
