import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss

import graphrec
from graphrec.explain import attribution
from graphrec.explain.attribution import FieldAttribution
from graphrec.explain.click_row import RowTerms
from graphrec.explain.combinations import find_group_starts, format_ranges
from graphrec.graph import EdgeBlock


@pytest.mark.parametrize("seed", range(3))
def test_ablate_edges_xor_label_ranks_true_pair_first(generate_xor, seed):
    table = generate_xor(["noise 1", "noise 2", "A", "B"], seed, 1000)
    run = graphrec.train(table, epochs=2, dim=8, batch_size=128, seed=seed, prune_from=0)
    edges, _ = FieldAttribution(*run.get_evaluation_rows()).ablate_edges()
    assert edges.loc[0, ["field_a", "field_b", "kept"]].tolist() == ["A", "B", True]
    assert edges["logloss_increase"].idxmax() == 0
    assert edges["strength"][0] > 3 * edges["strength"][1]


def test_edges_after_selection_lists_each_pair_once(run, explanation, names):
    edges = explanation.edges
    assert list(edges) == ["field_a", "field_b", "kept", "strength", "logloss_increase", "q_value", "confirmed"]
    assert len({frozenset(pair) for pair in edges[["field_a", "field_b"]].to_numpy()}) == len(edges) == 28
    assert edges["strength"].is_monotonic_decreasing
    assert 0 < edges["kept"].sum() == run.model.get_kept_mask().sum() // 2 < 28
    assert not edges.loc[~edges["kept"], ["strength", "logloss_increase"]].to_numpy().any()
    assert set(explanation.tables["fields"]["field"][:2]) == set(names[-2:])


def test_edges_without_evidence_confirms_nothing(run, monkeypatch, small_samples):
    monkeypatch.setattr(run.model, "get_edge_evidence", lambda: None)
    edges = run.explain().edges
    assert edges["q_value"].isna().all() and not edges["confirmed"].any()


def test_edges_with_evidence_lead_with_confirmed_pairs(wide_explanation):
    edges, names = wide_explanation.edges.sort_values("q_value"), wide_explanation.to_pyg().field_names
    assert edges["q_value"][:5].tolist() == [1e-6, 0.01, 0.05, 0.2, 1]
    confirmed = edges.query("confirmed")[["field_a", "field_b", "kept"]].to_numpy().tolist()
    assert confirmed == [[*names[:2], True], [*names[7:9], False], [*names[2:4], True]]
    graph, bars = wide_explanation.figures["edges"].axes
    assert ["unconfirmed" in label.get_text() for label in bars.get_yticklabels()] == [False] * 3 + [True] * 12
    dashed = [lines for lines in graph.collections if lines.get_linestyle()[0][1]]
    assert [len(lines.get_segments()) for lines in dashed] == [13]
    assert [text.get_text() for text in graph.figure.legends[0].texts][:3] == ["confirmed", "unconfirmed", "pruned"]


def test_logloss_increase_matches_edge_removal(run, explanation):
    task, rows = run.get_evaluation_rows()
    for edge in explanation.edges.head(3).itertuples():
        edges = EdgeBlock.complete(len(run.model.node_names))
        a, b = map(run.model.node_names.index, (edge.field_a, edge.field_b))
        edges.mask[a, b] = edges.mask[b, a] = False
        loss = log_loss(run.dataset.events.label[rows], task.scorer.compute_logits(rows, edges=edges).sigmoid())
        assert edge.logloss_increase == pytest.approx(loss - run.metrics["logloss"], abs=1e-5)


def test_ablate_edges_small_budget_approximates_and_states_method(run, explanation, monkeypatch):
    measured = FieldAttribution(*run.get_evaluation_rows())
    monkeypatch.setattr(attribution, "FLOP_BUDGET", measured.row_cost * 20)
    edges, method = measured.ablate_edges()
    assert f"first-order estimate on {len(measured.rows)}" in method and "in turn on 64" in method
    assert edges["logloss_increase"][0] == pytest.approx(explanation.edges["logloss_increase"][0], rel=0.2)


def test_combinations_xor_label_shows_signs(run, explanation, names):
    table = explanation.combinations(*names[-2:])
    differs = table["value_a"] != table["value_b"]
    assert len(table) == 4 and table["rows"].sum() == run.metrics["rows"]
    assert (table["change"][differs] > 0.2).all() and (table["change"][~differs] < -0.2).all()
    assert (table["click_rate"][differs] > 0.8).all()
    with pytest.raises(graphrec.InputError, match="no field 'absent'. Choose from"):
        explanation.combinations("absent", "score")


def test_format_ranges_uses_fewest_distinguishing_digits():
    assert format_ranges(np.array([12.3456, 98765.0])) == ["< 12", "12 to < 99000", "≥ 99000"]
    assert format_ranges(np.array([1995.0, 1998.0])) == ["< 1995", "1995 to < 1998", "≥ 1998"]


