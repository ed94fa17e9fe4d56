"""Tests of `Predictor`: input formats, threads, conformal prediction, deployment and studies."""

import copy
import json
import os
import pickle
import shutil

import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import PROBLEM_TYPES, ROOT, fit_tiny, make_mixed_frame, make_tiny_recipe, run_python
from sklearn.metrics import f1_score, make_scorer, roc_auc_score

import autostack
from autostack import InputError, Recipe


def make_recipe(base, config_names, **changes):
    """Load the recipe `base`, and remove all but `config_names` from its layer 1 portfolio."""
    portfolio = Recipe.load(base).layer[1].portfolio
    removed = {f"layer.1.portfolio.{name}": False for name in portfolio if name not in config_names}
    return Recipe.load(base, **{"folds": 3, "trials": 0} | removed | changes)


def make_heteroscedastic_frame(row_count, seed):
    """Make a regression table with skewed noise whose scale depends on the column `kind`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    is_noisy = rng.random(row_count) < 0.5
    noise = (rng.exponential(size=row_count) - 1) * np.where(is_noisy, 3, 0.5)
    return pd.DataFrame({"x": x, "kind": np.where(is_noisy, "noisy", "quiet"), "y": 20 + x + noise})


@pytest.fixture(scope="module")
def predictor():
    """A two-layer binary predictor with generated features and four model families."""
    families = ["lightgbm", "net", "extra_trees", "kernel"]
    recipe = make_recipe("fast", ["lightgbm_screened", "net"], layers=2, families=families, folds=2)
    return fit_tiny(make_mixed_frame(row_count=200), recipe=recipe)


@pytest.fixture(scope="module")
def linear_predictor():
    return fit_tiny(make_mixed_frame())


def test_predict_proba_is_equal_for_single_rows_batches_and_dicts(predictor):
    frame = make_mixed_frame(row_count=2500, seed=1)
    expected = predictor.predict_proba(frame)[:80]
    records = json.loads(frame[:80].to_json(orient="records", date_format="iso"))
    for results in (
        [predictor.predict_proba(frame[index : index + 1]) for index in range(80)],
        [predictor.predict_proba(record) for record in records],
        [predictor.predict_proba(records)],
        [predictor.predict_proba(frame[:80].to_dict("list"))],
    ):
        np.testing.assert_allclose(pd.concat(results), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_schema_encodes_single_row_like_batch(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "float64": rng.normal(size=60),
        "float32": rng.normal(size=60).astype(np.float32),
        "int64": 2**60 + rng.integers(4, size=60),
        "string": rng.choice([" a", "B ", "NA", "1.0"], 60),
        "category": pd.Categorical(rng.integers(3, size=60)),
        "boolean": rng.random(60) < 0.5,
        "nullable": pd.array(rng.choice([1, 5, 9, None], 60), "Int64"),
        "duration": pd.to_timedelta(rng.integers(99, size=60), "s"),
        "overflowing": [np.inf, 1e300, 2] * 20,
    }
    names = rng.choice(list(columns), rng.integers(2, 8), replace=False)
    frame = pd.DataFrame({str(name): columns[name] for name in names})
    schema = fit_tiny(frame.assign(y=[0, 1] * 30)).schema
    if seed % 2:
        frame = frame.assign(key=2**60).convert_dtypes(dtype_backend="pyarrow")
    single_rows = [schema.transform(frame[index : index + 1]).values for index in range(60)]
    np.testing.assert_array_equal(np.vstack(single_rows), schema.transform(frame).values)


def test_predict_keeps_int64_precision_in_dicts_with_missing_values():
    ids = 2**60 + np.arange(200) % 2
    predictor = fit_tiny(pd.DataFrame({"key": ids, "y": ids % 2}), column_kinds={"key": "category"})
    assert predictor.predict([{"key": 2**60 + 1}, {"key": 2**60}, {}])[:2].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"size": 1}, "lacks columns"),
        ({}, "lacks columns"),
        ([[1, 2]], "a list of dicts"),
        ({"size": [1], "noise": [1, 2]}, "not columns of one table"),
    ],
)
def test_predict_rejects_malformed_dicts(predictor, rows, message):
    with pytest.raises(InputError, match=message):
        predictor.predict(rows)


def test_predict_requires_explicit_none_for_missing_values(linear_predictor):
    row = {"size": 1.0, "count": 2}
    with pytest.raises(InputError, match="add them as None"):
        linear_predictor.predict(row)
    frame = make_mixed_frame()[:1]
    pd.testing.assert_frame_equal(
        linear_predictor.predict_proba(dict.fromkeys(linear_predictor.schema.needed) | row),
        linear_predictor.predict_proba(frame.assign(**dict.fromkeys(frame) | row)),
    )


def test_predict_returns_empty_series_for_empty_list(predictor):
    assert predictor.predict([]).shape == (0,)


def test_predict_reads_json_file(predictor, tmp_path):
    frame = make_mixed_frame()
    frame.to_json(tmp_path / "rows.json", orient="records", date_format="iso")
    pd.testing.assert_series_equal(
        predictor.predict(tmp_path / "rows.json"), predictor.predict(frame)
    )


# A new process is needed, because the tests themselves run with BLAS limited to one thread.
CONCURRENT_PREDICTION_SCRIPT = """
import autostack, pandas as pd
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info

