"""Protects the files of an earlier run, and starts the tables of a new one."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.output_guard import OVERWRITE_HINT, OutputGuard
from mmfish.io.results.metadata import (
    ResultMetadata,
    get_metadata_path,
    is_modified,
    read_metadata,
    write_metadata,
)
from mmfish.tracking.writers.paths import REGION_TABLES, TrackPaths, list_table_names
from mmfish.tracking.writers.tables import encode_headers


def protect_tracks(paths: TrackPaths, is_resumed: bool) -> None:
    """Refuse to replace tracks that another run cannot reproduce."""
    metadata_path = get_metadata_path(paths.requested[0])
    existing = [path for path in paths.all_files if path.is_file() and path.stat().st_size]
    if not (existing and metadata_path.is_file()):
        return
    metadata = read_metadata(metadata_path)
    if metadata.live and not is_resumed:
        raise MmfishError(
            f"{existing[0]} holds a camera's tracks, which cannot be made again. {OVERWRITE_HINT}"
        )
    if metadata.settings.get("review"):
        raise MmfishError(
            f"{existing[0]} holds identities that were corrected in `mmfish review`. "
            + OVERWRITE_HINT
        )


def open_tables(
    metadata: ResultMetadata,
    paths: dict[str, Path],
    buffers: dict[str, bytearray],
    guard: OutputGuard | None,
    has_regions: bool,
) -> Callable[[str, bytes], object]:
    """Start the tables in `paths`, or without a `guard` in `buffers`.

    Returns:
        A function that appends rows to the table of a given name.
    """
    headers = encode_headers(metadata.skeleton, metadata.time_unit == "s")
    if guard is None:
        buffers |= {name: bytearray(headers[name]) for name in list_table_names(has_regions)}
        return lambda name, rows: buffers[name].extend(rows)
    metadata.tables = {name: guard.get_relative_name(path) for name, path in paths.items()}
    write_metadata(guard, metadata)
    for name in set(REGION_TABLES) - set(paths):  # an earlier run's would not match the new ids
        stale_path = guard.path.with_name(f"{guard.path.name}.{name}.csv")
        if is_modified(stale_path, metadata) is False:
            stale_path.unlink()
    for name, path in paths.items():
        guard.write_bytes(path, headers[name])
    return lambda name, rows: guard.append_bytes(paths[name], rows)
