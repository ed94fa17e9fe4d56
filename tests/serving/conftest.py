"""Fixtures that the server's tests share."""

import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from helpers import fit_tiny, make_mixed_frame


@pytest.fixture(scope="session")
def frame():
    return make_mixed_frame("multiclass")


@pytest.fixture(scope="session")
def predictor(frame):
    return fit_tiny(frame)


@pytest.fixture(scope="session")
def serve_app():
    """Provide a context manager that runs an application in a thread, and yields its client."""

    @contextmanager
    def run_in_thread(app):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                    yield client
            finally:
                server.should_exit = True
                thread.join()

    return run_in_thread