predictor = autostack.load("model")
frame = pd.read_pickle("rows")
initial_threadpools = threadpool_info()
for row_counts, tolerance in [((1, 1, 40), 0), ((1400,), 0), ((1, 40, 1400), 1e-4)]:
    tables = [frame[start:][:row_count] for start in range(12) for row_count in row_counts]
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(predictor.predict_proba, tables))
    assert threadpool_info() == initial_threadpools
    for table, result in zip(tables, results):
        assert (result - predictor.predict_proba(table)).abs().max(axis=None) <= tolerance
"""


def test_predict_proba_is_thread_safe_and_restores_blas_threads(predictor, tmp_path):
    predictor.save(tmp_path / "model")
    make_mixed_frame(row_count=1500, seed=2).to_pickle(tmp_path / "rows")
    process = run_python("-c", CONCURRENT_PREDICTION_SCRIPT, cwd=tmp_path)
    assert process.returncode == 0, process.stderr


def test_read_only_installation_uses_user_jit_cache_or_no_cache(tmp_path):
    package = tmp_path / "autostack"
    shutil.copytree(ROOT / "autostack", package, ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file at the path of a cache directory makes it unwritable, even for root.
    (package / "core" / "jit" / "__pycache__").touch()
    (tmp_path / "unwritable").touch()
    script = (
        "from autostack.core.jit.activations import apply_activation;"
        "print(len(apply_activation.stats.cache_hits))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    for directory, expected_hit_count in [("cache", "0"), ("cache", "1"), ("unwritable", "0")]:
        environment |= dict.fromkeys(["XDG_CACHE_HOME", "HOME"], str(tmp_path / directory))
        process = run_python("-c", script, cwd=tmp_path, env=environment)
        assert process.stdout.strip() == expected_hit_count, process.stderr


@pytest.mark.parametrize("metric", ["rmse", "rmsle", "pinball:0.8"])
def test_predict_interval_has_requested_coverage_and_widens_with_noise(metric):
    predictor = fit_tiny(make_heteroscedastic_frame(6000, seed=0), metric=metric)
    test = make_heteroscedastic_frame(20_000, seed=1)
    for coverage in (0.5, 0.9, 0.98):
        bounds = predictor.predict_interval(test, coverage)
        is_covered = test["y"].between(bounds["lower"], bounds["upper"])
        assert is_covered.mean() == pytest.approx(coverage, abs=0.02)
    widths = (bounds["upper"] - bounds["lower"]).groupby(test["kind"]).mean()
    assert widths["noisy"] > 3 * widths["quiet"]


@pytest.mark.parametrize(
    ("problem_type", "options"),
    [("binary", {}), ("binary", {"positive_class": "no"}), ("multiclass", {})],
)
def test_predict_set_has_requested_coverage_and_grows_with_uncertainty(problem_type, options):
    predictor = fit_tiny(make_mixed_frame(problem_type, 4000)[["size", "count", "y"]], **options)
    test = make_mixed_frame(problem_type, 5000, seed=1)
    for coverage in (0.7, 0.95):
        sets = predictor.predict_set(test, coverage)
        is_covered = (sets & pd.get_dummies(test["y"])).any(axis=1)
        assert is_covered.mean() == pytest.approx(coverage, abs=0.025)
    confidence = predictor.predict_proba(test).max(axis=1)
    assert confidence.corr(sets.sum(axis=1)) < -0.5


def test_conformal_predictions_are_unbounded_with_too_few_training_rows():
    classifier = fit_tiny(make_mixed_frame(row_count=30))
    assert classifier.predict_set(make_mixed_frame(), 0.99).all(axis=None)
    regressor = fit_tiny(make_heteroscedastic_frame(30, seed=0))
    bounds = regressor.predict_interval(make_heteroscedastic_frame(1, seed=1), 0.99)
    assert bounds.iloc[0].tolist() == [0, np.inf]  # the label is never negative


@pytest.fixture(scope="module")
def predictor_by_problem_type(linear_predictor):
    return {"binary": linear_predictor, "regression": fit_tiny(make_mixed_frame("regression", 60))}


@pytest.mark.parametrize(
    ("problem_type", "method", "options", "message"),
    [
        ("binary", "predict_interval", {}, "use predict_set"),
        ("regression", "predict_set", {}, "use predict_interval"),
        ("regression", "predict_proba", {}, "for regression use predict"),
        ("binary", "predict_set", {"coverage": 90}, "between 0 and 1"),
        ("binary", "explain", {"of_class": "Yes"}, "Did you mean 'yes'"),
        ("regression", "explain", {"of_class": 1}, "Omit it for regression"),
        ("binary", "explain", {"background": make_mixed_frame()[:0]}, "no rows"),
        ("binary", "feature_importance", {"shuffles": 0}, "shuffles must be .* at least 1; got 0"),
        ("binary", "feature_importance", {"shuffles": True}, "shuffles must be an integer"),
        ("binary", "feature_importance", {"rows": 2.5}, "rows must be an integer"),
    ],
)
def test_methods_reject_invalid_arguments(
    predictor_by_problem_type, problem_type, method, options, message
):
    call = getattr(predictor_by_problem_type[problem_type], method)
    with pytest.raises(InputError, match=message):
        call(make_mixed_frame(problem_type, 9), **options)


def test_members_limits_fold_models_by_blend_weight_with_little_loss():
    train = make_mixed_frame("regression", 200)
    test = make_mixed_frame("regression", 1000, seed=1)
    recipe = make_tiny_recipe(families=["extra_trees", "kernel", "linear"], folds=8)
    unlimited = fit_tiny(train, recipe=Recipe.load(recipe, members=1000))
    limited = fit_tiny(train, recipe=Recipe.load(recipe, members=6))
    layer = limited._state.stack.layers[0]
    model_counts = [len(layer.bags[name].fold_models) for name in layer.blend.names]
    assert model_counts == np.ceil(6 * layer.blend.weights).tolist()
    expected_rmse = unlimited.evaluate(test)["rmse"]
    assert limited.evaluate(test)["rmse"] == pytest.approx(expected_rmse, rel=0.03)


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_deploy_recipe_keeps_one_model_and_reports_the_score_of_its_teacher(problem_type, tmp_path):
    recipe = make_recipe("deploy", ["lightgbm", "lightgbm_linear", "linear"], folds=2)
    train = make_mixed_frame(problem_type, 300)
    test = make_mixed_frame(problem_type, 600, seed=1)
    predictor = fit_tiny(train, recipe=recipe)
    leaderboard = predictor.leaderboard(test).set_index("model")
    deployed, blend = leaderboard.loc["deployed"], leaderboard.loc["blend_L1"]
    assert deployed["score"] == blend["score"]
    assert "teacher, blend_L1" in deployed["note"]
    assert deployed["test_score"] < 1.15 * blend["test_score"]
    assert deployed["test_score"] == predictor.evaluate(test)[predictor.metric]
    predictor.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    (layer,) = loaded._state.stack.layers
    assert [len(bag.fold_models) for bag in layer.bags.values()] == [1]
    pd.testing.assert_series_equal(loaded.predict(test), predictor.predict(test))
    replayed = fit_tiny(train, recipe=loaded.recipe)
    assert set(replayed._state.stack.drop_unused_models().model_names) == {*layer.bags, "deployed"}


def test_deploy_with_time_series_splits_imitates_stack_refitted_on_all_rows():
    frame = make_mixed_frame("regression").dropna(subset="when")
    predictor = fit_tiny(frame, recipe=make_tiny_recipe(deploy=True), timestamp="when")
    predictions = predictor.predictions_by_model(frame)
    assert (predictions["deployed"] - predictions["blend_L1"]).abs().mean() < frame["y"].std() / 10


def test_leaderboard_notes_identify_final_model_and_unsaved_models(tmp_path):
    recipe = make_recipe("fast", ["lightgbm", "linear"], folds=2, deploy=True)
    fit_tiny(make_mixed_frame(), recipe=recipe).save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    leaderboard = loaded.leaderboard(make_mixed_frame(seed=1)).set_index("model")
    notes = leaderboard["note"]
    assert leaderboard.index[notes.str.startswith("final model")].tolist() == ["deployed"]
    assert leaderboard["test_score"].isna().any()
    assert notes.str.contains("not saved").equals(leaderboard["test_score"].isna())


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_studies_work_with_optuna_plots_and_are_not_saved(tmp_path):
    recipe = make_tiny_recipe(families=["extra_trees"], trials=3)
    predictor = fit_tiny(make_mixed_frame(row_count=150), recipe=recipe)
    study = predictor.studies["extra_trees_L1"]
    assert len(study.trials) == 4  # including the portfolio config
    axes = optuna.visualization.matplotlib.plot_optimization_history(study)
    assert axes.lines[0].get_ydata()[-1] == study.best_value
    predictor.save(tmp_path / "model")
    with pytest.raises(InputError, match="Studies are not saved"):
        _ = autostack.load(tmp_path / "model").studies


def test_studies_are_separate_for_config_with_same_name_as_its_family():
    portfolio = {
        "linear": {"family": "linear", "space": {"bins": {"choices": [1, 2]}}},
        "other": {"family": "linear"},
    }
    layer = {
        "portfolio": portfolio,
        "space": {"linear": {"bins": {"choices": [3, 4]}}},
        "trials": 4,
    }
    studies = fit_tiny(make_mixed_frame(), recipe=Recipe(folds=3, layer={1: layer})).studies
    assert {trial.params["bins"] for trial in studies["linear_entry_L1"].trials} <= {1, 2}
    assert {trial.params["bins"] for trial in studies["linear_L1"].trials} <= {3, 4}


def test_callback_receives_each_bag_with_its_leaderboard_values():
    events = []
    recipe = make_tiny_recipe(layers=2, repeats=2, trials=1)
    predictor = fit_tiny(make_mixed_frame(), recipe=recipe, callback=events.append, metric="auc")
    last_events = pd.DataFrame(events).drop_duplicates("model", keep="last")
    bags = predictor.leaderboard().query("repeats > 0").set_index("model").sort_index()
    columns = ["layer", "source", "family", "repeats", "score", "fit_seconds"]
    pd.testing.assert_frame_equal(
        last_events.set_index("model").sort_index()[columns], bags[columns]
    )
    assert len(events) == 2 * len(bags)


def test_callback_exception_is_logged_and_does_not_abort_fit(caplog):
    frame = make_mixed_frame()
    assert fit_tiny(frame, callback=lambda bag: 1 / 0).evaluate(frame)["roc_auc"] > 0.9
    assert "The callback failed on linear_L1: ZeroDivisionError" in caplog.text


def test_repr_html_lists_weights_and_escapes_names():
    html = fit_tiny(make_mixed_frame().rename(columns={"y": "<b>"}), "<b>")._repr_html_()
    assert "Predictor of &lt;b&gt;" in html
    assert "<td>linear_L1</td><td>100%</td>" in html


def make_numeric_frame(problem_type="binary", seed=0):
    return make_mixed_frame(problem_type, 200, seed)[["size", "member", "y"]]


def make_count_frame(seed):
    """Make a table whose label is often 0, so that a linear fit has negative predictions."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, 200))
    return pd.DataFrame({"x": x, "z": z, "y": 10.5 * rng.poisson(np.exp(x + z - 1))})


