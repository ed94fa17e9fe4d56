"""Tests of the report that need no browser. `tests/browser` checks the rendered page."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_tiny,
    make_binary_target,
    make_boosting_recipe,
    make_mixed_frame,
    make_textless_frame,
)
from sklearn.metrics import mean_poisson_deviance

from autostack.inspection.evaluator import Evaluator
from autostack.inspection.report import render_report
from autostack.metrics import DecisionRule
from autostack.models.diagnostics import Diagnostics


def read_section(html, section_id):
    """Return the HTML of a section, or an empty string if it is absent."""
    return "".join(re.findall(rf'<section id="{section_id}".*?</section>', html, re.DOTALL))


def read_table_rows(html, section_id):
    rows = re.findall(r"<tr>(.*?)</tr>", read_section(html, section_id), re.DOTALL)
    return [re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row) for row in rows]


def render_page(predictor, test, directory):
    predictor.report(directory / "report.html", test)
    return (directory / "report.html").read_text("utf-8")


def render_changed_state(predictor, **changes):
    return render_report(Evaluator(replace(predictor._state, **changes), predictor.metric), None)


@pytest.fixture(scope="module")
def one_layer_predictor():
    return fit_tiny(make_textless_frame("regression")[:100])


@pytest.mark.parametrize("has_test_table", [False, True])
def test_report_renders_every_section(loaded_predictor, has_test_table, tmp_path):
    """mypy cannot check the attribute names in the templates, but an undefined name raises."""
    problem_type = loaded_predictor.problem_type
    test = make_mixed_frame(problem_type, 30, seed=1) if has_test_table else None
    loaded_predictor.report(tmp_path / "report.html", test)
    html = (tmp_path / "report.html").read_text("utf-8")
    expected = {"stack", "importance", "scores", "calibration", "layers", "leaderboard"}
    expected |= {"columns", "dependence"}
    expected |= {"drift"} if has_test_table else set()
    expected |= {"residuals"} if problem_type == "regression" else {"confusion", "classes"}
    expected |= {"roc", "precision-recall", "lift"} if problem_type == "binary" else set()
    assert set(re.findall(r'<section id="([\w-]+)"', html)) - {"warnings", "history"} == expected
    assert ("Constant baseline" in html) == has_test_table
    assert html.index('id="scores"') < html.index('id="importance"') < html.index('id="dependence"')
    assert ("tune_threshold" in read_section(html, "confusion")) == (problem_type == "binary")
    assert "models that a bag keeps for prediction" in read_section(html, "stack")
    assert ("in 30 test rows" if has_test_table else "in 32 synthetic rows") in html


@pytest.mark.parametrize("loaded_predictor", ["binary"], indirect=True)
def test_report_omits_curves_for_a_test_table_with_one_class(loaded_predictor, tmp_path):
    loaded_predictor.report(tmp_path / "report.html", make_mixed_frame().query("y == 'no'")[:30])
    html = (tmp_path / "report.html").read_text("utf-8")
    assert 'id="roc"' not in html
    assert not re.search(r"\bnan\b", html)


def test_report_omits_rare_categories_from_partial_dependence(tmp_path):
    frame = make_mixed_frame(row_count=150)[["shop", "y"]]
    fit_tiny(frame).report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    section = re.search(r'id="dependence".*?</section>', html, re.DOTALL)[0]
    listed = re.findall(r'<td class="text">(.*?)</td>', section)
    assert listed
    assert (frame["shop"].value_counts()[list(set(listed) - {"(blank)"})] >= 10).all()


def test_calibration_curve_is_independent_of_row_order_for_tied_predictions():
    target = make_binary_target(np.repeat([0, 1], [1400, 600]))
    diagnostics = Diagnostics.from_predictions(target, np.full((2000, 1), 0.3), DecisionRule())
    np.testing.assert_allclose(diagnostics.calibration, 0.3, atol=0.1)


def test_report_states_the_exposure_constraints_and_validation_table(tmp_path):
    frame = make_textless_frame("regression").assign(years=lambda rows: 1 + rows["count"])
    frame["y"] *= frame["years"]
    options = {"exposure": "years", "monotone_constraints": {"size": 1, "noise": -1}}
    predictor = fit_tiny(frame[:200], validation=frame[200:300], **options)
    predictor.report(tmp_path / "report.html", frame[300:])
    page = (tmp_path / "report.html").read_text()
    for text in ("proportional to years", "never decrease as size", "never increase as noise"):
        assert text in page
    assert "<th>Validation</th>" in page
    assert "out of fold" not in page.lower()
    rate = frame["y"][:200].sum() / frame["years"][:200].sum()
    baseline = mean_poisson_deviance(frame["y"][300:], rate * frame["years"][300:])
    assert f"<td>{baseline:.5g}</td>" in page


def test_report_scores_the_quantiles(tmp_path):
    frame = make_textless_frame("regression")
    predictor = fit_tiny(frame[:200], quantiles=[0.9])
    predictor.report(tmp_path / "report.html", frame[200:])
    coverage = predictor.evaluate(frame[200:])["coverage:0.9"]
    page = (tmp_path / "report.html").read_text()
    assert f"coverage:0.9</td><td></td><td>{coverage:.5g}</td><td></td>" in page


def test_multi_label_report_has_unique_ids_and_styled_warnings(tmp_path):
    frame = make_textless_frame("regression").eval("z = -y").eval("leak = y")
    fit_tiny(frame, ["y", "z"]).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall(r'id="(warnings.*?)" class="warnings', page) == ["warnings-1", "warnings-2"]
    assert "<title>Predictors of y, z</title>" in page


def test_partial_dependence_caption_states_the_sample_size(one_layer_predictor, tmp_path):
    html = render_page(one_layer_predictor, make_textless_frame("regression")[100:350], tmp_path)
    assert "in a sample of 200 test rows" in read_section(html, "dependence")


@pytest.mark.parametrize(
    ("scores", "is_shown"),
    [([], False), ([0.5], False), ([0.5, 0.5 + 1e-9], False), ([0.6, 0.5], True)],
)
def test_score_history_is_shown_only_if_it_changes(one_layer_predictor, scores, is_shown):
    history = np.c_[1.0 + np.arange(len(scores)), scores]
    html = render_changed_state(one_layer_predictor, score_history=history)
    assert ("<polyline" in read_section(html, "history")) == is_shown
    assert ("Score over time" in html) == is_shown


def test_gain_table_omits_blank_rows_and_columns(one_layer_predictor):
    rows = one_layer_predictor._state.leaderboard
    blend = next(row for row in rows if row.source == "blend")
    empty_layer = replace(blend, model="blend_L2", layer=2)
    html = render_changed_state(one_layer_predictor, leaderboard=(*rows, empty_layer))
    header, row = read_table_rows(html, "layers")
    assert header == ["Layer", "Best portfolio bag", "Blend"]
    assert float(row[-1]) == pytest.approx(blend.score, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"exposure": "years"}])
def test_report_and_model_info_show_the_known_row_layer(options, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4))).add_prefix("x")
    frame = frame.assign(years=rng.uniform(1, 2, 300), y=rng.gamma(2, size=300))
    predictor = fit_tiny(pd.concat([frame[:200]] * 3), recipe=make_boosting_recipe(), **options)
    info = predictor.get_model_info()["known_rows"]
    assert sum(info["weights"].values()) == pytest.approx(1)
    assert f"{info['score']:.5g} for known rows" in predictor.summary()

    known, new = frame[170:200], frame[200:]
    html = render_page(predictor, pd.concat([known, new]), tmp_path)
    diagram = read_section(html, "stack").partition("Only for known rows")[2]
    for name, weight in info["weights"].items():
        assert re.search(rf">{name}\b.*\n.*>{weight:.0%}<", diagram)
    rows = read_table_rows(html, "scores")[-2:]
    assert [row[:2] for row in rows] == [["New", "100"], ["Known", "30"]]
    expected = [predictor.evaluate(part)[predictor.metric] for part in (new, known)]
    np.testing.assert_allclose([float(row[2]) for row in rows], expected, rtol=1e-3)
    html = render_page(predictor, new, tmp_path)
    assert read_table_rows(html, "scores")[-1] == ["Known", "0", ""]
