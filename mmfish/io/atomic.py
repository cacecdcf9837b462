"""Atomic writes: an output appears complete or not at all."""

import errno
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmfish.errors import MmfishError

SCRATCH_PREFIX = ".mmfish-"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a new directory, and rename it to `target` on success.

    The scratch directory depends only on `target`, so the next write removes the one that a killed
    process left. Concurrent writers of one target need the lock of `mmfish.io.output_guard`.
    """
    scratch_directory = target.parent / f"{SCRATCH_PREFIX}{zlib.crc32(os.fsencode(target.name)):x}"
    with translate_disk_errors(target):
        shutil.rmtree(scratch_directory, ignore_errors=True)
        scratch_directory.mkdir(parents=True)
        try:
            yield scratch_directory / target.name
            (scratch_directory / target.name).replace(target)
        finally:
            shutil.rmtree(scratch_directory)


def remove_stale_scratch(directory: Path, pattern: str) -> None:
    """Remove the scratch directories of killed runs, for targets whose names match `pattern`."""
    for scratch_directory in {
        path.parent for path in directory.glob(f"{SCRATCH_PREFIX}*/{pattern}")
    }:
        shutil.rmtree(scratch_directory)


@contextmanager
def translate_disk_errors(target: Path) -> Iterator[None]:
    """Raise an MmfishError that names `target` if the block exceeds the disk space or a quota."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        final_path = Path(*(part for part in target.parts if not part.startswith(SCRATCH_PREFIX)))
        raise MmfishError(f"Cannot write {final_path}: {os.strerror(error.errno)}.") from error
