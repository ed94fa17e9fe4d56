"""Tests of `Predictor.distill` and of the recipe key `deploy`."""

import copy
import pickle
import re
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import (
    PROBLEM_TYPES,
    encode_frame,
    fit_tiny,
    get_leaderboard,
    make_boosting_recipe,
    make_mixed_frame,
    make_textless_frame,
    make_tiny_recipe,
)

import autostack
from autostack import InputError, Interrupted
from autostack.core import FeatureMatrix, Problem, Target
from autostack.data import infer_schema
from autostack.models.conformal import ConformalCalibration
from autostack.models.trees import TreeEnsemble
from autostack.training import distillation, student
from autostack.training.augmentation import RowSynthesizer
from autostack.training.execution import executor
from autostack.training.execution.deadline import Deadline


def distill_tiny(frame, **options):
    """Return a tiny teacher and its untimed student."""
    teacher = fit_tiny(frame, **options)
    return teacher, teacher.distill(frame, time_limit=None)


def make_linear_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    return frame.assign(y=2 * frame["a"] + frame["b"].abs() + rng.normal(0, 0.5, row_count))


def get_student_model(predictor):
    return predictor._state.stack.layers[-1].bags["student"].fold_models[0]


@pytest.fixture(scope="module", params=PROBLEM_TYPES)
def case(request):
    """The training table, a test table, the teacher and the student."""
    train, test = (make_mixed_frame(request.param, 400 + 1600 * seed, seed) for seed in (0, 1))
    return train, test, *distill_tiny(train, recipe=make_boosting_recipe())


def test_student_has_a_test_loss_near_that_of_its_teacher(case):
    _, test, teacher, small = case
    scores = small.leaderboard(test).set_index("model")["test_score"]
    assert scores["blend_L1"] == teacher.evaluate(test)[teacher.metric]
    assert scores["deployed"] == small.evaluate(test)[small.metric]
    assert scores["deployed"] < 1.1 * scores["blend_L1"]


def test_saved_student_has_one_model_and_the_same_predictions(case, tmp_path):
    _, test, _, small = case
    small.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    assert loaded._state.stack.model_names == ["student", "deployed"]
    pd.testing.assert_series_equal(loaded.predict(test), small.predict(test))
    assert loaded.get_model_info("student")["fold_model_count"] == 1
    loaded.report(tmp_path / "report.html")
    assert "Out of fold, before distillation" in (tmp_path / "report.html").read_text()


def test_conformal_coverage_holds_on_test_rows(case):
    _, test, _, small = case
    if small.problem_type == "regression":
        bounds = small.predict_interval(test, 0.9)
        is_covered = test["y"].between(bounds["lower"], bounds["upper"])
    else:
        sets = small.predict_set(test, 0.9)
        is_covered = sets.to_numpy()[np.arange(len(test)), sets.columns.get_indexer(test["y"])]
    assert is_covered.mean() == pytest.approx(0.91, abs=0.04)


def test_out_of_fold_results_are_labeled_as_those_of_the_teacher_or_refused(case, caplog):
    train, _, teacher, small = case
    assert "out of fold, before distillation; bags: 1, layers: 1" in small.summary()
    assert small.evaluate(train) == teacher.evaluate(train)
    assert "before distillation" in caplog.text
    leaderboard = get_leaderboard(small)
    assert "score is that of its teacher, blend_L1" in leaderboard.loc["deployed", "note"]
    assert "held-out synthetic rows" in leaderboard.loc["student", "note"]
    assert small.oof_predictions(model="blend_L1").equals(teacher.oof_predictions())
    assert small.oof_predictions().equals(teacher.oof_predictions())
    assert "predictions of 'deployed' are from before distillation" in caplog.text
    assert "student" not in small.predictions_by_model()
    for call in (small.oof_predictions, partial(small.evaluate, train)):
        with pytest.raises(InputError, match=r"no out-of-fold predictions.*'blend_L1'"):
            call(model="student")


def test_seed_determines_the_student_also_of_a_loaded_teacher():
    frame = make_textless_frame("regression", 150)
    teacher, small = distill_tiny(frame)
    loaded = pickle.loads(pickle.dumps(teacher))
    same, other = (loaded.distill(frame, time_limit=None, seed=seed) for seed in (0, 1))
    assert same.predict(frame).equals(small.predict(frame))
    assert not other.predict(frame).equals(small.predict(frame))