def test_find_group_starts_uneven_bins_balances_rows():
    assert find_group_starts(np.array([1] * 100 + [50] * 4), 3).tolist() == [0, 100, 102]
    assert find_group_starts(np.array([1, 1, 500]), 3).tolist() == [0, 1, 2]


def test_edges_with_zero_association_keep_the_effect_of_their_features(run, names, monkeypatch):
    for layer in run.model.layers:
        monkeypatch.setattr(layer.alpha, "data", torch.zeros_like(layer.alpha))
    measured = FieldAttribution(*run.get_evaluation_rows())
    strongest = measured.ablate_edges()[0].iloc[0]
    assert [strongest["field_a"], strongest["field_b"]] == names[-2:] and strongest["strength"] > 0.1
    assert len(measured.layers) == run.config.layers


def test_shapley_values_sum_to_logit(run):
    task, rows = run.get_evaluation_rows()
    values, base_logit = FieldAttribution(task, rows).compute_shapley_values(rows[3])
    expected = task.evaluator.evaluate_rows(rows)["score"][3]
    assert expit(base_logit + values.sum().item()) == pytest.approx(expected, abs=1e-5)


def test_explain_row_shows_contributions_of_predict(run, explanation, names):
    table = run.dataset.get_evaluation_rows("test")[1][3].to_pandas()
    terms = run.predict(table, contributions=True).iloc[0].filter(like="contribution_")
    pair, shares = terms[f"contribution_{names[-2]}*{names[-1]}"], explanation.tables["row_fields"].set_index("field")
    assert set(shares.index[:2]) == set(names[-2:])
    assert explanation.tables["row_edges"]["effect"][0] == pytest.approx(pair, abs=1e-5)
    own_pairs = terms.filter(like="*").filter(like=names[-1]).sum()
    assert shares["share"][names[-1]] == pytest.approx(terms[f"contribution_{names[-1]}"] + own_pairs / 2, abs=1e-5)


def test_explain_several_labels_lists_each_label_with_its_own_pair(labels_run, labels_explanation, names):
    edges = labels_explanation.edges.set_index(["field_a", "field_b"])
    for label, pair in {"label": names[-2:], "<i>like": names[2:4]}.items():
        assert edges.index[edges[f"confirmed_{label}"]].tolist() == [tuple(pair)]
        assert edges[f"strength_{label}"].idxmax() == edges[f"logloss_increase_{label}"].idxmax() == tuple(pair)
    assert edges["strength"].equals(edges["strength_<i>like"]) and len(edges) == 15
    assert labels_explanation.tables["edges"].equals(labels_explanation.edges)
    assert set(labels_explanation.tables["row_fields"]["field"][:2]) == set(names[2:4])
    with pytest.raises(graphrec.InputError, match="no label 'absent'"):
        labels_run.explain(label="absent")


def test_explain_label_without_values_is_left_out(labels_run, generate_xor, names, small_samples):
    table = generate_xor(names[2:], rows=20).assign(**{"<i>like": np.nan})
    explanation = labels_run.explain(table)
    assert explanation.label == "label" and list(explanation.edges.filter(like="kept")) == ["kept", "kept_label"]


def test_explain_text_and_vector_fields_show_no_codes(generate_xor, small_samples):
    rng, table = np.random.default_rng(0), generate_xor(list("ab"), rows=300)
    table = table.assign(note=rng.choice(["red shoes", "blue hat"], 300), point=[f"{x:.2f},1" for x in rng.random(300)])
    explanation = graphrec.train(table, text="note", vector="point", epochs=1, dim=4, prune_from=0).explain(row=0)
    values = explanation.tables["row_fields"].set_index("field")["value"]
    assert values[["note", "point"]].tolist() == ["(text)", "(vector)"]
    assert explanation.combinations("note", "point")["rows"].tolist() == [explanation.metrics["rows"]]


@pytest.mark.parametrize("row", [-1, 3000])
def test_explain_row_out_of_range_names_range(run, row):
    with pytest.raises(graphrec.InputError, match=f"`row` from 0 to {run.metrics['rows'] - 1}"):
        run.explain(row=row)


def test_edges_paper_preset_keeps_pairs_that_pass_in_any_row(generate_xor, small_samples):
    run = graphrec.train(generate_xor(list("abcd"), rows=300), preset="paper", epochs=1, layers=2, members=2)
    for layer in run.model.layers:  # Positive, but below the threshold. The pair a, c passes in one direction.
        layer.alpha.data[0, 1] = layer.alpha.data[1, 0] = layer.alpha.data[0, 2] = 0.01
    explanation = run.explain()
    pruned = explanation.edges.query("not kept")
    assert pruned[["field_a", "field_b", "strength"]].to_numpy().tolist() == [["a", "b", 0]]
    weights = explanation.tables["association"].set_index(["to", "from"])
    assert weights.loc[("a", "c"), "after the threshold"] == 0 < weights.loc[("a", "c"), "before the threshold"]
    assert explanation.tables["similarity"].groupby("to")["similarity attention"].sum().between(0.5, 1).all()


