"""Concurrent chains on threads. Either all of them finish, or none is returned."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial

type ChainTask[T] = Callable[[Callable[[int], None], threading.Event], T]
"""Takes a callback for its count of completed iterations, and an event that asks it to stop."""

PREPARATION_LOCK = threading.Lock()
"""Held while the BLAS threads are limited, since that limit is the whole process's."""


def run_in_threads[T](
    tasks: Sequence[ChainTask[T]],
    cores: int,
    report_progress: Callable[[int], None],
    cancel: threading.Event | None = None,
) -> list[T]:
    """Run `tasks` on `cores` threads, with a progress report. `cancel` raises `InterruptedError`."""
    iteration_counts, stop = [0] * len(tasks), threading.Event()
    with ThreadPoolExecutor(cores) as pool:
        try:
            futures = [
                pool.submit(task, partial(iteration_counts.__setitem__, index), stop)
                for index, task in enumerate(tasks)
            ]
            while True:
                if cancel is not None and cancel.is_set():
                    raise InterruptedError
                report_progress(sum(iteration_counts))
                finished, running = wait(futures, 0.1, FIRST_EXCEPTION)
                results = [future.result() for future in futures if future in finished]
                if not running:
                    return results
        finally:  # on Ctrl-C too
            stop.set()
            pool.shutdown(cancel_futures=True)
