"""The HTTP prediction server. It needs the `serve` extra.

`server.py` runs the application of `app.py`. Its endpoints queue each request body in a `Batcher`,
which passes the queued bodies to `responses.py`. That validates and encodes them with `rows.py`.
"""

from autostack.errors import InputError

try:
    from autostack.serving.app import create_app
    from autostack.serving.server import run_server
except ModuleNotFoundError as error:
    raise InputError(
        f"The server needs {error.name}. In autostack's source directory, run: "
        'pip install ".[serve]"'
    ) from error

__all__ = ["create_app", "run_server"]
