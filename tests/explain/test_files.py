import html
from xml.etree import ElementTree

import networkx as nx
import pandas as pd
import pytest

import graphrec
from graphrec.explain import figure as figure_module
from graphrec.explain.charts import ReportItem, create_bars


def plot_label(label):
    return ReportItem("", "", "", "", bars={"strength": create_bars([label], [1])}).figure


def test_save_special_names_stay_text(saved, names):
    texts = {text.text for text in ElementTree.parse(saved / "edges.svg").iterfind(".//{*}text")}
    assert texts >= set(names)
    assert list(nx.read_graphml(saved / "graph.graphml")) == names
    assert (saved / "edges.png").read_bytes().startswith(b"\x89PNG")
    assert (saved / "edges.pdf").read_bytes().startswith(b"%PDF")


def test_save_formula_names_are_escaped_in_csv(saved, explanation):
    for file in saved.glob("*.csv"):
        cells = pd.read_csv(file, header=None, dtype=str, keep_default_na=False).stack()
        assert not cells.str.startswith("=").any(), file.name
    edges = pd.read_csv(saved / "edges.csv")
    pd.testing.assert_frame_equal(edges.replace("'=1+1", "=1+1"), explanation.edges)
    assert "nan" not in (saved / "edges.csv").read_text(encoding="utf-8").lower()
    assert ",true," in (saved / "edges.csv").read_text(encoding="utf-8")


def test_save_existing_output_requires_overwrite(saved, explanation):
    with pytest.raises(graphrec.InputError, match="overwrite"):
        explanation.save(saved)


def test_save_onto_run_raises(run, explanation):
    with pytest.raises(graphrec.InputError, match="is a graphrec run"):
        explanation.save(run.path, overwrite=True)


def test_notebook_representations_escape_names(run, explanation):
    summary = run._repr_html_()
    assert f"{run.metrics['auc']:.4f}" in summary and "&lt;b&gt;x&lt;/b&gt;" in summary and "<b>x" not in summary
    assert html.escape(explanation.to_html()) in explanation._repr_html_()
    assert explanation.figures["fields"]._repr_png_().startswith(b"\x89PNG")


def test_figure_missing_font_logs_once(monkeypatch, capsys, recwarn):
    monkeypatch.setattr(figure_module.font_manager, "findSystemFonts", list)
    figure_module._log_missing_font.cache_clear()
    for name in ("性别", "年龄"):
        plot_label(name).render("png")
    assert capsys.readouterr().err.count("fonts-noto-cjk") == 1
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


@pytest.mark.filterwarnings("error:Glyph")
def test_figure_installed_font_draws_chinese():
    if not figure_module.find_fallback_fonts(frozenset("性别")):
        pytest.skip("no Chinese font is installed")
    figure = plot_label("性别")
    figure.canvas.draw()  # a missing glyph would warn
    assert (
        figure.axes[0].get_yticklabels()[0].get_fontfamily()[1]
        == figure_module.find_fallback_fonts(frozenset("性别"))[0]
    )