def test_threshold_is_tuned_on_the_out_of_fold_predictions_of_the_teacher():
    teacher, small = distill_tiny(make_textless_frame(), metric="f1")
    assert small.threshold == teacher.threshold
    teacher = copy.copy(teacher)
    assert small.tune_threshold(min_recall=0.95) == teacher.tune_threshold(min_recall=0.95)
    expected = get_leaderboard(teacher).loc["blend_L1", "score"]
    assert get_leaderboard(small).loc["deployed", "score"] == expected


def test_monotone_constraints_hold_exactly():
    frame = make_linear_frame(400, seed=0)
    constraints = {"a": 1, "b": -1}
    _, small = distill_tiny(frame, recipe=make_boosting_recipe(), monotone_constraints=constraints)
    rows = make_linear_frame(50, seed=1)
    for name, direction in constraints.items():
        grid = [small.predict(rows.assign(**{name: value})) for value in np.linspace(-4, 4, 40)]
        assert (direction * np.diff(grid, axis=0) >= 0).all()
    assert small.evaluate(rows)["rmse"] < 1


def test_predictions_are_proportional_to_the_exposure():
    rng = np.random.default_rng(0)
    frame = make_linear_frame(600, seed=0).assign(years=rng.uniform(0.2, 5, 600))
    frame["y"] = rng.poisson(frame["years"] * np.exp(frame["a"] / 2))
    teacher, small = distill_tiny(frame, exposure="years", problem_type="regression")
    predictions = small.predict(frame)
    doubled = small.predict(frame.assign(years=2 * frame["years"]))
    np.testing.assert_allclose(doubled, 2 * predictions, rtol=1e-5)
    assert np.median(np.abs(predictions / teacher.predict(frame) - 1)) < 0.03


def test_quantiles_and_linear_extrapolation_survive_with_sample_weights():
    frame = make_linear_frame(500, seed=0).assign(w=np.tile([1, 5], 250))
    teacher, small = distill_tiny(frame, quantiles=[0.8], weight="w", metric="mae")
    test = make_linear_frame(1500, seed=1)
    assert small.evaluate(test)["coverage:0.8"] == pytest.approx(0.8, abs=0.06)
    distant = test.assign(a=6.0)
    assert small.predict(distant).mean() == pytest.approx(teacher.predict(distant).mean(), rel=0.1)


def test_student_imitates_forecasts_of_a_time_series():
    frame = make_linear_frame(700, seed=0).assign(when=pd.date_range("2022-01-01", periods=700))
    frame["y"] += np.arange(700) / 100 + 2 * (frame["when"].dt.day_of_week > 4)
    teacher, small = distill_tiny(frame[:600], timestamp="when", recipe=make_boosting_recipe())
    assert small.evaluate(frame[600:])["rmse"] < 1.15 * teacher.evaluate(frame[600:])["rmse"]


def test_known_rows_are_still_recognized():
    samples = make_linear_frame(150, seed=0).assign(y=np.random.default_rng(1).normal(size=150))
    _, small = distill_tiny(pd.concat([samples] * 2), recipe=make_boosting_recipe())
    assert small.evaluate(samples)["rmse"] < 0.5


def test_student_imitates_many_classes():
    train, test = (make_linear_frame(600, seed) for seed in (0, 1))
    for frame in (train, test):
        frame["y"] = "class " + (2 * frame["y"]).round().clip(-6, 8).astype(str)
    teacher, small = distill_tiny(train)
    assert len(small.classes_) > 12
    assert small.evaluate(test)["log_loss"] < 1.03 * teacher.evaluate(test)["log_loss"]


