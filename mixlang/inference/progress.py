"""A progress bar on a terminal or in a notebook, and nothing anywhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps

WAIT_DELAY_SECONDS = 2.0
WAIT_REFRESH_SECONDS = 0.2

type ProgressCallback = Callable[[str, int, int | None], None]
"""Takes the stage's name, the completed count and the total count, which is None if it is unknown."""


class _Wait:
    """A bar for `stage`, which a thread shows from `start` to `stop`, after `WAIT_DELAY_SECONDS`."""

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self.counts: tuple[int, int | None] = 0, None
        self._start_time = time.monotonic()
        self._is_stopped = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def start(self) -> None:
        self._is_stopped.clear()
        self._thread = threading.Thread(target=self._show_bar, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped.set()
        if self._thread:
            self._thread.join()

    def _show_bar(self) -> None:
        if not self._is_stopped.wait(max(WAIT_DELAY_SECONDS - self.elapsed_seconds, WAIT_REFRESH_SECONDS)):
            with _open_terminal_bar(self.stage, self.elapsed_seconds) as report_progress:
                report_progress(self.stage, *self.counts)
                while not self._is_stopped.wait(WAIT_REFRESH_SECONDS):
                    report_progress(self.stage, *self.counts)


_CURRENT_WAIT: ContextVar[_Wait | None] = ContextVar("current_wait", default=None)
_IS_BAR_OWNED: ContextVar[bool] = ContextVar("is_bar_owned", default=False)


@contextmanager
def show_wait(stage: str, is_enabled: bool = True) -> Iterator[None]:
    """Show `stage` on a terminal while the block lasts over `WAIT_DELAY_SECONDS`, if it is the outermost one.

    Without `is_enabled`, neither this block nor one inside it is shown.
    """
    if wait := _CURRENT_WAIT.get():
        counts = wait.counts
        try:
            yield
        finally:
            wait.counts = counts  # those of this block do not describe what follows it
    elif _IS_BAR_OWNED.get() or not (is_enabled and _is_terminal()):
        with _IS_BAR_OWNED.set(True):
            yield
    else:
        with _IS_BAR_OWNED.set(True), _CURRENT_WAIT.set(wait := _Wait(stage)):
            wait.start()
            try:
                yield
            finally:
                wait.stop()


def track_wait[**P, R](stage: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that runs each call in `show_wait(stage)`, which `progress=False` disables."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def run_tracked(*args: P.args, **kwargs: P.kwargs) -> R:
            with show_wait(stage, kwargs.get("progress") is not False):
                return function(*args, **kwargs)

        return run_tracked

    return decorate


@contextmanager
def suspend_wait() -> Iterator[None]:
    """Remove the bar of the enclosing `show_wait` during a block that uses the terminal itself."""
    if wait := _CURRENT_WAIT.get():
        wait.stop()
    try:
        with _IS_BAR_OWNED.set(True), _CURRENT_WAIT.set(None):
            yield
    finally:
        if wait:
            wait.start()


def report_wait_progress(completed: int, total: int) -> None:
    """Show `completed` out of `total` in the bar of the enclosing `show_wait`, if there is one."""
    if wait := _CURRENT_WAIT.get():
        wait.counts = min(completed, total - 1), total  # a full bar would stop its clock


@contextmanager
def open_progress_bar(is_enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a progress callback, which does nothing unless `is_enabled`. It replaces a `show_wait` bar."""
    if not is_enabled:
        with _IS_BAR_OWNED.set(True):
            yield lambda stage, completed, total: None
        return
    wait = _CURRENT_WAIT.get()
    with suspend_wait(), _select_bar(wait.elapsed_seconds if wait else 0.0) as report_progress:
        yield report_progress


def _select_bar(elapsed_seconds: float) -> AbstractContextManager[ProgressCallback]:
    if _is_in_notebook():
        return _open_notebook_bar()
    if _is_terminal():
        return _open_terminal_bar("", elapsed_seconds)
    return nullcontext(lambda stage, completed, total: None)


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _open_terminal_bar(stage: str, elapsed_seconds: float) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(stage, total=None)
        bar.tasks[0].start_time = bar.get_time() - elapsed_seconds
        yield lambda stage, completed, total: bar.update(
            task, description=stage, completed=completed, total=total
        )


@contextmanager
def _open_notebook_bar() -> Iterator[ProgressCallback]:
    from html import escape

    from IPython.display import HTML, DisplayHandle

    handle = DisplayHandle()
    handle.display(HTML(""))

    def report_progress(stage: str, completed: int, total: int | None) -> None:
        handle.update(HTML(f'{escape(stage)} <progress value="{completed}" max="{total}"></progress>'))

    try:
        yield report_progress
    finally:
        handle.update(HTML(""))
