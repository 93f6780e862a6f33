"""A queue whose waiting requests are processed together, in a thread of its own."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from graphrec.serving.store import StoreError

type Handler = Callable[[Sequence[Any]], Sequence[Any]]  # Requests -> one result for each.

THREAD_NAME = "graphrec-batch"
MAX_BATCH_SIZE = 2048  # The sum of the requests' sizes that closes a batch. Larger ones were slower per row.


class OverloadError(Exception):
    """The queue is full, or the request waited too long."""


class Job(NamedTuple):
    handler: Handler
    request: Any
    size: int
    deadline: float
    future: asyncio.Future


class Batcher:
    """A batch is what arrived during the previous one, so no request waits for a batch to fill."""

    def __init__(self, max_queue_length: int, timeout: float) -> None:
        self.max_queue_length, self.timeout = max_queue_length, timeout
        self.queue: deque[Job] = deque()
        self._executor = ThreadPoolExecutor(1, THREAD_NAME)
        self._task: asyncio.Task | None = None

    def validate_capacity(self) -> None:
        """Call this before `submit`, and before parsing the request."""
        if len(self.queue) >= self.max_queue_length or (self.queue and self.queue[0].deadline < time.monotonic()):
            raise OverloadError

    def submit(self, handler: Handler, request: Any, size: int = 1) -> asyncio.Future:
        future = asyncio.get_running_loop().create_future()
        self.queue.append(Job(handler, request, size, time.monotonic() + self.timeout, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_queue())
        return future

    def close(self) -> None:
        self._executor.shutdown()

    async def _drain_queue(self) -> None:
        loop = asyncio.get_running_loop()
        while self.queue:
            for handler, jobs in self._take_batch().items():
                requests = [job.request for job in jobs]
                results = await loop.run_in_executor(self._executor, process_isolated, handler, requests)
                for job, result in zip(jobs, results, strict=True):
                    _resolve_future(job.future, result)

    def _take_batch(self) -> dict[Handler, list[Job]]:
        batch, size, now = defaultdict(list), 0, time.monotonic()
        while self.queue and size < MAX_BATCH_SIZE:
            job = self.queue.popleft()
            if job.deadline < now:
                _resolve_future(job.future, OverloadError())
            else:
                batch[job.handler].append(job)
                size += job.size
        return batch


def process_isolated(handler: Handler, requests: Sequence[Any]) -> list[Any]:
    """Return a result or an exception for each request. A batch that fails is bisected down to the cause."""
    try:
        return list(handler(requests))
    except Exception as error:
        if len(requests) == 1 or isinstance(error, StoreError):
            return [error] * len(requests)
    half = len(requests) // 2
    return process_isolated(handler, requests[:half]) + process_isolated(handler, requests[half:])


def _resolve_future(future: asyncio.Future, result: Any) -> None:
    if future.cancelled():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
