"""`fit` with a list of labels. The reference is a separate fit of each label."""

import math
import re
import signal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import fit_tiny, make_multi_label_frame, make_tiny_recipe
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import autostack
from autostack import InputError
from autostack.training.trainer import StackTrainer

FRAME = make_multi_label_frame()
TEST = make_multi_label_frame(seed=1)
LABELS = ["y", "amount", "level"]


def fit_separately(label, **options):
    return fit_tiny(
        FRAME.drop(columns=[name for name in LABELS if name != label]), label, **options
    )


@pytest.fixture
def time_limits(monkeypatch):
    """Record the `time_limit` of each label's fit."""
    limits, fit_label = [], StackTrainer.fit

    def record_time_limit(trainer, source, options):
        limits.append(options.time_limit)
        return fit_label(trainer, source, options)

    monkeypatch.setattr(StackTrainer, "fit", record_time_limit)
    return limits


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_each_label_matches_separate_fit_without_other_labels(n_jobs):
    predictor = fit_tiny(FRAME, LABELS, n_jobs=n_jobs)
    assert [predictor[label].problem_type for label in predictor] == [
        "binary",
        "regression",
        "multiclass",
    ]
    expected = pd.concat([fit_separately(label).predict(TEST) for label in LABELS], axis=1)
    pd.testing.assert_frame_equal(predictor.predict(TEST.drop(columns=LABELS)), expected)


