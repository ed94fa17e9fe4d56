"""`Predictor.detect_drift` flags changed columns, and none of a table from the same source."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, fit_tiny, make_mixed_frame, make_textless_frame, make_tiny_recipe
from scipy.stats import ks_2samp
from typer.testing import CliRunner

import autostack
from autostack import InputError
from autostack.cli.commands import app
from autostack.data import infer_schema
from autostack.data.redaction import redact_schema
from autostack.inspection.drift import detect_drift
from autostack.models.drift_reference import DriftReference

SAVED_DIRECTORY = ROOT / "tests" / "saved"


def make_frame(row_count, seed):
    """Return a table with every column type, and with sparse and high-cardinality columns."""
    rng = np.random.default_rng([seed, 1])

    def draw_texts(template, *limits):
        return [template.format(*row) for row in rng.integers(limits, size=(row_count, 2))]

    return make_mixed_frame("regression", row_count, seed).assign(
        claim=np.where(rng.random(row_count) < 0.95, 0, rng.lognormal(size=row_count)),
        survey=np.where(rng.random(row_count) < 0.95, np.nan, rng.lognormal(size=row_count)),
        flag=(rng.random(row_count) < 0.05).astype(float),
        fault=np.where(rng.random(row_count) < 0.95, "fine", rng.choice(["a", "b"], row_count)),
        plan=rng.choice(["basic", "plus", "team"], row_count, p=[0.6, 0.3, 0.1]),
        customer=draw_texts("c{}x{}", 50, 40),
        mass=draw_texts("{}.{} kg", 90, 9),
        cabin=draw_texts("d{}/{}", 5, 300),
        position=draw_texts("[{}, {}]", 50, 50),
        constant=1,
    )


def list_drifted(drift):
    return sorted(drift.index[drift["is_drifted"]])


def summarize_frame(predictor, train, kinds, min_row_count=2):
    """Return the predictor's state with the schema and the drift reference of another table."""
    schema = infer_schema(train, kinds)
    matrix = schema.transform(train)
    schema = redact_schema(schema, matrix, min_row_count)
    reference = DriftReference.from_matrix(schema, matrix, min_row_count, None)
    return replace(predictor._state, schema=schema, drift_reference=reference)


@pytest.fixture(scope="module")
def predictor_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "model.autostack"
    recipe = make_tiny_recipe(folds=2, group_similar_rows=False)
    fit_tiny(make_frame(2000, seed=0), recipe=recipe).save(path)
    return path


@pytest.fixture(scope="module")
def predictor(predictor_path):
    return autostack.load(predictor_path)


@pytest.fixture(scope="module")
def new_rows():
    return make_frame(2000, seed=1).drop(columns="y")


@pytest.mark.parametrize("row_count", [1, 2, 10, 100, 3000])
def test_rows_from_the_training_distribution_have_no_drift(predictor, row_count):
    for seed in range(1, 4):
        drift = predictor.detect_drift(make_frame(row_count, seed))
        assert list_drifted(drift) == []
        assert sorted(drift.index) == sorted(predictor.schema.needed)
        assert list(drift) == ["distance", "missing_change", "unseen_change", "is_drifted"]
        assert drift["distance"].is_monotonic_decreasing
        assert drift["distance"].between(0, 1).all()


def test_training_table_has_no_distance(predictor):
    drift = predictor.detect_drift(make_frame(2000, seed=0))
    np.testing.assert_allclose(drift[["distance", "missing_change"]], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "change_values"),
    [
        ("size", lambda column: column * 2.2),
        ("count", lambda column: column * 1000),
        ("claim", lambda column: column * 1000),
        ("claim", lambda column: column / 1000),
        ("survey", lambda column: column * 1000),
        ("flag", lambda column: column * 100),
        ("flag", lambda column: column / 100),
        ("mass", lambda column: column.str.replace("kg", "lb")),
        ("member", lambda column: ~column),
        ("plan", lambda column: column.replace({"basic": "plus", "plus": "basic"})),
        ("fault", lambda column: column.replace({"a": "c", "b": "d"})),
        ("customer", lambda column: "new" + column),
        ("cabin", lambda column: column.str.replace("d", "e")),
        ("cabin", lambda column: column + "0"),
        ("position", lambda column: column.str.replace("]", "0]")),
        ("review", lambda column: column.str[::-1]),  # other words of the same length
        ("review", lambda column: column.str[:20]),
        ("when", lambda column: column - pd.Timedelta(days=300)),
    ],
)
def test_only_the_changed_column_is_flagged(predictor, new_rows, name, change_values):
    drift = predictor.detect_drift(new_rows.assign(**{name: change_values(new_rows[name])}))
    assert list_drifted(drift) == [name] == [drift.index[0]]


