"""Writes a result frame by frame, through the output guard and the journal."""

from __future__ import annotations

import csv
import io
import logging
import math
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import msgspec

from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.output_guard import OutputGuard
from mmfish.io.results.frame_journal import Journal, JournalEntry, JournalItem
from mmfish.io.results.metadata import FrameRecord, ResultMetadata, write_metadata
from mmfish.io.tables import escape_formula
from mmfish.serialization import encode_json

logger = logging.getLogger(__name__)
Row = Sequence[Any]


class RowEncoder(Protocol):
    """The file format of a result: a header, the bytes of each frame, and a footer."""

    header: bytes
    footer: bytes

    def encode_rows(self, entry: JournalEntry) -> bytes: ...


class CsvEncoder:
    def __init__(
        self, columns: Sequence[str], get_rows: Callable[[JournalEntry], Iterable[Row]]
    ) -> None:
        self.header, self.footer = encode_csv([columns]), b""
        self._get_rows = get_rows

    def encode_rows(self, entry: JournalEntry) -> bytes:
        return encode_csv(self._get_rows(entry))


class JsonListEncoder:
    """Encodes one JSON list, with a record per line."""

    header, footer = b"[", b"\n]\n"

    def __init__(self, get_records: Callable[[Any], Iterable[Any]]) -> None:
        self._get_records = get_records
        self._separator = b"\n"

    def encode_rows(self, entry: Any) -> bytes:
        parts = []
        for record in self._get_records(entry):
            parts += [self._separator, encode_json(record)]
            self._separator = b",\n"
        return b"".join(parts)


def encode_csv(rows: Iterable[Row]) -> bytes:
    """Encode rows as UTF-8 CSV. NaN is an empty cell, and text stays text in a spreadsheet."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            escape_formula(cell) if isinstance(cell, str) else cell if cell == cell else None
            for cell in row
        ]
        for row in rows
    )
    return text.getvalue().encode(errors="backslashreplace")


def round_cell(value: Any) -> Any:
    """Round a float to 4 decimals if it is below 10, else to 3. Return None if it is not finite."""
    if not isinstance(value, float):
        return value
    return round(value, 4 if abs(value) < 10 else 3) if math.isfinite(value) else None


def collect_metadata(
    items: Iterable[JournalItem], metadata: ResultMetadata
) -> Generator[JournalItem, None, None]:
    """Add each frame and each problem to `metadata`, and yield it.

    Raises:
        MmfishError: With the first problem, if no frame could be read.
    """
    for item in items:
        if isinstance(item, JournalEntry):
            path = sys.intern(escape_invalid_utf8(item.path))  # shared by the frames of a video
            position = path, item.id, item.video_index, item.seconds
            metadata.images.append(FrameRecord(*position, *item.size, len(item.fish)))
            metadata.frames += 1
        else:
            metadata.problems.append(item)
        yield item
    if not metadata.frames:
        raise MmfishError(next(iter(metadata.problems), "The inputs have no frames."))


def get_journal_path(result: Path) -> Path:
    return result.with_name(f"{result.name}.resume")


def write_results(
    guard: OutputGuard,
    metadata: ResultMetadata,
    job: dict[str, Any],
    process: Callable[[JournalEntry | None], Iterable[JournalItem]],
    encoder: RowEncoder,
) -> Generator[JournalItem, None, None]:
    """Write the first output of `guard` and its metadata, resuming from OUT.resume.

    An earlier result is replaced only once a frame is finished. Close the generator before `guard`
    exits, so that an interrupted result is valid and its metadata lists the finished frames.

    Args:
        guard: From `guard_result`.
        metadata: Receives the frames and the problems.
        job: The inputs and settings that determine the rows.
        process: Yields the items that follow the given entry, or all items for None.
        encoder: The file format.

    Yields:
        Every item of the result, including those of the run that is resumed.
    """
    path = guard.path
    journal = Journal(get_journal_path(path), job, overwrite=guard.overwrite)
    if journal.is_resumed:
        logger.info("Resuming the unfinished run of %s", path)
    items = collect_metadata(journal.resume_job(process), metadata)
    first_items = []
    try:
        for item in items:
            first_items.append(item)
            if isinstance(item, JournalEntry):
                break
    except MmfishError:
        journal.remove_file()  # it has no frame
        raise

    metadata.complete = False
    # After a kill, the metadata must not list fewer frames than the rows have.
    write_metadata(guard, msgspec.structs.replace(metadata, frames=0, images=[]))
    guard.write_bytes(path, encoder.header)
    try:
        for item in chain(first_items, items):
            if isinstance(item, JournalEntry):
                guard.append_bytes(path, encoder.encode_rows(item))
            yield item
    except BaseException:
        with suppress(MmfishError, OSError):  # the first error is the one to report
            guard.append_bytes(path, encoder.footer)
            write_metadata(guard, metadata)
        raise
    guard.append_bytes(path, encoder.footer)
    metadata.complete = True
    write_metadata(guard, metadata)
    journal.remove_file()