def test_other_label_is_not_detected_as_entity():
    rng = np.random.default_rng(0)
    counts = rng.permutation(np.arange(1000) // 5)
    frame = pd.DataFrame({"x": rng.normal(size=1000), "y": rng.integers(2, size=200)[counts]})
    predictor = fit_tiny(frame.assign(count=counts), ["y", "count"])
    pd.testing.assert_frame_equal(
        predictor["y"].oof_predictions(), fit_tiny(frame).oof_predictions()
    )


def test_tuple_names_one_column_and_list_of_one_gives_container():
    frame = FRAME[["size", "y"]].set_axis([("x", "a"), ("y", "b")], axis=1)
    assert isinstance(fit_tiny(frame, ("y", "b")), autostack.Predictor)
    assert fit_tiny(frame, [("y", "b")])["y", "b"].problem_type == "binary"


def test_dict_options_apply_to_their_labels_and_iterators_to_all():
    predictor = fit_tiny(
        FRAME,
        ["y", "amount"],
        metric={"amount": "mae"},
        positive_class={"y": "no"},
        folds=KFold(2).split(FRAME),
        ignore=iter(["level"]),
    )
    folds = list(KFold(2).split(FRAME))
    for label, options in {"y": {"positive_class": "no"}, "amount": {"metric": "mae"}}.items():
        expected = fit_separately(label, folds=folds, **options)
        assert predictor[label].evaluate(TEST) == pytest.approx(expected.evaluate(TEST))


def test_replay_retrains_every_label_and_one_label_excludes_the_others():
    predictor = fit_tiny(FRAME, LABELS, metric={"amount": "mae"})
    replayed = fit_tiny(FRAME, LABELS, recipe=predictor.recipe, time_limit="auto")
    assert replayed["amount"].metric == "mae"
    pd.testing.assert_frame_equal(replayed.predict(TEST), predictor.predict(TEST), rtol=1e-4)
    single = fit_tiny(FRAME, "y", recipe=predictor["y"].recipe)
    assert not set(single.schema.needed) & set(LABELS)


@pytest.mark.parametrize(
    ("label", "options", "expected_message"),
    [
        ([], {}, "one or more distinct columns"),
        (["y", "Y"], {}, "one or more distinct columns"),
        (["y", "amuont"], {}, "Did you mean 'amount'"),
        (["y", "constant"], {}, "Label 'constant': "),
        (["amount", "y"], {"metric": "rmse"}, "Label 'y': "),
        (["y", "amount"], {"weight": "amount"}, "both the label and the weight"),
        (["amount", "y"], {"weight": "amount"}, "both the label and the weight"),
        (["y", "level"], {"positive_class": {"y": "maybe"}}, "Label 'y': .*not one of the classes"),
        (["y", "amount"], {"recipe": {"amount": "fsat"}}, "Did you mean 'fast'"),
        (["y", "amount"], {"metric": {"level": "f1"}}, "'level', which is not in label"),
        ("y", {"metric": {"y": "f1"}}, "label must be a list"),
    ],
)
def test_invalid_label_or_option_is_rejected_before_training(
    label, options, expected_message, tmp_path
):
    bags = []
    frame = FRAME.assign(constant=1, amount=FRAME["amount"].fillna(1))
    with pytest.raises(InputError, match=expected_message):
        fit_tiny(frame, label, callback=bags.append, checkpoint=tmp_path, **options)
    assert not bags
    assert not list(tmp_path.rglob("*.json"))  # a manifest would reject the corrected call


def test_warning_is_logged_once_and_stored_with_its_label(caplog):
    predictor = fit_tiny(FRAME.assign(leak=FRAME["amount"]), ["level", "amount"])
    warnings = [text for text in predictor["amount"]._state.warnings if "'leak'" in text]
    all_warnings = [text for label in predictor for text in predictor[label]._state.warnings]
    assert len(warnings) == 1
    assert caplog.messages == all_warnings


def test_labels_divide_the_remaining_time(time_limits):
    fit_tiny(FRAME, LABELS, time_limit=6000)
    assert time_limits == pytest.approx([2000, 3000, 6000], rel=0.05)


def test_resumed_fit_subtracts_the_time_of_finished_labels(time_limits, tmp_path):
    fit_tiny(FRAME, ["y", "amount"], time_limit=6000, checkpoint=tmp_path)
    path = max((tmp_path / "label_1").glob("*.pickle"))
    path.rename(path.with_name(re.sub(r"-\d+-", "-2000000-", path.name)))  # 2,000 s spent
    fit_tiny(FRAME, ["y", "amount"], time_limit=6000, checkpoint=tmp_path)
    assert time_limits[2:] == pytest.approx([3000, 4000], rel=0.05)


def test_exhausted_time_limit_still_fits_every_label():
    predictor = fit_tiny(FRAME, LABELS, time_limit=0.01)
    assert all(
        math.isfinite(next(iter(item.values()))) for item in predictor.evaluate(TEST).values()
    )


def test_interrupt_keeps_labels_so_far_and_checkpoint_resumes(tmp_path, caplog):
    def interrupt_second_label(bag):
        if bag.label == "amount":
            signal.raise_signal(signal.SIGINT)

    checkpoint = tmp_path / "checkpoint"
    with pytest.raises(autostack.Interrupted) as error_info:
        fit_tiny(FRAME, LABELS, callback=interrupt_second_label, checkpoint=checkpoint)
    error_info.value.predictor.save(tmp_path / "model")
    interrupted = autostack.load(tmp_path / "model")
    assert "interrupted" in caplog.text
    assert interrupted.labels == ["y", "amount"]
    assert interrupted.summary().endswith("the fit was interrupted), level (not fitted)")

    resumed = fit_tiny(FRAME, LABELS, checkpoint=checkpoint)
    # Equal `fit_seconds` show that the first label was restored and not trained again.
    pd.testing.assert_frame_equal(resumed["y"].leaderboard(), interrupted["y"].leaderboard())
    pd.testing.assert_frame_equal(resumed.predict(TEST), fit_tiny(FRAME, LABELS).predict(TEST))


def test_failure_of_later_label_carries_finished_labels():
    failing = make_tiny_recipe(families=["estimator"]).with_estimator(LogisticRegression(C=-1))
    with pytest.raises(autostack.IncompleteFitError, match="Label 'level': No model") as error_info:
        fit_tiny(FRAME, LABELS[::2], recipe={"y": make_tiny_recipe(), "level": failing})
    assert error_info.value.predictor.labels == ["y"]
    assert error_info.value.predictor.unfitted_labels == ("level",)


@pytest.mark.parametrize("keyword", ["validation", "extra_train"])
def test_additional_table_is_read_once_for_all_labels(keyword):
    stream = pa.Table.from_pandas(TEST).to_reader()  # can be read only once
    predictor = fit_tiny(FRAME, LABELS, **{keyword: stream})
    expected = fit_tiny(FRAME, LABELS, **{keyword: TEST}).predict(TEST)
    pd.testing.assert_frame_equal(predictor.predict(TEST), expected)
