"""The OpenAPI description of the prediction endpoints, generated from the predictor's schema."""

from typing import Any

from autostack.data import strings
from autostack.data.categories import CategoricalEncoder
from autostack.data.encoders import VectorEncoder
from autostack.predictor import Predictor
from autostack.serving.responses import MAX_ROW_COUNT, Responder
from autostack.serving.rows import ColumnReader

type JsonSchema = dict[str, Any]

_MAX_EXAMPLE_COUNT = 10
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
# The preferred type is first. A number may also be a formatted text, such as `$1,200`.
_TYPES_BY_KIND = {
    "number": ["number", "string"],
    "code": ["number", "string"],
    "prediction": ["number", "string"],
    "boolean": ["boolean", "string", "number"],
    "category": ["string", "number", "boolean"],
    "date": ["string", "number"],
    "vector": ["array", "string"],
}
_ERRORS = {
    "413": "The body has too many bytes or rows.",
    "422": "The body or a row is invalid.",
    "503": "The request queue is full.",
}


def describe_operation(responder: Responder) -> dict[str, Any]:
    """Return the request body and the responses of an endpoint's OpenAPI operation."""
    body = _describe_array(_describe_object(describe_columns(responder)), maxItems=MAX_ROW_COUNT)
    error = _describe_content(_describe_object({"detail": {"type": "string"}}))
    responses = {status: {"description": text} | error for status, text in _ERRORS.items()}
    result = _describe_content(_describe_result(responder))
    return {
        "requestBody": {"required": True} | _describe_content(body),
        "responses": {"200": {"description": "One result per row."} | result} | responses,
    }


def describe_columns(responder: Responder) -> dict[str, JsonSchema]:
    """Return the JSON schema of each required column, by name."""
    columns = (column for reader in responder.readers for column in reader.columns.values())
    return {column.encoder.name: _describe_column(column) for column in columns}


def _describe_column(column: ColumnReader) -> JsonSchema:
    encoder = column.encoder
    types = _TYPES_BY_KIND.get(encoder.kind, ["string"])
    schema: JsonSchema = {"type": [*types, "null"], "description": encoder.kind}
    if column.is_numeric and not column.accepts_numbers:
        schema = {"type": ["string", "null"], "description": "number with its unit, as in training"}
    elif isinstance(encoder, VectorEncoder):
        items = {"type": ["number", "null"]}
        schema |= {"items": items, "minItems": encoder.size, "maxItems": encoder.size}
    elif isinstance(encoder, CategoricalEncoder):  # no `enum`, since an unseen category is valid
        levels = [text for text in encoder.levels if text and text[0] != strings.HASH_PREFIX]
        schema["examples"] = levels[:_MAX_EXAMPLE_COUNT]
    elif encoder.kind == "date":
        schema["examples"] = ["2024-03-05T14:30:00Z"]
    return schema


def _describe_result(responder: Responder) -> JsonSchema:
    def join_labels(schemas: dict[str, JsonSchema]) -> JsonSchema:
        return _describe_object(schemas) if responder.is_multi_label else schemas.popitem()[1]

    values = {item.label: _describe_label(item, responder) for item in responder.predictors}
    if not responder.returns_probabilities:
        return _describe_object({"predictions": _describe_array(join_labels(values))})
    classes = join_labels({label: _describe_array(schema) for label, schema in values.items()})
    row = join_labels(dict.fromkeys(values, _describe_array({"type": "number"})))
    return _describe_object({"classes": classes, "probabilities": _describe_array(row)})


def _describe_label(predictor: Predictor, responder: Responder) -> JsonSchema:
    if classes := responder.classes.get(predictor.label):
        types = {name for cls, name in _JSON_TYPES.items() if cls in map(type, classes)}
        return {"type": sorted(types), "enum": classes}
    return {"type": ["number" if predictor._state.label.dtype == "float64" else "string", "null"]}


def _describe_object(properties: dict[str, JsonSchema]) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _describe_array(items: JsonSchema, **keywords: int) -> JsonSchema:
    return {"type": "array", "items": items, **keywords}


def _describe_content(schema: JsonSchema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