def test_no_leaf_comes_from_the_synthetic_rows_of_a_single_row(monkeypatch):
    frame = make_linear_frame(60, seed=0)
    frame.loc[0] = 50
    inputs = {}

    def record_inputs(teacher, labeled, rows, **options):
        inputs.update(rows=rows, start=options["holdout_count"])
        return train_student(teacher, labeled, rows, **options)

    train_student = distillation._train_student
    monkeypatch.setattr(distillation, "_train_student", record_inputs)
    monkeypatch.setattr(student, "_MAX_EPOCHS", 1)  # leaves large residuals for the trees
    model = get_student_model(distill_tiny(frame)[1])
    matrix, _, base_rows = (array[inputs["start"] :] for array in inputs["rows"])
    matrix = matrix.append_columns(*(item.transform(matrix) for item in model.transformers))
    (trees,) = (part for part in model.components if isinstance(part, TreeEnsemble))
    assert len(trees.features) > 50
    tree_count = len(trees.output_indices)
    separate = replace(
        trees, output_count=tree_count, output_indices=np.arange(tree_count, dtype=np.int32)
    )
    for values in separate.predict_raw(matrix).T:  # one output for each tree
        counts = Counter(value for value, _ in set(zip(values, base_rows, strict=True)) if value)
        assert min(counts.values(), default=2) >= 2


@pytest.mark.parametrize("seed", range(3))
def test_synthetic_rows_are_new_combinations_of_existing_values(seed):
    frame = make_mixed_frame(row_count=200, seed=seed)
    matrix, target = encode_frame(frame)
    schema = infer_schema(frame.drop(columns="y"), {})
    synthesizer = RowSynthesizer(schema, matrix, target, lambda rows: rows.values[:, :1])
    first, second = (
        synthesizer.generate_rows(2_000, deadline=Deadline(), thread_count=count, seed=seed)
        for count in (1, 2)
    )
    np.testing.assert_array_equal(first.matrix.values, second.matrix.values)
    assert (np.bincount(first.base_rows) == 10).all()
    real, synthetic = (np.nan_to_num(item.values, nan=-99) for item in (matrix, first.matrix))
    assert all(map(np.all, map(np.isin, synthetic.T, real.T, strict=True)))
    assert (synthetic != real[first.base_rows]).any(axis=1).mean() > 0.6
    expired = synthesizer.generate_rows(2_000, deadline=Deadline(0), thread_count=2, seed=seed)
    assert 0 < len(expired.matrix) < 200


@pytest.mark.parametrize("problem_type", ["binary", "regression"])
def test_transferred_calibration_restores_the_coverage_of_a_poor_student(problem_type):
    rng = np.random.default_rng(0)
    problem, rows = Problem(problem_type), np.arange(8_000)
    raw, noise, error = rng.normal(size=(3, len(rows), 1))
    teacher, poor = map(problem.inverse_link, (2 * raw, 2 * raw + 2 * error))
    is_binary = problem_type == "binary"
    labels = (rng.random(raw.shape) < teacher).astype(int) if is_binary else teacher + noise
    matrix = FeatureMatrix(raw.astype(np.float32), np.zeros(1, bool))
    target = Target.from_values(problem, labels[:, 0])
    original = ConformalCalibration.from_predictions(matrix, rows, target, teacher)

    def compute_coverage(calibration):
        if is_binary:
            return calibration.predict_set(poor, 0.9)[rows, target.values].mean()
        lower, upper = calibration.predict_interval(matrix, poor, 0.9).T
        return np.mean((lower <= target.values) & (target.values <= upper))

    assert compute_coverage(original) < 0.85
    transferred = original.transfer_to_student(matrix, teacher, poor, target.sample_weights)
    assert compute_coverage(transferred) == pytest.approx(0.9, abs=0.015)


def test_poor_student_and_other_table_log_warnings(monkeypatch, caplog):
    monkeypatch.setattr(student, "_MAX_EPOCHS", 0.01)
    monkeypatch.setattr(student, "_MAX_TREES", 1)
    frame = make_textless_frame()
    small = fit_tiny(frame).distill(frame[:100], time_limit=None)
    for text in ("did not get the training table", "higher than its teacher's"):
        assert text in caplog.text
        assert any(text in warning for warning in small._state.warnings)


def test_invalid_input_is_refused():
    frame = make_linear_frame(100, seed=0)
    teacher = fit_tiny(frame)
    with pytest.raises(InputError, match="time_limit must be"):
        teacher.distill(frame, time_limit=0)
    with pytest.raises(InputError, match="seed must be"):
        teacher.distill(frame, seed=-1)
    with pytest.raises(InputError, match="already distilled"):
        teacher.distill(frame, time_limit=0.01).distill(frame)
    state = replace(teacher._state, stack=replace(teacher._state.stack, external_columns=("c",)))
    with pytest.raises(InputError, match=r"external models.*\['c'\]"):
        autostack.Predictor(state).distill(frame)


