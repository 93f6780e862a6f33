import pytest

import graphrec
from graphrec.demo import example


def train_example(task, rows, **settings):
    dataset = example(task, rows=rows)
    return dataset.table, graphrec.train(dataset.table, **dataset.options | settings)


def test_explain_fcan_shows_attribute_and_sequence_attention(sequence_runs, sequence_explanations):
    table, run = sequence_runs["next-item"]
    explanation, row = sequence_explanations["next-item"], run.get_evaluation_rows()[1][2]
    tables = explanation.tables
    attention = tables["attributes"].set_index(["to", "from"])["layer 1"]
    assert attention["department", "brand"] == 0 < attention["department", "item"]  # Attributes connect to the item.
    assert attention.groupby("to").sum().tolist() == pytest.approx([1] * 3)
    assert tables["sequence"]["layer 2"].mean() == pytest.approx(1, abs=1e-4)

    history = tables["row_history"].query("sequence == 'item'")
    assert history["events back: item"].str.split(": ").str[1].tolist() == table["item"][row - 9 : row][::-1].tolist()
    assert history["layer 1"].sum() == pytest.approx(1)
    assert tables["hit_rate"]["hit_rate"][9] == pytest.approx(run.metrics["hr@10"])
    assert explanation.edges.empty
    with pytest.raises(graphrec.InputError, match="no field graph"):
        explanation.to_networkx()


def test_explain_model_without_attention_shows_predictions(tmp_path, svg_only):
    table, run = train_example("next-item", 600, model="popularity", exclude_seen=False)
    explanation = run.explain(row=0, out=tmp_path / "out")
    assert list(explanation.figures) == ["row_predictions", "hit_rate"]
    counts = table.query("step < 8")["item"].value_counts()
    assert explanation.tables["row_predictions"]["score"].tolist() == counts[:10].tolist()
    assert "Schema" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("task", ["next-item", "next-place"])
def test_summary_baseline_equals_stored_baseline_model(sequence_runs, sequence_explanations, task):
    model = sequence_runs[task][1].stored.manifest["baseline"]["model"]
    summary = sequence_explanations[task].summary
    _, (value, lower, upper) = summary.estimates.values()
    assert lower < value == train_example(task, 600, model=model)[1].metrics[summary.primary_metric] < upper


def test_explain_stam_maps_checkins_and_predictions(sequence_explanations):
    explanation = sequence_explanations["next-place"]
    assert {"attention_by_gap", "attention_by_distance"} <= explanation.figures.keys()
    checkins, predicted = explanation.figures["row_predictions"].axes[0].collections[:2]
    for points, name in ((checkins, "row_history"), (predicted, "row_predictions")):
        assert points.get_offsets().data == pytest.approx(explanation.tables[name][["lon", "lat"]].to_numpy())
    assert explanation.tables["row_history"]["attention"].sum() == pytest.approx(1)


def test_explain_interest_model_shows_clusters_and_profile():
    explanation = train_example("interest", 1500, model="last-cluster")[1].explain(row=2)
    importance = explanation.tables["clusters"]["importance"]
    assert importance.is_monotonic_decreasing and importance.sum() == pytest.approx(1)
    bars = explanation.figures["row_profile"].axes[2].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(explanation.tables["row_profile"]["score"].tolist())
