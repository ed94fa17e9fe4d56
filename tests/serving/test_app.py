"""The endpoints, through real connections."""

import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import jsonschema
import numpy as np
import pandas as pd
import pytest
from fastapi import FastAPI
from helpers import ROOT, fit_tiny, make_multi_label_frame, make_textless_frame

import autostack
from autostack import InputError
from autostack.serving import create_app
from autostack.serving.responses import MAX_ROW_COUNT, Responder

MAX_BODY_BYTES = 200_000


def to_rows(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def post_rows(client, path, rows):
    """Return the response's content, after checking it and `rows` against the OpenAPI schemas."""
    response = client.post(path, json=rows)
    assert response.status_code == 200, response.text
    operation = client.get("/openapi.json").json()["paths"][path]["post"]
    pairs = [(rows, operation["requestBody"]), (response.json(), operation["responses"]["200"])]
    for value, description in pairs:
        jsonschema.validate(value, description["content"]["application/json"]["schema"])
    return response.json()


def connect_socket(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=120)


@pytest.fixture(scope="module")
def client(serve_app, predictor):
    with serve_app(create_app(predictor, max_body_bytes=MAX_BODY_BYTES)) as client:
        yield client


@pytest.fixture(scope="module")
def rows(frame):
    return to_rows(frame.head(100))


def test_responses_equal_those_of_the_predictor(client, predictor, frame, rows):
    expected = predictor.predict(frame.head(100)).tolist()
    assert post_rows(client, "/predict", rows) == {"predictions": expected}
    content = post_rows(client, "/predict_proba", rows)
    assert content["classes"] == ["low", "mid", "top"]
    np.testing.assert_allclose(content["probabilities"], predictor.predict_proba(frame.head(100)))
    assert post_rows(client, "/predict", []) == {"predictions": []}
    assert client.get("/health").json() == {"status": "ok"}


def test_keys_match_like_column_names_and_nan_is_missing(client, rows):
    expected = client.post("/predict_proba", json=[rows[0] | {"size": None}]).json()
    row = {f" {name.upper()}": value for name, value in (rows[0] | {"size": np.nan}).items()}
    assert client.post("/predict_proba", content=json.dumps([row])).json() == expected


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("size", "forty"),
        ("size", "?"),
        ("size", "12%"),
        ("size", [1]),
        ("size", 10**400),
        ("when", "yesterday"),
        ("when", "2023-02-31"),
        ("when", "01/02/2023"),
        ("when", 5),
        ("member", "maybe"),
        ("shop", {"name": "shop 1"}),
    ],
    ids=lambda value: f"{value!s:.12}",
)
def test_bad_value_gets_422_with_column_and_row(client, rows, column, value):
    response = client.post("/predict", json=[*rows[:2], rows[2] | {column: value}])
    assert response.status_code == 422
    assert re.search(f"Column '{column}' .* in row 3", response.json()["detail"])
    assert client.post("/predict", json=rows[:1]).status_code == 200


def test_absent_key_gets_422_with_column_and_row(client, rows):
    incomplete = {name: value for name, value in rows[1].items() if name != "shop"}
    response = client.post("/predict", json=[rows[0], incomplete])
    assert response.status_code == 422
    assert "Row 2 lacks columns that the model uses: ['shop']" in response.json()["detail"]


@pytest.mark.parametrize(
    "body", [b"", b"[{", b"\xff", b"null", b"{}", b"[1]", b"[[]]", b'["\\ud800"]', b"[" * 5_000]
)
def test_malformed_body_gets_422(client, body):
    response = client.post("/predict", content=body)
    assert response.status_code == 422
    assert "JSON" in response.json()["detail"]