@pytest.mark.parametrize(("sign", "metric"), [(1, "rmse"), (-1, "rmse"), (1, "pinball:0.1")])
def test_predictions_have_the_sign_of_the_training_labels(sign, metric):
    train, test = (make_count_frame(seed).eval(f"y = {sign} * y") for seed in (0, 1))
    fitted = fit_tiny(train, metric=metric, problem_type="regression")
    oof_rmse = np.sqrt(((fitted.oof_predictions() - train["y"]) ** 2).mean())
    assert fitted.evaluate(train)["rmse"] == pytest.approx(oof_rmse)
    assert (sign * fitted.predictions_by_model()).min(axis=None) == 0
    loaded = pickle.loads(pickle.dumps(fitted))
    assert (sign * loaded.predictions_by_model(test)).min(axis=None) == 0
    assert (sign * loaded.predict_interval(test)).min(axis=None) == 0
    predictions = loaded.predict(test)
    np.testing.assert_allclose(loaded.explain(test[:30]).sum(axis=1), predictions[:30], atol=1e-3)
    test["y"] -= 5 * sign  # test labels are not clipped
    assert loaded.evaluate(test)["mae"] == pytest.approx((predictions - test["y"]).abs().mean())


def test_label_with_both_signs_gets_predictions_of_both_signs():
    frame = make_count_frame(0).eval("y = x")
    np.testing.assert_allclose(fit_tiny(frame).predict(frame), frame["y"], atol=0.3)


