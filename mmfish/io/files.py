"""Directory traversal and file names."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3gp .asf .avi .dav .dv .flv .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mjpeg .mjpg "  # noqa: SIM905
    ".mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m".split()
)
MAX_DIRECTORY_DEPTH = 12  # bounds the search if a user names a drive's root; chosen empirically
REVIEW_LOG = "decisions.sqlite"  # marks a review's directory, which is not part of the data


def make_natural_sort_key(name: str | Path) -> tuple[list[str | int], str]:
    """Return a sort key that puts frame9 before frame10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def walk_directory(root_directory: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory with its file names in natural order, without hidden entries."""
    visited: set[Path] = set()
    for top, subdirectories, files in os.walk(
        root_directory, followlinks=True, onerror=_log_unlisted
    ):
        directory = Path(top)
        resolved = directory.resolve()
        # Skip a link to a directory that was already listed, and a review's copies of the images.
        if resolved in visited or (REVIEW_LOG in files and visited):
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = _sort_visible_names(subdirectories)
        if (
            subdirectories
            and len(directory.parts) - len(root_directory.parts) >= MAX_DIRECTORY_DEPTH
        ):
            logger.warning(
                "Skipped the directories in %s, which are nested more than %d levels deep.",
                escape_invalid_utf8(directory),
                MAX_DIRECTORY_DEPTH,
            )
            subdirectories.clear()
        yield directory, _sort_visible_names(files)


def to_path_list(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    """Convert one path or several to a list."""
    return list(map(Path, [paths] if isinstance(paths, str | Path) else paths))


def resolve_parent(path: Path) -> Path:
    """Resolve the directory only, so that a symbolic link keeps its own name."""
    return path.parent.resolve() / path.name


def format_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, with forward slashes. Both must be resolved."""
    is_same_drive = path.anchor == directory.anchor  # Windows has no relative path between drives
    return Path(os.path.relpath(path, directory) if is_same_drive else path).as_posix()


def get_file_version(path: Path) -> tuple[int, int] | None:
    """Return the size and modification time as a cache key, or None for a missing file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def get_lowercase_suffix(name: str) -> str:
    """Return the lower-case suffix. This is faster than making a Path of each of many names."""
    return name[name.rfind(".") :].lower()


def escape_invalid_utf8(name: object) -> str:
    """Convert a path or message to a string, escaping any bytes that are not UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()


def find_subdirectory(directory: Path, *names: str) -> Path | None:
    """Return the subdirectory that has one of the lower-case `names`, in any letter case."""
    variants = (variant for name in names for variant in (name, name.title(), name.upper()))
    return next((directory / name for name in variants if (directory / name).is_dir()), None)


def _sort_visible_names(names: list[str]) -> list[str]:
    visible = (name for name in names if not name.startswith((".", "__MACOSX")))
    return sorted(visible, key=make_natural_sort_key)


def _log_unlisted(error: OSError) -> None:
    if isinstance(error, PermissionError):
        logger.warning("Skipped %s: %s.", escape_invalid_utf8(error.filename), error.strerror)