def test_string_body_is_not_read_as_path(client, frame, tmp_path):
    frame.to_csv(path := tmp_path / "rows.csv")
    for body in (str(path), [str(path)]):
        assert client.post("/predict", json=body).status_code == 422


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_body_gets_413_before_it_ends(client, rows, is_chunked):
    size = MAX_BODY_BYTES + 1
    ending = f"Content-Length: {size}\r\n\r\n"
    if is_chunked:
        ending = f"Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{' ' * size}\r\n"
    with connect_socket(client) as connection:
        connection.sendall(f"POST /predict HTTP/1.1\r\nHost: localhost\r\n{ending}".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    body = json.dumps(rows[:1]).ljust(MAX_BODY_BYTES)
    assert client.post("/predict", content=body).status_code == 200
    assert "200,000 bytes" in client.post("/predict", content=body * 20).json()["detail"]


def test_too_many_rows_get_413(client):
    response = client.post("/predict", json=[{}] * (MAX_ROW_COUNT + 1))
    assert (response.status_code, "10,001 rows" in response.text) == (413, True)


def test_concurrent_requests_get_their_own_responses(client, predictor, frame, rows):
    def post_row(index):
        row = rows[index] | ({"size": "large"} if index % 5 == 0 else {})
        return client.post("/predict_proba", json=[row])

    with ThreadPoolExecutor(16) as executor:
        responses = list(executor.map(post_row, range(100)))
    expected = predictor.predict_proba(frame.head(100)).to_numpy()
    for index, response in enumerate(responses):
        assert response.status_code == (200 if index % 5 else 422)
        if index % 5:
            assert response.json()["probabilities"][0] == pytest.approx(expected[index], abs=1e-5)


def test_full_queue_gets_503_and_recovers(serve_app, predictor, rows, monkeypatch):
    has_started, may_finish, batch_sizes = threading.Event(), threading.Event(), []
    process_bodies = Responder.process_bodies

    def process_after_event(self, bodies):
        batch_sizes.append(len(bodies))
        has_started.set()
        assert may_finish.wait(120)
        return process_bodies(self, bodies)

    monkeypatch.setattr(Responder, "process_bodies", process_after_event)
    app = create_app(predictor, max_queued_requests=3)
    with serve_app(app) as client, ThreadPoolExecutor(6) as executor:
        futures = [executor.submit(client.post, "/predict", json=rows[:1])]
        assert has_started.wait(120)
        futures += [executor.submit(client.post, "/predict", json=rows[:1]) for _ in range(5)]
        rejected = [future.result() for future in islice(as_completed(futures), 2)]
        assert client.get("/health").status_code == 200
        may_finish.set()
        assert sorted(future.result().status_code for future in futures) == [200] * 4 + [503] * 2
        assert client.post("/predict", json=rows[:1]).status_code == 200
    assert [response.headers["Retry-After"] for response in rejected] == ["1", "1"]
    assert batch_sizes == [1, 3, 1]


def test_docs_page_lists_columns_and_refers_to_no_other_host(client):
    page = client.get("/docs").text
    assert all(text in page for text in ("<code>shop</code>", "POST /predict_proba", "shop 1"))
    assert "//" not in page


def test_mounted_app_serves_multi_label_predictor(serve_app):
    frame = make_multi_label_frame()
    predictor = fit_tiny(frame, ["y", "amount", "level"])
    parent, rows = FastAPI(), to_rows(frame.head(5))
    parent.mount("/orders", create_app(predictor))
    with serve_app(parent) as client:
        client.base_url = client.base_url.join("/orders")
        predictions = post_rows(client, "/predict", rows)["predictions"]
        content = post_rows(client, "/predict_proba", rows)
    pd.testing.assert_frame_equal(pd.DataFrame(predictions), predictor.predict(frame.head(5)))
    assert content["classes"] == {"y": ["no", "yes"], "level": ["low", "mid", "top"]}
    probabilities = [row["y"] + row["level"] for row in content["probabilities"]]
    np.testing.assert_allclose(probabilities, predictor.predict_proba(frame.head(5)))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([3, 2**60 + 1], [3, 2**60 + 1]),
        ([False, True], [False, True]),
        ([0.5, 1.5], [0.5, 1.5]),
        (pd.to_datetime(["2024-01", "2024-02"]), ["2024-01-01T00:00:00", "2024-02-01T00:00:00"]),
    ],
)
def test_classes_keep_their_json_type(serve_app, classes, expected):
    frame = make_textless_frame(row_count=100)
    frame["y"] = pd.Index(classes)[(frame["y"] == "yes").astype(int)]
    predictor = fit_tiny(frame, problem_type="binary", positive_class=classes[0])
    with serve_app(create_app(predictor)) as client:
        predictions = post_rows(client, "/predict", to_rows(frame))["predictions"]
        content = post_rows(client, "/predict_proba", to_rows(frame))
    assert repr(content["classes"]) == repr(expected)
    indices = pd.Index(classes).get_indexer(predictor.predict(frame))
    assert repr(predictions) == repr([expected[index] for index in indices])


def test_date_regression_returns_iso_text_and_has_no_probabilities(serve_app):
    frame = make_textless_frame("regression", row_count=100)
    frame["y"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["y"], "D")
    predictor = fit_tiny(frame)
    with serve_app(create_app(predictor)) as client:
        predictions = post_rows(client, "/predict", to_rows(frame))["predictions"]
        response = client.post("/predict_proba", json=[])
        assert "/predict_proba" not in client.get("/openapi.json").json()["paths"]
    assert list(map(pd.Timestamp, predictions)) == predictor.predict(frame).tolist()
    assert (response.status_code, "need classification" in response.text) == (404, True)


def test_openapi_requires_text_for_a_column_of_percentages():
    values = [index % 50 for index in range(200)]
    frame = pd.DataFrame({"rate": [f"{value}%" for value in values], "y": values})
    operation = create_app(fit_tiny(frame)).openapi()["paths"]["/predict"]["post"]
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    assert schema["items"]["properties"]["rate"]["type"] == ["string", "null"]


def test_invalid_arguments_are_rejected(predictor):
    with pytest.raises(InputError, match="got str"):
        create_app("model.autostack")
    with pytest.raises(InputError, match="max_body_bytes must be a positive integer; got 0"):
        create_app(predictor, max_body_bytes=0)


@pytest.mark.parametrize("name", ["linear", "lightgbm", "full_stack"])
def test_format_1_file_gives_the_predictions_of_its_release(name, serve_app):
    directory = ROOT / "tests" / "saved" / "version_1"
    rows = to_rows(pd.read_csv(directory / "rows.csv"))
    expected = pd.read_csv(directory / f"{name}.csv")
    with serve_app(create_app(autostack.load(directory / f"{name}.autostack"))) as client:
        predictions = pd.Series(post_rows(client, "/predict", rows)["predictions"], name="y")
        pd.testing.assert_series_equal(predictions, expected.pop("y"), rtol=1e-5)
        if not expected.empty:
            content = post_rows(client, "/predict_proba", rows)
            assert content["classes"] == list(expected)
            np.testing.assert_allclose(content["probabilities"], expected, atol=1e-5)