def test_distance_approximates_the_kolmogorov_smirnov_statistic(predictor, new_rows):
    for shift in (0.05, 0.3, 1, 2):
        shifted = new_rows["noise"] + shift
        expected = ks_2samp(make_frame(2000, seed=0)["noise"], shifted).statistic
        row = predictor.detect_drift(new_rows.assign(noise=shifted)).loc["noise"]
        assert row["distance"] == pytest.approx(expected, abs=0.02)
        assert row["is_drifted"] == (expected > 0.1)


@pytest.mark.parametrize(
    "name", ["noise", "member", "plan", "shop", "customer", "cabin", "position", "review", "when"]
)
def test_missing_values_are_not_counted_as_unseen(predictor, new_rows, name):
    """`plan` and `customer` had no missing value, and `customer` encodes one as a category."""
    column = new_rows[name].astype(object).mask(new_rows.index < 600)
    row = predictor.detect_drift(new_rows.assign(**{name: column})).loc[name]
    expected = column.isna().mean() - make_frame(2000, seed=0)[name].isna().mean()
    assert row["missing_change"] == pytest.approx(expected)
    assert row["unseen_change"] <= 0
    assert row["is_drifted"]


def test_unparsable_values_count_as_missing_and_new_categories_as_unseen(predictor, new_rows):
    changed = new_rows[["noise", "plan"]].astype(object)
    changed[:500] = "other"
    drift = predictor.detect_drift(new_rows.assign(**changed))
    changes = drift.loc[["noise", "plan"], ["missing_change", "unseen_change"]]
    np.testing.assert_allclose(changes, [[0.25, 0], [0, 0.25]])


@pytest.mark.parametrize("min_row_count", [1, 2])
def test_unseen_change_is_relative_to_the_expected_fraction(predictor, min_row_count):
    rng = np.random.default_rng(0)
    codes = {f"x{count}": rng.integers(count, size=7000) for count in (30, 300, 1000, 2000, 6000)}
    frame = "c" + pd.DataFrame(codes | {"zipf": rng.zipf(1.2, 7000)}).astype(str)
    kinds = dict.fromkeys(frame, "category")
    for row_count, tolerance in ((2000, 0.06), (100, 0.3)):
        state = summarize_frame(predictor, frame[:row_count], kinds, min_row_count)
        drift = detect_drift(state, frame[2000:])
        assert list_drifted(drift) == []
        np.testing.assert_allclose(drift["unseen_change"], 0, atol=tolerance)


def test_wide_table_has_no_false_alarm(predictor):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(size=(160, 1000))).add_prefix("x")
    state = summarize_frame(predictor, frame[:100], {})
    assert list_drifted(detect_drift(state, frame[100:].eval("x7 = 1000 * x7"))) == ["x7"]


@pytest.mark.parametrize(("nonzero_count", "is_drifted"), [(3, False), (20, True)])
def test_sparse_column_needs_enough_nonzero_rows(predictor, nonzero_count, is_drifted):
    rng = np.random.default_rng(0)
    train, test = (
        pd.DataFrame({"x": np.r_[rng.lognormal(size=count), np.zeros(1000 - count)]})
        for count in (20, nonzero_count)
    )
    drift = detect_drift(summarize_frame(predictor, train, {}), 1000 * test)
    assert drift.loc["x", "is_drifted"] == is_drifted


def test_long_tables_are_sampled_at_random(predictor):
    frame = pd.DataFrame({"x": np.linspace(0, 1, 60_000)})
    state = summarize_frame(predictor, frame, {})
    assert state.drift_reference.row_counts.tolist() == [20_000]
    assert detect_drift(state, frame).loc["x", "distance"] < 0.02


@pytest.mark.parametrize("row_count", [5, 9, 40, 500])
def test_no_saved_threshold_is_the_value_of_a_single_row(predictor, row_count):
    values = np.random.default_rng(0).lognormal(size=(row_count, 3)).astype(np.float32)
    values[1:, 0] = 0
    values[2:, 1] = np.nan
    state = summarize_frame(predictor, pd.DataFrame(values).add_prefix("x"), {})
    thresholds = state.drift_reference.thresholds
    assert np.isfinite(thresholds).any()
    assert not np.isin(thresholds, values[values > 0]).any()


def test_outlier_does_not_enter_a_threshold(predictor):
    frame = pd.DataFrame({"x": [0.0] * 380 + [100.0] * 19 + [73_519.0]})
    thresholds = summarize_frame(predictor, frame, {}).drift_reference.thresholds
    assert set(thresholds[np.isfinite(thresholds)]) == {0, 100}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("category_count", [30, 100, 250])
def test_loss_of_half_of_many_categories_is_drift(predictor, category_count, seed):
    rng = np.random.default_rng(seed)
    categories = rng.permutation([f"shop {index}" for index in range(category_count)])
    train, same, changed = (
        pd.DataFrame({"x": rng.choice(values, 5_000)})
        for values in (categories, categories, categories[::2])
    )
    state = summarize_frame(predictor, train, {"x": "category"})
    assert list_drifted(detect_drift(state, changed)) == ["x"]
    assert list_drifted(detect_drift(state, same)) == []
    assert list_drifted(detect_drift(state, same[:50])) == []


