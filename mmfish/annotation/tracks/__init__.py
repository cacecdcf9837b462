"""The page on which the identities of a track result are corrected."""

from pathlib import Path

from mmfish.io.results.metadata import find_metadata


def is_track_result(path: Path) -> bool:
    """Return whether `path` is an output of `track`, without importing the rest of this package."""
    metadata = find_metadata(path) if path.is_file() else None
    return metadata is not None and metadata.command == "track"