def test_replay_distills_again_and_warm_start_continues_the_teacher():
    frame, test = make_linear_frame(200, seed=0), make_linear_frame(300, seed=1)
    _, small = distill_tiny(frame)
    replayed = fit_tiny(frame, recipe=pickle.loads(pickle.dumps(small)).recipe)
    assert replayed._state.stack.model_names[-2:] == ["student", "deployed"]
    assert replayed.evaluate(test)["rmse"] == pytest.approx(small.evaluate(test)["rmse"], rel=0.03)
    continued = fit_tiny(frame, recipe=None, warm_start=small)
    assert continued._state.stack.model_names[-1] == "blend_L1"


def test_interrupted_distillation_in_a_fit_keeps_the_teacher(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(student, "fit_mlp", interrupt)
    with pytest.raises(Interrupted) as caught:
        fit_tiny(make_linear_frame(100, seed=0), recipe=make_tiny_recipe(deploy=True))
    assert caught.value.predictor._state.stack.model_names[-1] == "blend_L1"
    assert "interrupted" in caught.value.predictor.summary()


def test_failed_distillation_in_a_fit_keeps_the_teacher(monkeypatch, caplog):
    def fail_import(*_):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(student, "fit_lightgbm", fail_import)
    predictor = fit_tiny(make_linear_frame(100, seed=0), recipe=make_tiny_recipe(deploy=True))
    assert predictor._state.stack.model_names[-1] == "blend_L1"
    assert "the whole stack: LightGBM needs OpenMP" in caplog.text


@pytest.mark.parametrize("exposure", [np.nan, -1, 0, np.inf])
def test_invalid_exposure_is_refused(exposure):
    frame = make_linear_frame(100, seed=0).assign(years=1 + np.arange(100) / 50)
    frame["y"] = frame["y"].abs()
    teacher = fit_tiny(frame, exposure="years")
    frame.loc[3, "years"] = exposure
    with pytest.raises(InputError, match=r"exposure above 0 in column 'years'.*but 1 lack"):
        teacher.distill(frame)


def test_synthetic_rows_of_a_fit_stay_within_its_memory_limit(monkeypatch):
    def record_row_count(fold, *arguments):
        row_counts.append(len(fold.matrix))
        return fit_mlp(fold, *arguments)

    row_counts, fit_mlp = [], student.fit_mlp
    monkeypatch.setattr(student, "fit_mlp", record_row_count)
    monkeypatch.setattr(distillation, "_MIN_BYTES", 1e6)
    monkeypatch.setattr(executor, "get_resident_bytes", lambda: 1e9)
    for memory_limit in (1e9, 1.5e9):
        recipe = make_tiny_recipe(deploy=True)
        fit_tiny(make_linear_frame(100, seed=0), recipe=recipe, memory_limit=memory_limit)
    assert row_counts[0] < 1_500
    assert row_counts[1] == 4_500


@pytest.mark.parametrize(("seconds_per_value", "booster_count"), [(0.05, 1), (1, 0)])
def test_residual_trees_get_only_the_rows_that_fit_their_time(
    seconds_per_value, booster_count, monkeypatch
):
    def record_row_count(fold, *arguments):
        row_counts.append(len(fold.matrix))
        return fit_lightgbm(fold, *arguments)

    row_counts, fit_lightgbm = [], student.fit_lightgbm
    monkeypatch.setattr(student, "fit_lightgbm", record_row_count)
    monkeypatch.setattr(student, "_TREE_SETUP_SECONDS_PER_VALUE", seconds_per_value)
    frame = make_linear_frame(100, seed=0)
    small = fit_tiny(frame).distill(frame, time_limit=600)
    assert len(row_counts) == booster_count
    assert all(count < 600 / (3 * seconds_per_value) for count in row_counts)
    assert small.evaluate(make_linear_frame(300, seed=1))["rmse"] < 1


def test_summary_puts_both_scores_before_the_distillation_remark():
    samples = make_textless_frame("regression", 150)
    frame = pd.concat([samples] * 2, ignore_index=True)
    student = fit_tiny(frame, recipe=make_boosting_recipe()).distill(frame, time_limit=None)
    pattern = r"rmse \S+ out of fold for new rows, \S+ for known rows, before distillation; bags"
    assert re.match(pattern, student.summary())
