"""The images and videos that an input path names."""

from __future__ import annotations

import logging
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.files import (
    VIDEO_SUFFIXES,
    escape_invalid_utf8,
    find_subdirectory,
    get_lowercase_suffix,
    walk_directory,
)
from mmfish.io.media.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

# AVIF is listed although it cannot be decoded, so that each such photo is reported as a problem.
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".avif"}
# Labels, results, documents and metadata, which are expected beside images and need no warning.
_NON_MEDIA_SUFFIXES = frozenset(
    ".cache .csv .db .docx .h5 .html .ini .json .log .md .names .nwb .pdf .pickle .py .resume .slp "  # noqa: SIM905
    ".sqlite .srt .tps .tsv .txt .xlsx .xml .xmp .yaml .yml".split()
)
_MAX_LISTED_NAMES = 3  # in one warning


def list_media_files(path: Path) -> list[Path]:
    """Return a file itself, or the images and videos below a directory in natural order.

    A `masks` directory beside an `images` directory is excluded. Files of an unknown type are
    named in a warning.
    """
    if not path.exists():
        raise MmfishError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    skipped_files: list[Path] = []
    mask_directories: set[Path | None] = set()
    for directory, names in walk_directory(path):
        if find_subdirectory(directory, "images"):
            mask_directories.add(find_subdirectory(directory, "masks"))
        if mask_directories.isdisjoint((directory, *directory.parents)):
            for name in names:
                if (suffix := get_lowercase_suffix(name)) in MEDIA_SUFFIXES:
                    files.append(directory / name)
                elif suffix not in _NON_MEDIA_SUFFIXES:
                    skipped_files.append(directory / name)
    notice = ""
    if skipped_files:
        examples = ", ".join(
            escape_invalid_utf8(file) for file in skipped_files[:_MAX_LISTED_NAMES]
        )
        notice = f"Skipped {len(skipped_files)} file(s) of an unsupported type: {examples}"
        notice += ", ..." if len(skipped_files) > _MAX_LISTED_NAMES else "."
    if not files:
        raise MmfishError(f"{path} holds no images or videos. {notice}".strip())
    if notice:
        logger.warning("%s", notice)
    return files
