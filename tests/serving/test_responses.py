"""A response does not depend on the other requests of its batch."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_textless_frame

from autostack import File, InputError
from autostack.data import infer_schema
from autostack.models.state import PredictorState
from autostack.serving.responses import Responder
from autostack.serving.rows import RowReader

ROW_COUNT = 200
NUMBERS = [1, 2.5, -0.0, 1.234, 2**60 + 1, 1e300, True, "7", "007", "-3", "1e3", "inf", "12 kg"]
NUMBERS += ["1.234", "1,234", "1.234,5", "1,234.5", "0,123", "$5", "5%", "1.5%", "1,234%", "2k"]
NUMBERS += [f"{index}{separator}5" for index in range(6) for separator in ".,"]
DATES = ["01/02/2023", "3/4/23", "01.02.2023", "05-06-2023 14:30", "1/2/2023 2:30 PM", 45_000]
DATES += ["2023-03-04", "2023-03-04T10:00:00", "2023-03-04 10:00:00.5+02:00", "2023-03-04T10"]
DATES += ["2023-02-31", "5 Mar 2023", "2023-03-04T10:00:00Z", "2023-03-04T24:00"]
DATES += [text for day in range(13, 19) for text in (f"{day}/01/2023", f"01/{day}/2023")]
DURATIONS = ["9:30", "17:45:10", "5 pm", "2h 5m", "PT90S", 0, 0.5, "99:99"]
CATEGORIES = [True, False, 1, 0, 1.0, 2.5, "1", "1.0", "True", "a", "A", "a\0b", "a\0c", 2**60 + 1]
VECTORS = [[1, 2], [1.5, None], "[3, 4]", [1], [[1, 2]]]
MISSING_VALUES = [None, "", "NA", " null ", "?", "refused", "forty"]


def make_columns():
    """Return training columns by name, each with the JSON values that are sent for it."""
    rng = np.random.default_rng(0)
    numbers = pd.Series(rng.uniform(0, 5_000, ROW_COUNT).round(2))
    days = pd.Series(pd.date_range("2022-01-01", periods=ROW_COUNT, freq="31h"))
    return {
        "float": (numbers, NUMBERS),
        "comma": (numbers.astype(str).str.replace(".", ","), NUMBERS),
        "money": (numbers.map("${:,.2f}".format), NUMBERS),
        "percent": (numbers.map("{}%".format), NUMBERS),
        "placeholder": (numbers.astype(str).mask(numbers < 500, "refused"), NUMBERS),
        "iso": (days, DATES),
        "zoned": (days.dt.tz_localize("Asia/Tokyo"), DATES),
        "day_first": (days.dt.strftime("%d/%m/%Y"), DATES),
        "month_first": (days.dt.strftime("%m/%d/%Y"), DATES),
        "points": (days.dt.strftime("%d.%m.%Y"), DATES),
        "time": (days.dt.strftime("%H:%M"), DURATIONS),
        "category": (rng.choice(["a", "1", "0", "True", "2.5", "a\0b"], ROW_COUNT), CATEGORIES),
        "boolean": (numbers > 2_500, CATEGORIES),
        "vector": (rng.normal(size=(ROW_COUNT, 2)).tolist(), VECTORS),
    }


COLUMNS = make_columns()


def encode_bodies(*requests):
    return [json.dumps(rows).encode() for rows in requests]


@pytest.fixture(scope="module")
def predictor():
    frame = pd.DataFrame({name: column for name, (column, _) in COLUMNS.items()})
    return fit_tiny(frame.assign(y=frame["boolean"] ^ (frame.index % 3 == 0)))


@pytest.fixture(scope="module")
def valid_row():
    return dict.fromkeys(COLUMNS)


@pytest.mark.parametrize("name", COLUMNS)
def test_mergeable_values_have_identical_features_alone_and_together(name):
    column, values = COLUMNS[name]
    schema = infer_schema(pd.DataFrame({name: column}), {})
    reader, rng = RowReader(schema), np.random.default_rng(0)
    accepted, rejected = [], []
    for value in values + MISSING_VALUES:
        rows, is_mergeable = [], False
        try:
            rows, is_mergeable = reader.parse_rows([{name: value}])
            features = reader.encode_rows(rows).values
        except InputError:
            rejected += rows if is_mergeable else []
            continue
        np.testing.assert_array_equal(
            features, schema.transform(pd.DataFrame([{name: value}])).values
        )
        accepted += [(rows[0], features[0])] if is_mergeable else []
    assert len(accepted) >= 6
    for size in [len(accepted), *rng.integers(2, len(accepted), 15)]:
        rows, expected = zip(
            *(accepted[i] for i in rng.permutation(len(accepted))[:size]), strict=True
        )
        np.testing.assert_array_equal(reader.encode_rows(rows).values, expected)
    for row in rejected:
        with pytest.raises(InputError):
            reader.encode_rows([row, *(other for other, _ in accepted)])


@pytest.mark.parametrize("seed", range(3))
def test_random_batches_give_the_responses_of_single_requests(predictor, valid_row, seed):
    rng, responder = np.random.default_rng(seed), Responder(predictor, returns_probabilities=True)
    names = rng.choice(list(COLUMNS), 5, replace=False).tolist()

    def make_row():
        name = names[rng.integers(len(names))]
        values = COLUMNS[name][1] + MISSING_VALUES
        row = valid_row | {name: values[rng.integers(len(values))]}
        return {key: value for key, value in row.items() if rng.random() > 0.003}

    bodies = encode_bodies(*([make_row() for _ in range(rng.integers(3))] for _ in range(80)))
    results = responder.process_bodies(bodies)
    for body, result in zip(bodies, results, strict=True):
        (alone,) = responder.process_bodies([body])
        if alone.status == result.status == 200:
            actual, expected = (json.loads(r.content)["probabilities"] for r in (result, alone))
            np.testing.assert_allclose(actual, expected, atol=1e-5)
        else:
            assert result == alone
    assert Counter(result.status for result in results).keys() == {200, 422}


@pytest.mark.parametrize(
    ("name", "ambiguous", "proofs"),
    [
        ("day_first", "01/02/2023", [f"01/{day}/2023" for day in range(13, 19)]),
        ("money", "1,234", [f"{index},5" for index in range(6)]),
    ],
)
def test_other_requests_do_not_change_the_convention(predictor, valid_row, name, ambiguous, proofs):
    rows = [valid_row | {name: value} for value in [ambiguous, *proofs]]
    expected = predictor.predict_proba(rows[:1]).to_numpy()
    assert not np.allclose(predictor.predict_proba(rows).to_numpy()[:1], expected, atol=1e-5)
    responder = Responder(predictor, returns_probabilities=True)
    result, *_ = responder.process_bodies(encode_bodies(*([row] for row in rows)))
    np.testing.assert_allclose(json.loads(result.content)["probabilities"], expected, atol=1e-6)


def test_requests_in_training_notation_share_one_prediction(predictor, valid_row, monkeypatch):
    row = valid_row | {"float": 1.5, "comma": "2,5", "money": "$1,200.00", "percent": "5%"}
    row |= {"iso": "2023-01-01T10:00:00.000", "day_first": "21/03/2023", "time": "9:30"}
    row_counts, predict = [], PredictorState.predict

    def count_rows(state, matrix):
        row_counts.append(len(matrix))
        return predict(state, matrix)

    monkeypatch.setattr(PredictorState, "predict", count_rows)
    Responder(predictor, returns_probabilities=False).process_bodies(encode_bodies(*[[row]] * 20))
    assert row_counts == [20]


def test_only_placeholders_of_training_are_accepted(tmp_path):
    frame = make_textless_frame()
    frame["size"] = frame["size"].astype(str).mask(frame.index < 2, "?")
    frame["noise"] = frame["noise"].astype(str).mask(frame.index < 3, "refused")
    frame["when"] = frame["when"].astype(str).mask(frame.index < 10, "never")
    frame.to_csv(tmp_path / "train.csv", index=False)
    predictor = fit_tiny(File(tmp_path / "train.csv", na_values=["void", "-999"]))
    accepted = [{"size": "?"}, {"noise": "refused"}, {"when": "never"}, {"count": "void"}]
    accepted += [{"count": -999}, {"count": "NA"}]
    rejected = [{"count": "?"}, {"noise": "unknown"}, {"when": "later"}]
    row = dict.fromkeys(predictor.schema.needed)
    bodies = encode_bodies(*([row | change] for change in accepted + rejected))
    results = Responder(predictor, returns_probabilities=False).process_bodies(bodies)
    assert [result.status for result in results] == [200] * 6 + [422] * 3


def test_warning_is_logged_once_while_serving(predictor, valid_row, caplog):
    rows = [valid_row | {"day_first": text} for text in ("01/02/2023", "01/13/2023")]
    Responder(predictor, returns_probabilities=False).process_bodies(encode_bodies(*[rows] * 5))
    assert caplog.text.count("contradicts") == 1
    predictor.predict(rows)
    assert caplog.text.count("contradicts") == 2


def test_model_failure_affects_only_its_request_and_infinity_is_null(monkeypatch, caplog):
    predictor = fit_tiny(make_textless_frame("regression")[["count", "y"]])

    def predict_with_faults(state, matrix):
        if (matrix.values == 13).any():
            raise RuntimeError("internal detail")
        return np.where(matrix.values == 1, np.inf, np.nan)

    monkeypatch.setattr(PredictorState, "predict", predict_with_faults)
    monkeypatch.setattr(type(predictor._state.label.problem), "restore_predictions", lambda _, x: x)
    bodies = encode_bodies(*([{"count": count}] for count in (1, 13, 2, 13)))
    results = Responder(predictor, returns_probabilities=False).process_bodies(bodies)
    assert [result.status for result in results] == [200, 500, 200, 500]
    assert results[0].content == results[2].content == b'{"predictions":[null]}'
    assert b"internal detail" not in results[1].content
    assert len(caplog.records) == 1
