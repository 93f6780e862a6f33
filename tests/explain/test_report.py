import re
import shutil

import pytest

from graphrec.evaluation.intervals import evaluate_with_intervals

OVERFLOWING = """selector => [...document.querySelectorAll(selector)]
    .filter(element => element.scrollWidth > element.clientWidth + 1).map(element => element.textContent)"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable)


@pytest.fixture(scope="module")
def pages(browser):
    """Yield a function that loads a report unless its page is still open, and the list of the pages' problems."""
    problems, loaded, context = [], {}, browser.new_context()
    context.on("console", lambda message: problems.append(message.text))
    context.on("weberror", lambda error: problems.append(error.error))
    context.on("request", lambda request: request.url.startswith("data:") or problems.append(request.url))

    def open_page(explanation, width=1280):
        if (key := (id(explanation), width)) not in loaded or loaded[key].is_closed():
            loaded[key] = context.new_page()
            loaded[key].set_viewport_size({"width": width, "height": 900})
            loaded[key].set_content(explanation.to_html())
        return loaded[key]

    yield open_page, problems
    context.close()


@pytest.fixture
def open_report(pages):
    """Fails the test on a script error, a console message or a network request."""
    open_page, problems = pages
    problems.clear()
    yield open_page
    assert not problems


def get_series(page, chart):
    return page.evaluate("id => echarts.getInstanceByDom(document.getElementById(id)).getOption().series", chart)


def count_pairs(page):
    """Return the number of pairs, on which the graph, the table and the count must agree."""
    count = page.locator("#ranking tr").count()
    assert count == len(get_series(page, "graph")[0]["links"]) == int(page.inner_text("#count").split()[0])
    return count


def test_page_special_names_stay_text(open_report, explanation, saved, names):
    page = open_report(explanation)
    assert set(page.locator("#graph text").all_text_contents()) == set(names)
    assert {"=no()", "<u>yes</u>"} <= set(page.locator("#combinations th").all_text_contents())
    changes = [float(text.split()[0]) / 100 for text in page.locator("#combinations td").all_text_contents()]
    assert changes == pytest.approx(explanation.combinations(*names[-2:])["change"].tolist(), abs=1e-3)
    page.locator("#graph text", has_text="<b>x</b>").hover(force=True)
    page.locator("#graph div").get_by_text("when permuted").wait_for()
    assert page.locator("b, i, u").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert (saved / "report.html").stat().st_size < 5_000_000


def test_page_keyboard_reaches_every_control_and_pair(open_report, explanation):
    page, visited = open_report(explanation), []
    describe_focus = """() => {
        const element = document.activeElement, box = element.getBoundingClientRect();
        const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
        return [element.id || element.textContent, element.contains(top), getComputedStyle(element).outlineStyle] }"""
    for key in ["Tab"] * 35 + ["End"] + ["ArrowUp"] * 26:
        if key == "End":
            page.locator("#ranking button").first.focus()
        page.keyboard.press(key)
        visited.append(page.evaluate(describe_focus))
    pairs = page.locator("#ranking button").all_text_contents()
    assert [name for name, _, _ in visited[1:34]] == ["search", "field", "status", "layer", "strength", *pairs]
    assert all(is_visible and outline == "solid" for _, is_visible, outline in visited[:34] + visited[35:])
    assert visited[34][0] not in pairs and len(pairs) == 28
    page.keyboard.press("Space")
    assert page.inner_text("#selected") == pairs[1] == page.inner_text("#ranking [aria-pressed=true]")
    page.close()  # So that no later test finds this selection.


def test_page_shows_evidence_and_matrices_on_one_scale(open_report, wide_explanation):
    page = open_report(wide_explanation)
    confirmed, unconfirmed, pruned = get_series(page, "evidence")
    assert confirmed["markLine"]["data"][0]["yAxis"] == pytest.approx(1.30103)
    assert [point["value"][1] for point in confirmed["data"]] == pytest.approx([6, 2, 1.30103])
    assert (len(unconfirmed["data"]), len(pruned["data"])) == (13, 260)
    assert sum(link["lineStyle"]["type"] == "dashed" for link in get_series(page, "graph")[0]["links"]) == 13
    before, after = page.locator("#matrices .scale").all_text_contents()[:2]
    assert before == after


