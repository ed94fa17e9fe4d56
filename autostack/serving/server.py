"""The server process: its socket, its log and its response to signals."""

import signal
import socket
from contextlib import ExitStack

import uvicorn

from autostack.errors import InputError
from autostack.multi_label import AnyPredictor
from autostack.serving.app import create_app
from autostack.training.execution.signals import INTERRUPT_SIGNALS, override_handler

_SHUTDOWN_TIMEOUT_SECONDS = 10


def run_server(predictor: AnyPredictor, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Print the server's URL, and serve until SIGINT, SIGTERM or SIGHUP.

    After a signal, it finishes the requests in progress and returns.

    Args:
        predictor: A fitted `Predictor` or `MultiLabelPredictor`.
        host: The address to listen on.
        port: The TCP port. 0 selects an unused one.

    Raises:
        InputError: The address is invalid or in use.
    """
    config = uvicorn.Config(
        create_app(predictor),
        access_log=False,
        proxy_headers=False,  # nothing reads the client address
        log_level="error",  # uvicorn logs a warning for each malformed request
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)

    def request_shutdown(*_: object) -> None:
        server.should_exit = True

    with _open_listener(host, port) as listener, ExitStack() as stack:
        # uvicorn does not handle SIGHUP, and raises the other signals again after its shutdown.
        for number in INTERRUPT_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
                stack.enter_context(override_handler(number, request_shutdown))
        url_host = f"[{host}]" if listener.family == socket.AF_INET6 else host
        print(f"Serving on http://{url_host}:{listener.getsockname()[1]}", flush=True)
        server.run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    """Bind the socket here, because uvicorn exits the process if it cannot."""
    if not host:  # which would listen on every interface
        raise InputError("host must be an address, such as 127.0.0.1; got ''.")
    if not 0 <= port <= 65_535:
        raise InputError(f"port must be in [0, 65535]; got {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]  # the rest repeats the address
        raise InputError(f"Cannot listen on host {host}, port {port}: {cause}.") from error
