"""The output guard, which protects inputs, edited results and concurrent runs from a command.

A file is replaced only if its checksum is one that mmfish recorded for it. Each checksum is
appended to a hidden log before the file changes, so that this also holds after a kill.
"""

from __future__ import annotations

import glob
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from mmfish.errors import MmfishError
from mmfish.io.atomic import (
    SCRATCH_PREFIX,
    remove_stale_scratch,
    translate_disk_errors,
    write_atomically,
)
from mmfish.io.files import escape_invalid_utf8, format_relative_path, resolve_parent

Inputs = Iterable[str | Path | None]
# The valid CRC-32 values of each file, by relative name. None accepts any content.
Checksums = Mapping[str, set[int | None]]
DIRECTORY_LOCK = ".mmfish.lock"
OVERWRITE_HINT = "Choose another output, or pass overwrite=True (--overwrite)."


class OutputGuard:
    """Checks and writes the files of one run. `guard_files` creates it.

    Attributes:
        path: The first output. Files are recorded by their path relative to its directory.
    """

    def __init__(
        self, paths: Sequence[Path], overwrite: bool, checksums: Checksums, locks: ExitStack
    ) -> None:
        self.path, self.overwrite = paths[0], overwrite
        self._paths, self._locks = paths, locks
        self._inputs: list[Path] = []
        self._input_ids: set[tuple[int, int] | None] = set()
        self._identified_input_count = 0
        self._written: dict[Path, tuple[int, int]] = {}  # size and checksum
        self._log_path = self.path.with_name(f".{self.path.name}.mmfish")
        self._checksums = {name: set(values) for name, values in checksums.items()}
        for line in self._log_path.read_bytes().splitlines() if self._log_path.exists() else ():
            with suppress(ValueError):  # a record that a full disk truncated
                name, checksum = msgspec.json.decode(line, type=tuple[str, int])
                self._checksums.setdefault(name, set()).add(checksum)

    def check_inputs(self, inputs: Inputs) -> None:
        """Register `inputs`, and raise MmfishError if an output is one of them."""
        self._inputs += [Path(path) for path in inputs if path is not None]
        for path in self._paths:
            self._check_not_input(path)

    def check_directory(self, directory: Path) -> None:
        """Lock a directory of drawings, and check those that an earlier run of this output wrote.

        It may contain other files. `replace_file` refuses one whose name the run needs.
        """
        check_outside_inputs(directory, self._inputs)
        self._locks.enter_context(_lock_output(directory, directory / DIRECTORY_LOCK))
        remove_stale_scratch(directory, "*.jpg")
        for path in directory.iterdir():
            if self.get_relative_name(path) in self._checksums:
                self.check_file(path)

    def check_file(self, path: Path) -> None:
        """Raise MmfishError unless the run can replace `path`."""
        self._check_not_input(path)
        if not path.exists():
            return
        if not path.is_file():
            raise MmfishError(f"{path} is not a regular file. Choose another output.")
        if self.overwrite or not path.stat().st_size:
            return
        checksums = self._checksums.get(self.get_relative_name(path))
        if checksums is None:
            raise MmfishError(
                f"{path} exists, and mmfish has no record of writing it. {OVERWRITE_HINT}"
            )
        if not checksums:
            raise MmfishError(
                f"{path} may have been modified: the mmfish version that wrote it stored no "
                f"checksum. {OVERWRITE_HINT}"
            )
        if None not in checksums and compute_checksum(path) not in checksums:
            raise MmfishError(f"{path} was modified after mmfish wrote it. {OVERWRITE_HINT}")

    @contextmanager
    def replace_file(self, path: Path) -> Iterator[Path]:
        """Yield a scratch path, which atomically replaces `path` if `check_file` allows it."""
        with write_atomically(path) as scratch_path:
            yield scratch_path
            checksum = compute_checksum(scratch_path)
            if not path.is_file() or compute_checksum(path) != checksum:
                self.check_file(path)
            self._log_checksum(path, checksum)
            self._written[path] = scratch_path.stat().st_size, checksum

    def write_bytes(self, path: Path, content: bytes) -> None:
        with self.replace_file(path) as scratch_path:
            scratch_path.write_bytes(content)

    def append_bytes(self, path: Path, content: bytes) -> None:
        """Extend a file that this run wrote. A failed write leaves the file as it was."""
        size, checksum = self._written[path]
        if path.stat().st_size != size:
            raise MmfishError(f"{path} was modified while mmfish was writing it. {OVERWRITE_HINT}")
        checksum = zlib.crc32(content, checksum)
        with translate_disk_errors(path):
            self._log_checksum(path, checksum)
            try:
                with path.open("ab") as file:
                    file.write(content)
                self._written[path] = size + len(content), checksum
            except BaseException:
                os.truncate(path, self._written[path][0])
                raise

    @contextmanager
    def export_checksums(self) -> Iterator[dict[str, int | None]]:
        """Yield each file's checksum for the caller to store, then remove the hidden log."""
        current: dict[str, int | None] = {}
        written = {self.get_relative_name(path): crc for path, (_, crc) in self._written.items()}
        for name, checksums in sorted(self._checksums.items()):
            path = self.path.parent / name
            if name in written:
                current[name] = written[name]
            elif checksums and path.is_file():
                is_ambiguous = len(checksums) > 1  # an earlier run was killed
                checksum = compute_checksum(path) if is_ambiguous else None
                current[name] = checksum if checksum in checksums else next(iter(checksums))
        yield current
        self._log_path.unlink(missing_ok=True)
        self._checksums = {name: {checksum} for name, checksum in current.items()}

    def get_relative_name(self, path: Path) -> str:
        """Return `path` relative to the first output's directory."""
        if path.parent == self.path.parent:
            return escape_invalid_utf8(path.name)
        directory = self.path.parent.resolve()
        return escape_invalid_utf8(format_relative_path(resolve_parent(path), directory))

    def _log_checksum(self, path: Path, checksum: int) -> None:
        name = self.get_relative_name(path)
        checksums = self._checksums.setdefault(name, set())
        if checksum not in checksums:
            with self._log_path.open("ab") as log:
                log.write(b"\n" + msgspec.json.encode([name, checksum]))
        self._checksums[name] = {checksum}

    def _check_not_input(self, path: Path) -> None:
        if not path.exists():
            return
        self._input_ids.update(map(_get_file_id, self._inputs[self._identified_input_count :]))
        self._identified_input_count = len(self._inputs)
        if _get_file_id(path) in self._input_ids:
            raise MmfishError(f"{path} is also an input. Choose another output.")
        if self.get_relative_name(path) in self._checksums or not path.stat().st_size:
            return
        for directory in path.resolve().parents:
            if _get_file_id(directory) in self._input_ids:
                raise MmfishError(
                    f"{path} exists in the input directory {directory}, and mmfish has no record "
                    "of writing it. Choose another output."
                )