def test_page_row_contributions_add_up(open_report, wide_explanation):
    figure = open_report(wide_explanation).locator("#figure-row_fields")
    values = list(map(float, figure.locator("td.number").all_text_contents()))
    base_logit, logit = map(float, re.findall(r"(-?\d+\.\d+)", figure.locator("p").inner_text())[:2])
    assert len(values) == 20 and "the other 5 fields" in figure.inner_text()
    assert sum(values) == pytest.approx(wide_explanation.tables["row_fields"]["share"].sum(), abs=1e-4)
    assert base_logit + sum(values) == pytest.approx(logit, abs=2e-3)


def test_page_filters_drive_graph_table_and_count(open_report, wide_explanation):
    page, kept = open_report(wide_explanation), wide_explanation.edges.query("kept")
    assert count_pairs(page) == 276
    assert page.locator("#ranking td:nth-child(2)").all_text_contents()[1:4] == [
        "confirmed",
        "confirmed, pruned",
        "unconfirmed",
    ]
    for status, expected in {"confirmed": 3, "unconfirmed": 13, "kept": 15, "pruned": 261, "all": 276}.items():
        page.select_option("#status", status)
        assert count_pairs(page) == expected
    page.fill("#search", "COLOR_of_the_page  shape_of_the_offer")
    assert count_pairs(page) == 1 and "pruned" in page.inner_text("#ranking")
    page.fill("#search", "")
    page.locator("#graph text").first.click(force=True)
    assert count_pairs(page) == 23 and page.input_value("#field") != ""
    page.select_option("#field", "")
    page.locator("#strength").fill("50")
    assert count_pairs(page) == (kept["strength"] >= kept["strength"].max() / 2).sum()
    page.select_option("#layer", label="2")
    effect = wide_explanation.pairs.layers[1]["effect"].triu()
    assert count_pairs(page) == (effect >= effect.max() / 2).sum()
    assert page.inner_text("#matrices").count("layer 2") == page.locator("#matrices table").count()
    page.close()  # So that no later test finds these filters.


def test_page_several_labels_shows_pairs_side_by_side(open_report, labels_explanation, names):
    page = open_report(labels_explanation, width=390)
    header, *rows = (row.locator("th, td").all_inner_texts() for row in page.locator("#label-pairs tr").all()[:3])
    assert [name.split()[0] for name in header] == ["pair", "label", "<i>like"] and not page.locator("i").count()
    assert [row[0] for row in rows] == [" × ".join(names[-2:]), " × ".join(names[2:4])]
    assert [[cell.split()[-1] == "confirmed" for cell in row[1:]] for row in rows] == [[True, False], [False, True]]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("task", ["ctr", "next-item", "next-place"])
def test_page_narrow_viewport_is_readable(open_report, wide_explanation, sequence_explanations, task):
    explanation = wide_explanation if task == "ctr" else sequence_explanations[task]
    page = open_report(explanation, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("[...document.querySelectorAll('.card')].every(card => card.offsetWidth > 360)")
    assert page.evaluate("[...document.images].every(image => image.width >= 0.69 * image.naturalWidth)")
    assert not page.evaluate(OVERFLOWING, "#combinations td, #ranking button, .bars td")
    if task == "ctr":  # A pair wraps between its names at most.
        assert page.evaluate("[...document.querySelectorAll('#ranking button')].every(x => x.offsetHeight < 70)")
    else:
        predictions = explanation.tables["row_predictions"]
        assert predictions[task.removeprefix("next-")][0] in page.inner_text("#figure-row_predictions table")
        assert page.locator("#figure-row_history td.number").count() >= 5


@pytest.mark.parametrize("task, baseline", [("next-item", "baseline"), ("next-place", "visit-count")])
def test_page_ranking_task_shows_one_metric_beside_baseline(
    open_report, sequence_runs, sequence_explanations, task, baseline
):
    run = sequence_runs[task][1]
    page, metric, metrics = (
        open_report(sequence_explanations[task]),
        run.task.evaluator.primary_metric,
        evaluate_with_intervals(run.task.evaluator, run.stored.evaluation_rows),
    )
    model, reference = page.locator("#headline div").all_inner_texts()
    assert re.findall(r"\d\.\d{4}", model) == [f"{metrics[metric + x]:.4f}" for x in ("", "_ci_lower", "_ci_upper")]
    assert baseline in reference and "95% interval" in reference
    assert not page.get_by_text("mrr", exact=True).is_visible()
    assert f"{metrics['rows']} rows of the test split" in page.inner_text("#rows")
