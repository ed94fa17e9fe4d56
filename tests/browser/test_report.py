"""Tests of the report in Chromium, which must be on the PATH or named by the variable CHROMIUM."""

import os
import re
import shutil

import numpy as np
import pytest
from helpers import PROBLEM_TYPES, fit_tiny, make_mixed_frame, make_tiny_recipe, run_python
from playwright.sync_api import sync_playwright
from sklearn.metrics import precision_recall_fscore_support

SECTION_IDS = {"stack", "importance", "scores", "calibration", "layers", "leaderboard"}
MARKUP = "</td></svg><img src=x onerror=\"document.title='run'\">{{ 7 * 7 }}"


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    assert executable, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """An offline page. Teardown asserts that it requested only its own URL and logged nothing."""
    page = browser.new_page(offline=True)
    requested_urls = []
    console_messages = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    yield page
    assert requested_urls == [page.url]
    assert console_messages == []
    page.close()


@pytest.fixture(scope="module", params=PROBLEM_TYPES)
def predictor(request):
    removed = {"layer.1.portfolio.lightgbm_arithmetic": False, "layer.1.portfolio.lightgbm": False}
    recipe = make_tiny_recipe(layers=2, trials=1, families=["lightgbm", "linear"], **removed)
    return fit_tiny(make_mixed_frame(request.param), recipe=recipe)


def read_table_rows(page, section_id):
    rows = page.locator(f"#{section_id} tr").all()
    return [row.locator("td, th").all_inner_texts() for row in rows]


@pytest.mark.parametrize("has_test_table", [False, True])
def test_report_shows_every_section_with_correct_values(predictor, has_test_table, page, tmp_path):
    problem_type = predictor.problem_type
    test = make_mixed_frame(problem_type, 150, seed=1)
    predictor.report(tmp_path / "report.html", test if has_test_table else None)
    page.goto((tmp_path / "report.html").as_uri())
    error_section_id = "residuals" if problem_type == "regression" else "confusion"
    for section_id in (*SECTION_IDS, error_section_id, "columns"):
        assert page.locator(f"#{section_id}").locator("svg, table").bounding_box()["height"] > 40
    for chart in page.locator("#history svg").all():
        assert chart.bounding_box()["height"] > 40
    assert not re.search(r"\b(nan|None|inf)\b", page.locator("main").inner_html())

    scored_frame = test if has_test_table else make_mixed_frame(problem_type)
    expected_score = predictor.evaluate(scored_frame)[predictor.metric]
    score_cells = read_table_rows(page, "scores")[1]
    assert float(score_cells[2 if has_test_table else 1]) == pytest.approx(expected_score, rel=1e-4)
    if has_test_table:
        assert float(score_cells[3]) > 1.2 * expected_score  # the constant baseline

    leaderboard = predictor.leaderboard()
    model_names = [row[0] for row in read_table_rows(page, "leaderboard")[1:]]
    assert model_names == leaderboard["model"].tolist()
    diagram_text = page.locator("#stack svg").text_content()
    assert all(name in diagram_text for name in leaderboard["model"][leaderboard["weight"] > 0])
    assert read_table_rows(page, "importance")[0][0] in ("size", "review")
    if problem_type != "regression":
        counts = [int(cell) for row in read_table_rows(page, "confusion")[1:] for cell in row[1:]]
        assert sum(counts) == len(scored_frame)

    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_report_shows_curves_class_scores_and_partial_dependence(predictor, page, tmp_path):
    test = make_mixed_frame(predictor.problem_type, 150, seed=1)
    predictor.report(tmp_path / "report.html", test)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("#dependence .panels > div").count() == 4
    titles = page.locator("svg[aria-label='Partial dependence on size'] title").all_text_contents()
    points = np.array([title.split(", ") for title in titles], float)
    expected = predictor.partial_dependence(test, "size")
    expected = expected[["yes"]] if predictor.problem_type == "binary" else expected
    np.testing.assert_allclose(points[:20, 0], expected.index, atol=1e-3)
    np.testing.assert_allclose(points[:, 1], expected.to_numpy().T.ravel(), rtol=1e-3)
    if predictor.problem_type != "regression":
        scores = np.array([row[1:] for row in read_table_rows(page, "classes")[1:]], float)
        expected = precision_recall_fscore_support(test["y"], predictor.predict(test), average=None)
        names = [row[0] for row in read_table_rows(page, "classes")[1:]]
        np.testing.assert_allclose(scores[np.argsort(names)].T, expected[:2], atol=1e-4)
    if predictor.problem_type == "binary":
        pixels = page.locator("#roc polyline").first.get_attribute("points").split()
        points = np.array([pixel.split(",") for pixel in pixels], float)[::-1]
        x, y = ((points - points[0]) / (points[-1] - points[0])).T
        assert np.trapezoid(y, x) == pytest.approx(predictor.evaluate(test)["roc_auc"], abs=0.01)


def test_report_command_escapes_column_names_and_values(page, tmp_path):
    frame = make_mixed_frame().replace({"yes": f"a{MARKUP}", "shop 3": f"b{MARKUP}"})
    frame = frame.assign(**{f"c{MARKUP}": frame["y"]}).rename(columns={"y": MARKUP})
    fit_tiny(frame, MARKUP).save(tmp_path / "model")
    frame[:99].to_csv(tmp_path / "test.csv", index=False)
    command = ["-m", "autostack", "report", "model", "test.csv"]
    assert run_python(*command, cwd=tmp_path).stdout == "Saved report.html.\n"
    assert "report.html exists" in run_python(*command, cwd=tmp_path).stderr
    page.goto((tmp_path / "report.html").as_uri())
    assert page.title() == f"Predictor of {MARKUP}"
    assert page.locator("img, script").count() == 0
    assert read_table_rows(page, "importance")[0][0] == f"c{MARKUP}"
    assert f"a{MARKUP}" in read_table_rows(page, "confusion")[0]
    assert read_table_rows(page, "dependence")[0][0] == f"c{MARKUP}"
    assert f"a{MARKUP}" in [row[0] for row in read_table_rows(page, "dependence")]
    assert f"a{MARKUP}" in [row[0] for row in read_table_rows(page, "classes")]
    assert "target leakage" in page.locator("#warnings").inner_text()
