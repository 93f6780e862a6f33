import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import norm

from graphrec.transforms.edge_evidence import PairSearch
from graphrec.transforms.interaction_tests import CellTest, find_cells
from graphrec.transforms.random_effects import PRECISIONS, RandomEffectsModel, Term, compute_log_ratios


def find_confirmed_pairs(columns, logit, rng):
    label = (rng.random(len(logit)) < expit(logit)).astype(float)
    fields = [[x] if x.max() < 14 else [x.clip(max=13), x] for x in columns]
    evidence = PairSearch(fields, [], label, np.ones(len(label))).run(np.zeros(len(label)))
    assert (evidence.is_selected == (evidence.q_value <= 0.05)).all()  # No validation row supports any other pair.
    return {(a, b) for a, b in np.argwhere(np.triu(evidence.is_selected)).tolist()}


def sample_effect(first, second, rng, rank=2):
    left, right = (rng.normal(size=(x.max() + 1, rank))[x] for x in (first, second))
    effect = ((left - left.mean(0)) * (right - right.mean(0))).sum(1)
    return effect / effect.std()


def test_log_ratios_match_gaussian_marginal_likelihood():
    total, variance = np.array([3.0, -7.0, 0.5]), np.array([2.0, 11.0, 40.0])
    null = norm.logpdf(total, scale=variance**0.5).sum()
    expected = [norm.logpdf(total, scale=(variance + variance**2 / x) ** 0.5).sum() - null for x in PRECISIONS]
    np.testing.assert_allclose(compute_log_ratios(total, variance, variance), expected)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 3)), min_size=1))
def test_find_cells_margins_reproduce_the_rows(rows):
    first, second = np.array(rows).T
    cell, margins = find_cells(first, second)
    assert list(zip(margins[0][cell], margins[1][cell], strict=True)) == rows
    assert len(margins[0]) == len(set(rows))


def test_random_effects_recover_planted_effects_and_shrink_noise():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(20, size=(2, 20_000)), rng.normal(size=20)
    model = RandomEffectsModel((rng.random(20_000) < expit(effects[levels[0]])) * 1.0, np.ones(20_000))
    terms = [Term.from_levels(x) for x in levels]
    model.fit(terms, 6)
    np.testing.assert_allclose(model.intercept + terms[0].effects, effects, atol=0.25)
    assert terms[1].effects.std() < 0.04  # Without shrinkage it would be about 0.07.


def test_cell_test_ignores_main_effects_that_the_model_lacks():
    rng = np.random.default_rng(0)
    first, second = rng.integers(6, size=(2, 5000))
    model = RandomEffectsModel((rng.random(5000) < 0.1 + 0.06 * (first + second)) * 1.0, np.ones(5000))
    assert CellTest(first, second).compute_z_score(model) < 2


def test_search_null_with_user_effects_confirms_nothing():
    count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        user = rng.integers(100, size=3000)
        columns = [user, *rng.integers(4, size=(2, 100))[:, user], *rng.integers(6, size=(3, 3000))]
        count += bool(find_confirmed_pairs(columns, rng.normal(size=100)[user] + 0.3 * columns[3] - 1, rng))
    assert count <= 1


@pytest.mark.parametrize("seed", range(3))
def test_search_confirms_planted_pairs_but_not_correlated_ones(seed):
    rng = np.random.default_rng(seed)
    columns = list(rng.integers(6, size=(5, 8000)))
    columns.append(np.where(rng.random(8000) < 0.7, columns[0], rng.integers(6, size=8000)))
    logit = 0.7 * (sample_effect(*columns[:2], rng) + sample_effect(*columns[2:4], rng))
    assert find_confirmed_pairs(columns, logit, rng) == {(0, 1), (2, 3)}


def test_search_confirms_low_rank_id_pair_without_repeated_cells():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.choice(150 * 150, 12_000, replace=False), 150)
    columns = [user, item, rng.integers(100, size=12_000)]
    assert find_confirmed_pairs(columns, sample_effect(user, item, rng), rng) == {(0, 1)}