@pytest.mark.parametrize("model, pair_count", [("lr", 3), ("dcnv2", 0)])
def test_explain_model_without_edges_ranks_fields(generate_xor, model, pair_count, small_samples):
    table = generate_xor(list("abc"), rows=600)
    table["label"] = (table["b"] == "=no()") ^ (np.arange(600) % 5 == 0)
    explanation = graphrec.train(table, model=model, epochs=1).explain()
    assert len(explanation.edges) == pair_count and not explanation.edges["kept"].any()
    assert explanation.tables["fields"]["field"][0] == "b"
    assert "Field importance" in explanation.to_html()


@pytest.mark.parametrize("model", ["edgeselect", "wemaps"])
def test_explain_row_with_history_shows_its_events(model, small_samples):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": np.arange(600) % 20, "item": rng.integers(20, size=600), "step": np.arange(600)})
    table["label"] = rng.integers(2, size=600)
    items = pd.DataFrame({"item": range(20), "tags": ["a|b", "c"] * 10})
    run = graphrec.train(table, items=items, time="step", model=model, epochs=1, dim=8, history=5)
    explanation, (task, rows) = run.explain(row=7), run.get_evaluation_rows()
    history, earlier = explanation.tables["row_history"], table[: rows[7]].query(f"user == {rows[7] % 20}")[::-1][:5]
    assert history["item"].tolist() == earlier["item"].astype(str).tolist()
    assert history["clicked"].tolist() == earlier["label"].astype(bool).tolist()
    assert history["attention"].sum() == pytest.approx(1)
    terms = RowTerms.compute(explanation.pairs.combinations.attribution, task.scorer, rows[7])
    assert terms.base + terms.shares.sum() == pytest.approx(task.scorer.compute_logits(rows)[7].item(), abs=1e-5)
    assert (terms.pairs is None) == (model == "wemaps")
    if model == "edgeselect":
        assert "history" in explanation.to_networkx() and "the user&#39;s last 5 events" in explanation.to_html()
    else:
        assert explanation.tables["row_attention"].groupby("to")["attention"].sum().tolist() == pytest.approx([1] * 3)
        scores = run.recommend(rows[7] % 20, k=20, candidates=range(20)).set_index("item")["score"]
        drawn = explanation.tables["candidates"].set_index("item")["score"]
        assert len(drawn) >= 5 and drawn.tolist() == pytest.approx(scores[drawn.index].tolist(), abs=1e-5)


def test_explanation_converts_to_pyg_and_networkx(run, explanation, names):
    converted, strongest = explanation.to_pyg(), explanation.edges.iloc[0]
    assert converted.validate() and converted.field_names == names
    assert converted.edge_index[:, converted.edge_mask == 1].tolist() == [[6, 7], [7, 6]]
    assert torch.count_nonzero(converted.edge_mask) == run.model.get_kept_mask().sum()
    graph = explanation.to_networkx()
    assert list(graph) == names and graph.number_of_edges() == explanation.edges["kept"].sum()
    assert graph.edges[names[-2:]]["strength"] == strongest["strength"]
    assert explanation.to_networkx(pruned=True).number_of_edges() == 28


def test_explain_short_histories_returns_finite_values(small_samples):
    table = pd.DataFrame({"user": np.arange(200) % 10, "item": np.arange(200) % 7, "step": range(200)})
    run = graphrec.train(table.assign(label=np.arange(200) % 3 == 0), epochs=1, dim=4)
    rows = pd.DataFrame({"user": "new", "item": [1, 2, 3, 4], "step": range(4), "label": [1, 0, 0, 1]})
    for row in (0, 1, 3):
        explanation = run.explain(rows, row=row)
        assert len(explanation.tables.get("row_history", [])) == row
        assert np.isfinite(explanation.tables["row_fields"]["share"]).all()
    assert "4 rows of the given table" in explanation.to_html()


def test_explain_after_refit_names_training_rows(generate_xor):
    run = graphrec.train(generate_xor(list("abc"), rows=300), epochs=1, dim=4, refit=True)
    explanation = run.explain()
    text = explanation.to_html().split("<script")[0]
    assert "training rows" in explanation.summary.rows and explanation.summary.rows in text
    assert "held-out" not in text and "test split" not in text
    assert explanation.summary.estimates == {"edgeselect": [run.metrics["auc"], None]} and "before the refit" in text
