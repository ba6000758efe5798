"""The number of available cores, and an ordered map over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

MAX_THREADS = 8  # with more, the GIL between NumPy calls limits throughput


def count_available_cores() -> int:
    """Return the number of logical CPUs that this process may run on."""
    return os.process_cpu_count() or 1


def map_in_threads[T, R](function: Callable[[T], R], blocks: Iterable[T]) -> Iterator[R]:
    """Apply `function` to `blocks` in threads, and yield the results in order.

    Unlike `Executor.map`, consume `blocks` lazily, which bounds memory use.
    """
    thread_count = min(count_available_cores(), MAX_THREADS)
    pending_futures: deque[Future[R]] = deque()
    remaining_blocks = iter(blocks)
    first_blocks = list(islice(remaining_blocks, 2))
    if len(first_blocks) < 2:  # starting a thread would take longer than a small result
        yield from map(function, first_blocks)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        for block in chain(first_blocks, remaining_blocks):
            pending_futures.append(pool.submit(function, block))
            if len(pending_futures) > thread_count:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