@pytest.fixture(scope="module")
def f1_predictor():
    return fit_tiny(make_numeric_frame(), metric="f1", recipe=make_tiny_recipe(deploy=True))


def test_leaderboard_without_table_scores_and_sorts_by_metric(predictor):
    is_positive = make_mixed_frame(row_count=200)["y"] == "yes"
    scores = predictor.leaderboard(metric="roc_auc").set_index("model")["score"].dropna()
    assert scores.is_monotonic_decreasing
    for name, score in scores.items():
        probabilities = predictor.oof_predictions(model=name)["yes"]
        assert score == pytest.approx(roc_auc_score(is_positive, probabilities))
    loaded = pickle.loads(pickle.dumps(predictor))
    pd.testing.assert_frame_equal(loaded.leaderboard(metric="nll"), predictor.leaderboard())
    with pytest.raises(InputError, match="full=True"):
        loaded.leaderboard(metric="roc_auc")


def test_threshold_updates_every_score(f1_predictor, tmp_path):
    predictor, frame = copy.copy(f1_predictor), make_numeric_frame()
    predictor.threshold = 0.95
    probabilities = predictor.oof_predictions(model="blend_L1")["yes"]
    expected = f1_score(frame["y"] == "yes", probabilities >= 0.95)
    assert predictor.evaluate(frame)["f1"] == pytest.approx(expected)
    assert f"f1 {expected:.5g} out of fold" in repr(predictor)
    leaderboard = predictor.leaderboard().set_index("model")
    assert leaderboard.loc["deployed", "score"] == pytest.approx(expected)
    assert leaderboard.loc["deployed", "note"].endswith("teacher, blend_L1")
    predictor.report(tmp_path / "report.html")
    old_score = f1_predictor.evaluate(frame)["f1"]
    assert f"{old_score:.5g}" not in (tmp_path / "report.html").read_text()