@contextmanager
def guard_files(
    paths: Sequence[str | Path],
    *,
    inputs: Inputs = (),
    overwrite: bool = False,
    read_checksums: Callable[[], Checksums] = dict,
) -> Iterator[OutputGuard]:
    """Lock the output files of a run, and check that the run can replace each.

    Args:
        paths: The output files.
        inputs: Files and directories that are never replaced.
        overwrite: Also replace files that were modified, or that mmfish did not write.
        read_checksums: Returns checksums that `OutputGuard.export_checksums` once yielded.
    """
    output_paths = [Path(path) for path in paths]
    with ExitStack() as stack:
        stack.enter_context(translate_disk_errors(output_paths[0]))
        for path in dict.fromkeys(output_paths):
            if path.exists() and not path.is_file():
                raise MmfishError(f"{path} is not a regular file. Choose another output.")
            stack.enter_context(_lock_output(path, path.with_name(f".{path.name}.lock")))
            remove_stale_scratch(path.parent, glob.escape(path.name))
        guard = OutputGuard(output_paths, overwrite, read_checksums(), stack)
        guard.check_inputs(inputs)
        for path in output_paths:
            guard.check_file(path)
        yield guard


@contextmanager
def guard_directory(
    directory: str | Path,
    *,
    inputs: Inputs = (),
    overwrite: bool = False,
    resume_marker: str | None = None,
) -> Iterator[None]:
    """Lock an output directory, and check that it is new, empty or an unfinished run.

    Args:
        directory: Created if necessary, and removed again if the run leaves it empty.
        inputs: Files and directories that must be outside `directory`.
        overwrite: Accept a directory with other content. The guard deletes none of it.
        resume_marker: The relative path that exists only in an unfinished run of the caller.
    """
    directory = Path(directory)
    _check_not_file(directory)
    if directory.exists():
        resolved_directory = directory.resolve()
        for path in filter(None, inputs):
            if Path(path).resolve().is_relative_to(resolved_directory):
                raise MmfishError(
                    f"{directory} is or contains the input {path}. Choose another output."
                )
    with translate_disk_errors(directory), _lock_output(directory, directory / DIRECTORY_LOCK):
        scratch_directories = set(directory.glob(f"{SCRATCH_PREFIX}*"))
        content = set(directory.iterdir()) - scratch_directories - {directory / DIRECTORY_LOCK}
        is_resumable = resume_marker is not None and (directory / resume_marker).exists()
        if content and not (overwrite or is_resumable):
            raise MmfishError(f"{directory} exists and is not empty. {OVERWRITE_HINT}")
        for scratch_directory in scratch_directories:
            shutil.rmtree(scratch_directory)
        yield


def check_outside_inputs(directory: Path, inputs: Inputs) -> None:
    """Raise MmfishError if `directory` is a file, or the next run would read it as an input."""
    _check_not_file(directory)
    resolved_directory = directory.resolve()
    ancestor_ids = set(map(_get_file_id, (resolved_directory, *resolved_directory.parents)))
    for path in filter(None, inputs):
        if _get_file_id(Path(path)) in ancestor_ids - {None}:
            raise MmfishError(
                f"{directory} is inside the input {path}, so its files would be read as inputs "
                "next time. Choose another output."
            )


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of a file. Unlike its modification time, this is the same for a copy."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


@contextmanager
def _lock_output(output: Path, lock_path: Path) -> Iterator[None]:
    """Hold an operating system lock, which ends with the process even if that is killed."""
    from filelock import FileLock, Timeout

    new_directories = [directory for directory in lock_path.parents if not directory.exists()]
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise MmfishError(
            f"Another run is writing {output}. Wait until it ends, or choose another output."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot unlink an open file; there, release() does it
            lock_path.unlink()
        lock.release()
        with suppress(OSError):  # not empty
            for directory in new_directories:
                directory.rmdir()


def _check_not_file(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise MmfishError(f"{directory} exists and is not a directory. Choose another output.")


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Identify a file across links and spellings of its path. Return None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
