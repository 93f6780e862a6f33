"""Plants tokens that a report without `row` must not contain, and searches all its files for them."""

import base64
import json
import re

import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.explain.privacy import is_identifier

PRIVATE = re.compile(r"SECRET|RARE|98765|47\.1|122\.3")


@pytest.fixture(autouse=True)
def skip_layout(monkeypatch):
    """The positions of a figure's parts take half of its time, and do not change its text."""
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda engine, figure: None)


def generate_events():
    """40 users, with rare items, an item of one user, an outlying amount, and personal columns without a role."""
    rng, step = np.random.default_rng(0), np.arange(1200)
    user, item = step % 40, rng.integers(6, size=len(step))
    table = pd.DataFrame({"user": [f"SECRET{n}" for n in user], "item": [f"public{n}" for n in item]})
    table.loc[step % 7 == 0, "item"] = [f"RARE{n % 25}" for n in range(172)]
    table.loc[user == 3, "item"] = "RARE favorite"
    return table.assign(time=pd.date_range("2025-01-01", periods=len(step), freq="7min")), user, rng


def read_report(run, directory):
    """Return the text of all files, with the figures that the page embeds. A PNG or PDF has the content of its SVG."""
    explanation = run.explain(out=directory)
    assert not [name for name in explanation.figures if name.startswith("row_")]
    files = [path for path in directory.iterdir() if path.suffix not in (".png", ".pdf")]
    text = "\n".join(path.read_text(encoding="utf-8") for path in files)
    text += "".join(base64.b64decode(x).decode() for x in re.findall(r"svg\+xml;base64,([^\"]{99,})\"", text))
    text = re.sub(
        r'base64,[^"]+"|<script>.*?</script>| (d|x|y|width|height|transform|style)="[^"]*"', "", text, flags=re.S
    )
    return explanation, re.sub(r"\b0\.\d+|\d\.\d+e-\d+", "", text)  # Without drawing coordinates and measurements.


def render_row_text(run):
    """Return the report of the first row without its images, which are slow to plot and hold no plain text."""
    explanation = run.explain(row=0)
    for item in explanation.items:
        item.image = None
    return explanation.to_html()


@pytest.mark.parametrize("model, has_user_role", [("edgeselect", True), ("edgeselect", False), ("wemaps", True)])
def test_click_report_without_row_holds_aggregates_only(tmp_path, model, has_user_role, svg_only, small_samples):
    table, user, rng = generate_events()
    table = table.assign(
        contact=[f"SECRET{n % 8}@example.org" for n in user],
        cookieId=[f"SECRET{'ab'[n % 2]}" for n in user],
        holder=[f"SECRET-{n % 20}" for n in user],
        color=np.where(np.arange(1200) % 199 == 0, "RARE", rng.choice(["publicred", "publicblue"], 1200)),
        tags=np.where(np.arange(1200) % 201 == 0, "publica|RARE", rng.choice(["publica|publicb", "publicb"], 1200)),
        amount=np.where(np.arange(1200) == 5, 98765, rng.uniform(1, 40, 1200).round(1)),
        note="SECRET",
        label=rng.integers(2, size=1200),
    )
    table = table if has_user_role else table.rename(columns={"user": "who"}).drop(columns="item")
    settings = {"epochs": 1, "dim": 4, "batch_size": 128} | ({"prune_from": 0} if model == "edgeselect" else {})
    run = graphrec.train(table, model=model, ignore="note", shares=(0.4, 0.1, 0.5), **settings)
    explanation, text = read_report(run, tmp_path / "out")
    assert "publicred" in text and "publicb" in text and not PRIVATE.findall(text)
    data = json.loads(re.search(r'application/json">(.*?)</script>', explanation.to_html())[1])
    assert min(cell[2] for pair in data["pairs"] for cell in pair.get("cells", [])) >= 10
    if not has_user_role:  # The search can find a token.
        assert "SECRET" in render_row_text(run)


@pytest.mark.parametrize("task", ["next-item", "next-place", "interest"])
def test_sequence_report_without_row_holds_aggregates_only(tmp_path, task, svg_only, small_samples):
    table, _, _ = generate_events()
    offset = pd.factorize(table["item"])[0] / 1000
    if task == "next-place":
        table = table.assign(lat=47.1 + offset, lon=122.3 + offset)
    if task == "interest":
        run = graphrec.train(table.rename(columns={"user": "session"}), model="last-cluster", clusters=3)
    else:
        run = graphrec.train(table, epochs=1, dim=8)
    _, text = read_report(run, tmp_path / "out")
    assert not PRIVATE.findall(text) and ("public" in text or task != "interest")
    assert "SECRET" in render_row_text(run)


def test_interest_report_few_sessions_names_no_item():
    table = generate_events()[0].rename(columns={"user": "session"}).query("session < 'SECRET14'")
    clusters = graphrec.train(table, model="last-cluster", clusters=3).explain().tables["clusters"]
    assert clusters["top_items"].tolist() == [""] * 3


def test_is_identifier_by_name_and_values():
    step = np.arange(600)
    private = {"device_id": step % 3, "Customer No": step % 4, "remote": [f"10.0.0.{n % 3}" for n in step]}
    public = {
        "is_member": step % 2,
        "device": step % 3,
        "user_age": step % 50 + 0.5,
        "campaign": [f"c{n % 30}" for n in step],
    }
    dataset = graphrec.build(
        pd.DataFrame(private | public).assign(label=np.random.default_rng(0).integers(2, size=600))
    )
    assert {field.name for i, field in enumerate(dataset.schema.fields) if is_identifier(dataset, i)} == set(private)
