"""A bounded queue that processes concurrent requests in batches.

A prediction has a fixed cost that is much larger than its cost per row. No request waits on a
timer: a batch consists of the requests that arrived while the previous one was running.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence

_MAX_BATCH_BYTES = 250_000  # so that a small request is not delayed by many large, later ones
_MAX_WAIT_ROUNDS = 4


class Batcher[Result]:
    """Calls a function on the queued request bodies, in a thread, one batch at a time.

    Its task exists only while there are requests, because a mounted application gets no lifespan
    events with which to start and stop one.

    Args:
        process_batch: Returns one result for each body.
        max_request_count: The maximum number of waiting requests.
        max_byte_count: The maximum total size of their bodies.
    """

    def __init__(
        self,
        process_batch: Callable[[list[bytes]], Sequence[Result]],
        *,
        max_request_count: int,
        max_byte_count: int,
    ) -> None:
        self._process_batch = process_batch
        self._max_request_count = max_request_count
        self._max_byte_count = max_byte_count
        self._queue: deque[tuple[bytes, asyncio.Future[Result]]] = deque()
        self._byte_count = 0
        self._task: asyncio.Task[None] | None = None

    async def submit_body(self, body: bytes) -> Result:
        """Queue a request body, and wait for its result.

        Raises:
            asyncio.QueueFull: The queue has reached one of its limits.
        """
        byte_count = self._byte_count + len(body)
        if len(self._queue) >= self._max_request_count or byte_count > self._max_byte_count:
            raise asyncio.QueueFull
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((body, future))
        self._byte_count = byte_count
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_queue())
        return await future

    async def _drain_queue(self) -> None:
        while self._queue:
            await self._wait_for_requests()
            bodies, futures = self._take_batch()
            try:
                results = await asyncio.to_thread(self._process_batch, bodies)
                for future, result in zip(futures, results, strict=True):
                    if not future.done():  # its request may have been cancelled
                        future.set_result(result)
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(error)

    async def _wait_for_requests(self) -> None:
        """Let the event loop send responses and read requests, for as long as the queue grows.

        That work would otherwise compete with the batch for the GIL, and batches would be smaller.
        """
        for _ in range(_MAX_WAIT_ROUNDS):
            request_count = len(self._queue)
            for _ in range(3):  # a request takes this many loop iterations to reach the queue
                await asyncio.sleep(0)
            if len(self._queue) == request_count:
                return

    def _take_batch(self) -> tuple[list[bytes], list[asyncio.Future[Result]]]:
        bodies, futures, byte_count = [], [], 0
        while self._queue and byte_count < _MAX_BATCH_BYTES:
            body, future = self._queue.popleft()
            bodies.append(body)
            futures.append(future)
            byte_count += len(body)
        self._byte_count -= byte_count
        return bodies, futures
