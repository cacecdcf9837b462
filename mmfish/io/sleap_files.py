"""Access to sleap-io, shared by the label formats and the tracking output."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from mmfish.errors import MmfishError
from mmfish.extras import require_modules
from mmfish.structures import Skeleton

PIXEL_CENTER = 0.5  # SLEAP puts pixel centers on integers

# What h5py and sleap-io raise for a damaged file.
DAMAGED_FILE_ERRORS = (OSError, RecursionError, AttributeError, LookupError, TypeError, ValueError)

# Upper bounds of the size of a .slp file, from the layout of its tables.
_BLOCK_BYTES = 2**16
_HEADER_BYTES = 2**17
_INSTANCE_BYTES = 128
_POINT_BYTES = 32
_FILE_NAME_COPIES = 12  # stored twice, as JSON with up to 6 bytes per character


def import_sleap_io() -> Any:
    """Import sleap-io, or raise an error that names the extra to install."""
    require_modules("A SLEAP or NWB file", ["sleap_io"], "sleap")
    import sleap_io

    return sleap_io


def to_sleap_skeleton(skeleton: Skeleton) -> Any:
    """Convert to a `sleap_io.Skeleton`, with the edges and flip pairs."""
    names = skeleton.names
    converted = import_sleap_io().Skeleton(list(names))
    for start, end in skeleton.edges:
        converted.add_edge(names[start], names[end])
    for left, right in skeleton.pairs:
        converted.add_symmetry(names[left], names[right])
    return converted


def load_slp(path: Path) -> Any:
    """Load a .slp file as `sleap_io.Labels`, without opening its videos."""
    sleap_io = import_sleap_io()
    try:
        return sleap_io.load_slp(str(path.absolute()), open_videos=False)
    except DAMAGED_FILE_ERRORS as error:
        raise MmfishError(f"{path} is not a SLEAP file, or is damaged: {error}") from error


def save_slp(project: Any, path: Path, extra_bytes: int = 0) -> None:
    """Save `sleap_io.Labels`. A full disk raises OSError.

    Args:
        project: The labels to save. Images are not embedded.
        path: The file to write.
        extra_bytes: An upper bound of what the caller appends to the file afterwards.
    """
    check_disk_space(path, estimate_slp_size(project) + extra_bytes)
    import_sleap_io().save_slp(project, str(path), embed=False, verbose=False)


def estimate_slp_size(project: Any) -> int:
    """Return an upper bound in bytes of the .slp file of `sleap_io.Labels`."""
    point_count = max((len(skeleton) for skeleton in project.skeletons), default=0)
    row_count = sum(1 + len(frame.instances) for frame in project.labeled_frames)
    name_length = sum(len(str(video.filename)) for video in project.videos)
    return (
        _HEADER_BYTES
        + (row_count + len(project.tracks)) * (_INSTANCE_BYTES + _POINT_BYTES * point_count)
        + _FILE_NAME_COPIES * name_length
    )


def check_disk_space(path: Path, byte_count: int) -> None:
    """Raise OSError unless a file of `byte_count` bytes can be written beside `path`.

    HDF5 terminates the process if a write fails. A trial write also covers quotas and file size
    limits, which the free space of the disk does not show.
    """
    block = os.urandom(_BLOCK_BYTES)  # incompressible
    with tempfile.TemporaryFile(dir=path.parent) as file:
        for _ in range(0, byte_count, len(block)):
            file.write(block)
