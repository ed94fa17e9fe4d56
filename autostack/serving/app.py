"""The FastAPI application: its endpoints and limits."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import jinja2
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

import autostack
from autostack.errors import InputError
from autostack.multi_label import AnyPredictor, MultiLabelPredictor
from autostack.predictor import Predictor
from autostack.serving.batching import Batcher
from autostack.serving.openapi import describe_columns, describe_operation
from autostack.serving.responses import JsonResult, Responder, format_error

_MAX_QUEUED_FULL_BODIES = 16  # the queue's limit in bytes, as a multiple of `max_body_bytes`

type Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(
    predictor: AnyPredictor, *, max_body_bytes: int = 4_000_000, max_queued_requests: int = 4_096
) -> FastAPI:
    """Create an ASGI application with `/predict`, `/predict_proba`, `/health` and OpenAPI.

    Args:
        predictor: A fitted `Predictor` or `MultiLabelPredictor`.
        max_body_bytes: A larger request body gets status 413.
        max_queued_requests: If this many requests wait for an endpoint, the next gets status 503.

    Returns:
        The application. It needs no lifespan events, so it can be mounted in another one.

    Raises:
        InputError: An argument is invalid.
    """
    if not isinstance(predictor, Predictor | MultiLabelPredictor):
        raise InputError(
            "predictor must be a result of autostack.fit or autostack.load; got "
            f"{type(predictor).__name__}."
        )
    limits = {"max_body_bytes": max_body_bytes, "max_queued_requests": max_queued_requests}
    for name, limit in limits.items():
        if not isinstance(limit, int) or limit < 1:
            raise InputError(f"{name} must be a positive integer; got {limit!r}.")
    responder = Responder(predictor, returns_probabilities=False)
    app = FastAPI(
        title=f"Predictions of {', '.join(item.label for item in responder.predictors)}",
        version=autostack.__version__,
        docs_url=None,  # these two pages load scripts from another host
        redoc_url=None,
    )

    def add_endpoint(name: str, responder: Responder, summary: str) -> None:
        endpoint = _create_endpoint(responder, **limits)
        # The plain route matches first, and skips FastAPI's dependency injection, which is slow.
        # The second one only provides the OpenAPI operation.
        app.add_route(f"/{name}", endpoint, methods=["POST"])
        app.post(
            f"/{name}",
            operation_id=name,
            summary=summary,
            openapi_extra=describe_operation(responder),
        )(endpoint)

    add_endpoint("predict", responder, "The predicted class or value of each row")
    if responder.classes:
        summary = "The classes, and their probabilities for each row"
        add_endpoint("predict_proba", Responder(predictor, returns_probabilities=True), summary)
    else:
        app.post("/predict_proba", include_in_schema=False)(_reject_probabilities)

    @app.get("/health", operation_id="health", summary="Whether the server is running")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    def render_docs() -> HTMLResponse:
        environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
        values = {"specification": app.openapi(), "columns": describe_columns(responder)}
        return HTMLResponse(environment.get_template("docs.html").render(values))

    return app


def _create_endpoint(
    responder: Responder, *, max_body_bytes: int, max_queued_requests: int
) -> Endpoint:
    batcher = Batcher(
        responder.process_bodies,
        max_request_count=max_queued_requests,
        max_byte_count=_MAX_QUEUED_FULL_BODIES * max_body_bytes,
    )

    async def predict_rows(request: Request) -> Response:
        try:
            if (body := await _read_body(request, max_body_bytes)) is None:
                message = f"The body exceeds the limit of {max_body_bytes:,} bytes."
                return _build_response(format_error(HTTPStatus.CONTENT_TOO_LARGE, message))
            return _build_response(await batcher.submit_body(body))
        except ClientDisconnect:  # uvicorn would log a traceback
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        except asyncio.QueueFull:
            result = format_error(HTTPStatus.SERVICE_UNAVAILABLE, "The request queue is full.")
            return _build_response(result, {"Retry-After": "1"})

    return predict_rows


async def _read_body(request: Request, max_byte_count: int) -> bytes | None:
    """Return the body, or None as soon as it is known to be too large.

    FastAPI's `max_body_size` responds with plain text that does not state the limit.
    """
    if int(request.headers.get("content-length", 0)) > max_byte_count:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_byte_count:
            return None
    return bytes(body)


async def _reject_probabilities() -> Response:
    message = "Class probabilities need classification; for regression use /predict."
    return _build_response(format_error(HTTPStatus.NOT_FOUND, message))


def _build_response(result: JsonResult, headers: dict[str, str] | None = None) -> Response:
    return Response(result.content, result.status, headers, "application/json")
