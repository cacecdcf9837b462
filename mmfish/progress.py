"""Shows the progress of long operations on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Takes the completed fraction (None if unknown) and a status message.
ProgressCallback = Callable[[float | None, str], None]
# Seconds between progress lines when stderr is not a terminal.
LOG_INTERVAL_SECONDS = 30
_redirection: ContextVar[ProgressCallback | None] = ContextVar("redirection", default=None)


@contextmanager
def redirect_progress(callback: ProgressCallback) -> Iterator[None]:
    """Make `show_progress` yield `callback` inside the block, and show nothing itself."""
    token = _redirection.set(callback)
    try:
        yield
    finally:
        _redirection.reset(token)


@contextmanager
def show_progress(title: str) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a bar in a terminal, or else prints periodic lines."""
    if (callback := _redirection.get()) or not sys.stderr.isatty():
        yield callback or _create_line_reporter(title)
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[message]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None, message="")
        yield lambda fraction, message: bar.update(
            task, completed=fraction, total=None if fraction is None else 1, message=message
        )


def _create_line_reporter(title: str) -> ProgressCallback:
    last_report_time = time.monotonic()

    def report_progress(fraction: float | None, message: str) -> None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time > LOG_INTERVAL_SECONDS:
            last_report_time = time.monotonic()
            percentage = "" if fraction is None else f" {fraction:.0%}"
            print(f"{title}{percentage} {message}", file=sys.stderr)

    return report_progress
