"""One video's part of a batch: a picklable call of a command, never repeated once finished."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from mmfish.errors import MmfishError
from mmfish.io.output_guard import compute_checksum
from mmfish.io.results.metadata import ResultMetadata, get_metadata_path, read_metadata
from mmfish.io.video_tree import TreeVideo
from mmfish.progress import redirect_progress, show_progress

FINISHED_FILE = ".mmfish.finished"  # beside a finished result; holds `VideoTask.digest`


@dataclass
class TaskOutcome:
    error: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass
class VideoTask:
    command: Callable[..., object]
    arguments: dict[str, Any]  # its paths are absolute, since a worker has its own directory
    path: Path  # the first output
    digest: bytes  # of the inputs and the settings that determine the result
    video: TreeVideo | None  # None for the still images among the inputs

    @property
    def name(self) -> str:
        return str(self.video.path) if self.video else "The still images"

    def read_finished_metadata(self) -> ResultMetadata | None:
        """Return the metadata if this call has finished before, and its files are unmodified."""
        with suppress(OSError, MmfishError):
            if self.path.with_name(FINISHED_FILE).read_bytes() == self.digest:
                metadata = read_metadata(get_metadata_path(self.path))
                if metadata.complete and all(
                    compute_checksum(self.path.parent / name) == checksum
                    for name, checksum in metadata.files.items()
                ):
                    return metadata
        return None

    def run_command(self) -> TaskOutcome:
        """Run the command. Return its warnings and its error, so that the batch continues."""
        handler, thread_id = BufferingHandler(sys.maxsize), threading.get_ident()
        handler.setLevel(logging.WARNING)
        handler.addFilter(lambda record: record.thread == thread_id)
        logging.getLogger("mmfish").addHandler(handler)
        outcome = TaskOutcome()
        try:
            if self.read_finished_metadata() is None:  # a worker may die just after it finishes
                self.path.with_name(FINISHED_FILE).unlink(missing_ok=True)
                with (
                    show_progress(self.name) as report,
                    redirect_progress(lambda done, status: report(done, f"{self.name}: {status}")),
                ):
                    self.command(**self.arguments)
                self.path.with_name(FINISHED_FILE).write_bytes(self.digest)
        except (MmfishError, OSError) as error:
            outcome.error = str(error)
        except Exception as error:
            outcome.error = f"{type(error).__name__}: {error}"
        finally:
            logging.getLogger("mmfish").removeHandler(handler)
        outcome.warnings = [record.getMessage() for record in handler.buffer]
        return outcome
