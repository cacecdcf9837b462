"""The `mmfish` command: registers the subcommands, and prints input errors as one line."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

import typer

from mmfish import COMMAND_NAMES
from mmfish.errors import MmfishError

GC_THRESHOLD = 20_000  # allocations between collections; chosen empirically


def build_app(names: Sequence[str] = COMMAND_NAMES) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Find, pose, track and measure fish.")(lambda: None)
    # Each module imports its implementation inside the function, so that a command's start-up
    # does not include the other commands' imports.
    for name in names:
        app.command(name.replace("_", "-"))(getattr(import_module(f"mmfish.cli.{name}"), name))
    return app


@contextmanager
def log_to_console() -> Iterator[None]:
    """Write mmfish's INFO records to stdout, and its warnings and errors to stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    info_handler = logging.StreamHandler(sys.stdout)
    info_handler.addFilter(lambda record: record.levelno < logging.WARNING)
    warning_handler = logging.StreamHandler(sys.stderr)
    warning_handler.setLevel(logging.WARNING)
    warning_handler.setFormatter(logging.Formatter("mmfish: %(message)s"))
    logger = logging.getLogger("mmfish")
    previous_state = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [info_handler, warning_handler], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate, level = previous_state
        logger.setLevel(level)


def _skip_final_collection() -> None:
    if "torch" not in sys.modules:  # its Triton bindings would report the objects as leaked
        gc.freeze()


def main() -> None:
    # NumPy's matrices are small here, and its BLAS threads take cores from the networks. OpenBLAS
    # reads this when NumPy is imported, which no command module does before it runs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports create many long-lived objects, which the collector would traverse repeatedly.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    # Typer builds a validator for every option, so only the invoked command is registered.
    invoked = [name for name in COMMAND_NAMES if sys.argv[1:2] == [name.replace("_", "-")]]
    if invoked in (["predict"], ["track"]):  # their workers already occupy the cores
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    try:
        with log_to_console():
            build_app(invoked or COMMAND_NAMES)(prog_name="mmfish")
    except (MmfishError, OSError) as error:
        print(f"mmfish: {error}", file=sys.stderr)
        sys.exit(1)
    except ImportError as error:
        if "libGL" not in str(error) and "libgthread" not in str(error):
            raise
        sys.exit(f"mmfish: {error}. OpenCV needs it: apt-get install libgl1 libglib2.0-0")
