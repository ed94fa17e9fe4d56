"""Runs calls on a Dask cluster, and sends the shared data (the input of every task) only once.

Dask itself retries the call of a lost worker on another worker.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import WorkerPlugin, get_worker

_USABLE_MEMORY_FRACTION = 0.8  # Dask pauses a worker at this fraction of its memory limit.


@dataclass
class _DataPlugin(WorkerPlugin):
    """Holds the shared data on a Dask worker.

    Each worker receives a plugin exactly once, even if it joins later. With `Client.scatter`, Dask
    would drop redundant replicas of the data and then send them again.
    """

    data: Any


class DaskCluster:
    """A Dask cluster whose workers hold one shared data object at a time.

    Args:
        client: A connected `distributed.Client`.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._plugin_name: str | None = None
        self._plugin_lock = threading.Lock()

    def get_bytes_per_thread(self) -> float:
        """Return the minimum, over the Dask workers, of the usable bytes per thread."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [(worker["memory_limit"] or math.inf) / worker["nthreads"] for worker in workers]
        return float(_USABLE_MEMORY_FRACTION * min(limits, default=math.inf))

    def run_call(self, function: Callable[..., Any], data: Any = None) -> Any:
        """Call a function on the cluster and wait for it.

        Args:
            function: Is called with `data`, or without arguments if `data` is None.
            data: The shared data. It is sent only if its `key` attribute differs from that of the
                data that the workers hold, which it then replaces.

        Returns:
            The function's result.
        """
        if data is None:
            return self._client.submit(function, pure=False).result()
        plugin_name = f"autostack-{data.key}"
        with self._plugin_lock:
            if plugin_name != self._plugin_name:
                self.remove_data()
                self._client.register_plugin(_DataPlugin(data), plugin_name)
                self._plugin_name = plugin_name
        return self._client.submit(_call_with_data, function, plugin_name, pure=False).result()

    def remove_data(self) -> None:
        """Remove the shared data from the workers. Errors are ignored: the cluster may be gone."""
        if self._plugin_name:
            with suppress(Exception):
                self._client.unregister_worker_plugin(self._plugin_name)
        self._plugin_name = None


def _call_with_data(function: Callable[[Any], Any], plugin_name: str) -> Any:
    """Call `function`, on a Dask worker, with the data that the named plugin holds."""
    plugin: Any = get_worker().plugins[plugin_name]
    return function(plugin.data)
