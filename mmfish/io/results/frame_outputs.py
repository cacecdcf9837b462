"""The outputs of `predict` and `measure`: a result file, a directory of drawings, both or none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mmfish.io.media.images import write_image
from mmfish.io.output_guard import Inputs, check_outside_inputs, guard_files
from mmfish.io.results.combined import create_video_record
from mmfish.io.results.frame_journal import JournalEntry, JournalItem
from mmfish.io.results.metadata import Command, ResultMetadata, guard_result
from mmfish.io.results.writer import RowEncoder, collect_metadata, get_journal_path, write_results
from mmfish.io.video_tree import is_video_tree, list_video_tree


class FrameOutputs:
    """Guards and writes the outputs of one run. Either of `out` and `draw` may be None."""

    def __init__(
        self,
        command: Command,
        inputs: Sequence[Path],
        out: str | Path | None,
        draw: str | Path | None,
        overwrite: bool,
    ) -> None:
        self.path = None if out is None else Path(out)
        self.draw_directory = None if draw is None else Path(draw)
        self._command, self._inputs, self._overwrite = command, inputs, overwrite

    @property
    def allows_video_batch(self) -> bool:
        """False without a result file, or if a run that is not a batch has to finish it."""
        if self.path is None:
            return False
        return self._overwrite or not get_journal_path(self.path).exists()

    @contextmanager
    def guard_outputs(self, protected: Inputs, extra_paths: Sequence[Path] = ()) -> Iterator[None]:
        """Lock and check the outputs and `extra_paths`. Files in `protected` are never replaced."""
        with ExitStack() as self._stack:
            if self.path:
                paths = [self.path, *extra_paths]
                guard = guard_result(
                    paths, self._command, inputs=protected, overwrite=self._overwrite
                )
                self.guard = self._stack.enter_context(guard)
            elif self.draw_directory:  # no metadata file holds the checksums, so the directory does
                paths = [self.draw_directory / "drawings"]
                guard = guard_files(paths, inputs=protected, overwrite=self._overwrite)
                self.guard = self._stack.enter_context(guard)
            if self.draw_directory:
                check_outside_inputs(self.draw_directory, self._inputs)
                self.guard.check_directory(self.draw_directory)
            yield

    def write_drawing(self, name: str, pixels: np.ndarray) -> None:
        assert self.draw_directory
        with self.guard.replace_file(self.draw_directory / name) as scratch_path:
            write_image(scratch_path, pixels)

    def iter_entries(
        self,
        metadata: ResultMetadata,
        job: dict[str, Any],
        process: Callable[[JournalEntry | None], Iterable[JournalItem]],
        encoder: RowEncoder | None,
    ) -> Iterator[JournalEntry]:
        """Yield each finished frame, as `write_results` does. Call it inside `guard_outputs`."""
        if self.path and encoder:
            draw = self.draw_directory and self.guard.get_relative_name(self.draw_directory)
            job = {"command": self._command, **job, "draw": draw}
            items = write_results(self.guard, metadata, job, process, encoder)
        else:
            if is_video_tree(self._inputs):
                metadata.videos = [*map(create_video_record, list_video_tree(self._inputs)[0])]
            items = collect_metadata(process(None), metadata)
        self._stack.enter_context(closing(items))
        return (item for item in items if isinstance(item, JournalEntry))