@pytest.mark.parametrize("date", ["2099-01-01", "9999-12-31"])
def test_placeholder_date_counts_as_missing(predictor, new_rows, date):
    drift = predictor.detect_drift(new_rows.assign(when=date))
    assert list_drifted(drift) == ["when"]
    assert drift.loc["when", "missing_change"] > 0.8


def test_later_dates_and_timestamps_are_not_drift():
    frame = make_textless_frame().assign(day=np.arange(400) // 4)
    predictor = fit_tiny(frame, timestamp="day")
    later = frame.assign(day=frame["day"] + 100, when=pd.Timestamp("2031-05-05"))
    assert list_drifted(predictor.detect_drift(later)) == []
    assert list_drifted(predictor.detect_drift(frame.eval("day = day - 100"))) == ["day"]


def test_reference_has_reserved_columns_and_only_training_rows():
    frame = make_textless_frame("regression").assign(years=lambda rows: 1 + rows["count"])
    other = make_textless_frame("regression", seed=1).assign(years=9, noise=50.5)
    options = {"exposure": "years", "monotone_constraints": {"size": 1}}
    predictor = fit_tiny(frame, validation=other[:200], extra_train=other[200:], **options)
    np.testing.assert_allclose(predictor.detect_drift(frame)["distance"], 0, atol=1e-9)
    drift = predictor.detect_drift(other.eval("size = 1000 * size"))
    assert list_drifted(drift) == ["noise", "size", "years"]


def test_compete_lists_later_dates_but_not_external_predictions_of_a_time_series():
    frame = make_textless_frame("regression", 900).dropna().sort_values("when")
    frame = frame.reset_index(drop=True).reset_index(names="id")
    train, test = frame[:600], frame[600:]
    external = 100 + 15 * frame["size"]
    submission = autostack.compete(
        ".",
        "rmse",
        train=train,
        test=test.drop(columns="y").eval("noise = 1000 * noise"),
        sample=test[["id", "y"]],
        side_tables=False,
        external_predictions={"mine": (external[:600].mask(train["id"] < 100), external[600:])},
        timestamp="when",
        recipe=make_tiny_recipe(),
        time_limit=None,
        n_jobs=1,
        verbose=False,
    )
    assert list(submission.drift) == ["when", "noise"]
    assert submission.drift["noise"] == pytest.approx(0.47, abs=0.07)


def test_invalid_tables_raise(predictor, new_rows):
    with pytest.raises(InputError, match="at least one row"):
        predictor.detect_drift(new_rows[:0])
    with pytest.raises(InputError, match=r"lacks columns.*\['plan'\]"):
        predictor.detect_drift(new_rows.drop(columns="plan"))


def test_command_matches_the_method(predictor, predictor_path, new_rows, tmp_path):
    changed = new_rows.eval("claim = 1000 * claim")
    changed.rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    arguments = ["drift", predictor_path, tmp_path / "new.csv", "-o", tmp_path / "drift.csv"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    actual = pd.read_csv(tmp_path / "drift.csv", index_col="column")
    pd.testing.assert_frame_equal(actual, predictor.detect_drift(changed), check_dtype=False)


def test_report_lists_drifted_columns_first_and_escapes_their_names(tmp_path):
    train, test = (make_textless_frame(seed=seed) for seed in (0, 1))
    predictor = fit_tiny(train.rename(columns={"noise": "<b>"}))
    predictor.report(tmp_path / "report.html", test.assign(**{"<b>": 1000 * test["noise"]}))
    page = (tmp_path / "report.html").read_text("utf-8")
    section = re.search(r'id="drift".*?</section>', page, re.DOTALL)[0]
    assert "1 of 6" in section
    assert re.search(r'<td class="text">(.*?)</td>', section)[1] == "&lt;b&gt;"
    assert re.findall("<td>(yes|no)</td>", section) == ["yes"] + ["no"] * 5


def test_file_without_a_reference_raises_and_its_report_omits_drift(tmp_path):
    predictor = autostack.load(SAVED_DIRECTORY / "version_1" / "linear.autostack")
    rows = pd.read_csv(SAVED_DIRECTORY / "version_1" / "rows.csv")
    with pytest.raises(InputError, match="Refit"):
        predictor.detect_drift(rows)
    predictor.report(tmp_path / "report.html", rows.assign(y=predictor.predict(rows)))
    assert 'id="drift"' not in (tmp_path / "report.html").read_text("utf-8")


def test_reference_file_detects_drift():
    predictor = autostack.load(SAVED_DIRECTORY / "version_2" / "drift.autostack")
    rows = pd.read_csv(SAVED_DIRECTORY / "version_2" / "rows.csv")
    assert "size" not in list_drifted(predictor.detect_drift(rows))
    assert "size" in list_drifted(predictor.detect_drift(rows.eval("size = size + 5")))
