"""Prediction for a batch of request bodies, with a separate response for each."""

import logging
import traceback
from collections.abc import Sequence
from contextvars import ContextVar
from http import HTTPStatus
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic_core import from_json, to_json

from autostack.data import LabelCodec
from autostack.errors import InputError, PretrainedModelError, describe_error, logger
from autostack.multi_label import AnyPredictor, MultiLabelPredictor
from autostack.predictor import Predictor
from autostack.serving.rows import ParsedRows, RowReader

MAX_ROW_COUNT = 10_000  # a response can be much larger than its request

_logged_templates: ContextVar[set[str] | None] = ContextVar("logged_templates", default=None)


class JsonResult(NamedTuple):
    """The status and the JSON body of a response."""

    status: HTTPStatus
    content: bytes


class _TooManyRowsError(InputError):
    """A request has more than `MAX_ROW_COUNT` rows."""


class Responder:
    """Computes the responses of one prediction endpoint.

    Args:
        predictor: The served predictor.
        returns_probabilities: Whether the endpoint is `/predict_proba`, which omits regression.

    Attributes:
        predictors: The predictor of each label in the response.
        readers: The row reader of each of them.
        classes: The JSON values of each classification label's classes, by label.
        is_multi_label: Whether each row's result is an object with one key per label.
    """

    def __init__(self, predictor: AnyPredictor, *, returns_probabilities: bool) -> None:
        self.is_multi_label = isinstance(predictor, MultiLabelPredictor)
        self.returns_probabilities = returns_probabilities
        items = [predictor] if isinstance(predictor, Predictor) else predictor.predictors.values()
        self.classes = {
            item.label: _list_classes(item._state.label)
            for item in items
            if item.problem_type != "regression"
        }
        self.predictors = [
            item for item in items if item.label in self.classes or not returns_probabilities
        ]
        self.readers = [RowReader(item.schema) for item in self.predictors]
        self._logged_templates: set[str] = set()
        logger.addFilter(_is_first_record)

    def process_bodies(self, bodies: Sequence[bytes]) -> list[JsonResult]:
        """Return, for each request body, the response that it would get by itself."""
        results: dict[int, JsonResult] = {}
        mergeable: dict[int, list[ParsedRows]] = {}
        with _logged_templates.set(self._logged_templates):
            for index, body in enumerate(bodies):
                try:
                    rows = _parse_body(body)
                    tables = [reader.parse_rows(rows) for reader in self.readers]
                except Exception as error:
                    results[index] = _format_exception(error)
                    continue
                if not rows:
                    results[index] = self._format_outputs([])
                elif all(table.is_mergeable for table in tables):
                    mergeable[index] = tables
                else:
                    (results[index],) = self._process_requests([tables])
            if mergeable:
                merged_results = self._process_requests([*mergeable.values()])
                results |= zip(mergeable, merged_results, strict=True)
        return [results[index] for index in range(len(bodies))]

    def _process_requests(self, requests: list[list[ParsedRows]]) -> list[JsonResult]:
        """Predict requests together. After a failure, bisect them to isolate its cause."""
        try:
            columns = [
                self._predict_label(index, [row for item in requests for row in item[index].values])
                for index in range(len(self.predictors))
            ]
        except Exception as error:
            if not (middle := len(requests) // 2):
                return [_format_exception(error)]
            halves = requests[:middle], requests[middle:]
            return [result for half in halves for result in self._process_requests(half)]
        outputs = iter(columns[0])
        if self.is_multi_label:
            labels = [predictor.label for predictor in self.predictors]
            outputs = (dict(zip(labels, row, strict=True)) for row in zip(*columns, strict=True))
        return [self._format_outputs([*islice(outputs, len(item[0].values))]) for item in requests]

    def _predict_label(self, label_index: int, rows: list[list[Any]]) -> list[Any]:
        """Return one label's JSON value for each row."""
        state = self.predictors[label_index]._state
        predictions = state.predict(self.readers[label_index].encode_rows(rows))
        label, index = state.label, pd.RangeIndex(len(rows))
        if self.returns_probabilities:
            return list(label.format_probabilities(predictions, index).to_numpy().tolist())
        if not label.problem.is_classification:
            return list(map(_convert_to_json, label.format_values(predictions, index).tolist()))
        classes = self.classes[label.name][label.class_order]  # by code
        return [classes[code] for code in state.decision_rule.predict_classes(predictions).tolist()]

    def _format_outputs(self, outputs: list[Any]) -> JsonResult:
        content: dict[str, Any] = {"predictions": outputs}
        if self.returns_probabilities:
            classes = self.classes if self.is_multi_label else next(iter(self.classes.values()))
            content = {"classes": classes, "probabilities": outputs}
        return JsonResult(HTTPStatus.OK, to_json(content, inf_nan_mode="null"))


def _list_classes(label: LabelCodec) -> list[Any]:
    """Return JSON classes in the order of `predict_proba`. `label.classes` has dates as text."""
    count = len(label.classes)
    values = label.decode(np.arange(count), pd.RangeIndex(count)).tolist()
    return list(map(_convert_to_json, values))[label.class_order]


def _convert_to_json(value: Any) -> str | float | None:
    """Convert a class or a prediction to a JSON value. Dates and durations use ISO 8601."""
    if isinstance(value, str | int | float):
        return value
    if pd.isna(value):
        return None
    if hasattr(value, "isoformat"):
        return str(value.isoformat())
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def format_error(status: HTTPStatus, message: str) -> JsonResult:
    """Return an error response in FastAPI's format."""
    return JsonResult(status, to_json({"detail": message}))


def _parse_body(body: bytes) -> list[dict[str, Any]]:
    """Return the rows of a request. Only a list is accepted, since a string could be a path."""
    try:
        rows = from_json(body, cache_strings="keys")
    except ValueError as error:
        raise InputError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(rows, list):
        raise InputError('The body must be a JSON list of rows, such as [{"column": 1}].')
    if len(rows) > MAX_ROW_COUNT:
        raise _TooManyRowsError(f"The body has {len(rows):,} rows; the limit is {MAX_ROW_COUNT:,}.")
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise InputError(f"Row {number:,} must be a JSON object; got {row!r:.60}.")
    return rows


def _format_exception(error: Exception) -> JsonResult:
    if isinstance(error, _TooManyRowsError):
        return format_error(HTTPStatus.CONTENT_TOO_LARGE, str(error))
    if isinstance(error, InputError) and not isinstance(error, PretrainedModelError):
        return format_error(HTTPStatus.UNPROCESSABLE_CONTENT, describe_error(error))
    message = f"The prediction failed with {type(error).__name__}."
    logger.error(message, exc_info=error)
    return format_error(HTTPStatus.INTERNAL_SERVER_ERROR, message)


def _is_first_record(record: logging.LogRecord) -> bool:
    """While a request is processed, drop a record whose message template was already logged."""
    templates = _logged_templates.get()
    if templates is None:
        return True
    frames = traceback.extract_tb(record.exc_info[2]) if record.exc_info else []
    key = f"{record.msg} {frames[-1:]}"  # an error from another line is another error
    is_first = key not in templates
    templates.add(key)
    return is_first
