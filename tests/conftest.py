"""Fixtures that apply to every test."""

import os

import pytest
from threadpoolctl import threadpool_limits

from autostack.training import distillation, student

# No result may depend on a download. Subprocesses and module-scoped fixtures need this too.
os.environ["AUTOSTACK_TEXT_EMBEDDINGS"] = "0"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads it on import


@pytest.fixture(autouse=True, scope="module")
def limit_thread_pools():
    """Limit BLAS and OpenMP to one thread, so that a learner runs as it does in a worker."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="module")
def limit_distillation():
    """Shrink an untimed distillation to a fraction of a second."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distillation, "_MAX_ROWS", 5_000)
        patch.setattr(student, "_MAX_EPOCHS", 15)
        patch.setattr(student, "_MAX_TREES", 30)
        yield
