"""Lists the videos of a directory tree, each with its site."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmfish.io.files import VIDEO_SUFFIXES, get_lowercase_suffix, walk_directory
from mmfish.io.media.listing import MEDIA_SUFFIXES, list_media_files

RESULTS_SUFFIX = ".per-video"  # of the directory with each video's own result


@dataclass(frozen=True)
class TreeVideo:
    path: Path  # as the inputs spell it
    relative_path: Path  # below the deepest directory that holds all inputs
    site: str  # the first directory of `relative_path`, or else the name of its root
    name: str  # the rest of `relative_path`


def is_video_tree(paths: Sequence[Path]) -> bool:
    """Return whether `paths` are several videos, or hold one in a directory, and no label file."""
    suffixes = [get_lowercase_suffix(path.name) for path in paths if not path.is_dir()]
    if not MEDIA_SUFFIXES.issuperset(suffixes):
        return False
    return sum(suffix in VIDEO_SUFFIXES for suffix in suffixes) > 1 or any(
        get_lowercase_suffix(name) in VIDEO_SUFFIXES
        for path in filter(Path.is_dir, paths)
        for _, names in walk_directory(path)
        for name in names
    )


def list_video_tree(paths: Sequence[Path]) -> tuple[list[TreeVideo], list[Path]]:
    """Return the videos and the other media files in `paths`, without mmfish's own drawings."""
    roots = [_normalize_path(path if path.is_dir() else path.parent).parts for path in paths]
    root_parts = os.path.commonprefix(roots)  # noqa: RUF071 (it compares tuples of parts)
    videos, images = [], []
    files = {_normalize_path(file): file for path in paths for file in list_media_files(path)}
    for absolute_path, path in files.items():
        parts = absolute_path.parts[len(root_parts) :]
        if any(part.endswith(RESULTS_SUFFIX) for part in parts):
            continue
        if get_lowercase_suffix(path.name) not in VIDEO_SUFFIXES:
            images.append(path)
            continue
        if not root_parts:  # Windows drives have no common root
            parts = (parts[0].strip(":\\"), *parts[1:])
        site, *name_parts = parts if len(parts) > 1 else absolute_path.parts[-2:]
        videos.append(TreeVideo(path, Path(*parts), site, "/".join(name_parts)))
    return videos, images


def _normalize_path(path: Path) -> Path:
    """Return an absolute path without "..". Links are kept, since they may name the sites."""
    return Path(os.path.abspath(path))  # noqa: PTH100