def test_threshold_without_oof_predictions_drops_the_scores_that_depend_on_it(
    f1_predictor, tmp_path
):
    loaded = pickle.loads(pickle.dumps(f1_predictor))
    loaded.threshold = loaded.threshold
    assert loaded.summary() == f1_predictor.summary()
    loaded.threshold = 0.95
    loaded = pickle.loads(pickle.dumps(loaded))
    assert loaded.summary().startswith("f1 is unknown at threshold 0.95")
    assert loaded.leaderboard()["score"].isna().all()
    assert set(loaded.evaluate(make_numeric_frame())) == {
        "brier",
        "log_loss",
        "roc_auc",
        "average_precision",
    }
    for table in (None, make_numeric_frame(seed=1)):
        loaded.report(tmp_path / "report.html", table)
        has_matrix = "Counts by true class" in (tmp_path / "report.html").read_text()
        assert has_matrix == (table is not None)


@pytest.mark.parametrize("make_copy", [copy.copy, copy.deepcopy])
def test_copy_is_independent_and_keeps_what_a_pickle_omits(make_copy):
    scorer = make_scorer(f1_score, pos_label="yes")
    original = fit_tiny(make_numeric_frame(), metric=scorer, recipe=make_tiny_recipe(trials=1))
    copied = make_copy(original)
    pd.testing.assert_frame_equal(copied.predictions_by_model(), original.predictions_by_model())
    assert copied.studies["linear_L1"].best_value == original.studies["linear_L1"].best_value
    test = make_numeric_frame(seed=1)
    assert copied.evaluate(test) == original.evaluate(test)
    copied.threshold = 0.99
    assert original.threshold != 0.99


@pytest.mark.parametrize(("timestamp", "expected_count"), [(None, 1), ("when", 0)])
def test_rows_after_the_training_dates_cause_one_warning(timestamp, expected_count, caplog):
    frame = make_mixed_frame(row_count=200).drop(columns="review").dropna(subset="when")
    predictor = pickle.loads(pickle.dumps(fit_tiny(frame, timestamp=timestamp)))
    later = frame.assign(when=frame["when"].max() + pd.Timedelta("1D"))
    predictor.predict(frame.nlargest(1, "when"))
    predictor.predict(pd.concat([frame, later[:50]]))
    assert "timestamp=" not in caplog.text
    predictor.predict(later[:1])
    predictor.evaluate(later)
    assert caplog.text.count("fit with timestamp='when'") == expected_count
