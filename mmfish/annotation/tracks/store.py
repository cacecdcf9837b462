"""The stored review of a track result, and the update of the result's files from it.

ROWS.review/KEY/ holds the review log and a copy of the original tables. KEY is the checksum of the
original rows table, so corrections never apply to another result that was written to the same path.
The metadata of an updated result records KEY and the last step of the log that the files include.

`python -m mmfish.annotation.tracks.store RESULT DIRECTORY SOURCE` updates all but a drawn video.
"""

from __future__ import annotations

import logging
import shutil
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

import pandas as pd
from filelock import FileLock

from mmfish.annotation.tracks.identities import Identities
from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.io.labels.review_log import ReviewLog
from mmfish.io.output_guard import compute_checksum
from mmfish.io.results.metadata import ResultMetadata, get_metadata_path, guard_result
from mmfish.tracking.stored import StoredTracks, find_result, read_tracks, rewrite_tracks

logger = logging.getLogger(__name__)

_KEYS = ["track_id", "frame"]


class ReviewStore:
    """The review of the result that includes the file `path`.

    Args:
        path: Any output of `track`.
        source: The tracked video or images, if they are not where the metadata says.
    """

    def __init__(self, path: str | Path, source: str | Path | None = None) -> None:
        self.path, metadata = find_result(Path(path).absolute())
        self.source = Path(source).absolute() if source else self._find_source(metadata)
        self._rows_path = self.path.parent / metadata.tables["rows"]
        self._root_directory = self._rows_path.with_name(f"{self._rows_path.name}.review")
        self._lock = FileLock(self._root_directory / "update.lock")

    @cached_property
    def directory(self) -> Path:
        """The directory of this result's review, which exists once `original` was read."""
        # The lock would create the directory, also for a result that is then refused.
        with self._lock if self._root_directory.exists() else nullcontext():
            return self._root_directory / self._inspect_result()[0]

    @cached_property
    def original(self) -> StoredTracks:
        """The result as it was before the review."""
        copy_directory = self.directory / "original"
        if copy_directory.exists():
            return replace(read_tracks(copy_directory / self.path.name), path=self.path)
        stored = read_tracks(self.path)
        tables = (self.path.parent / name for name in stored.metadata.tables.values())
        with self._lock:
            if not copy_directory.exists():  # another server may have just made it
                with write_atomically(copy_directory) as scratch_directory:
                    scratch_directory.mkdir()
                    for path in filter(Path.exists, (get_metadata_path(self.path), *tables)):
                        shutil.copy2(path, scratch_directory)
        return stored

    @cached_property
    def detections(self) -> pd.DataFrame:
        """The original rows that are not interpolated, in the order of `Identities`."""
        rows = self.original.rows
        rows = rows[~rows["flags"].str.contains("interpolated", regex=False)]
        if len(duplicates := rows.loc[rows.duplicated(_KEYS), _KEYS]):
            track_id, frame = duplicates.iloc[0]
            raise MmfishError(f"{self._rows_path} has track {track_id} twice in frame {frame}.")
        return rows.sort_values(_KEYS, ignore_index=True)

    def create_identities(self) -> Identities:
        return Identities(*(self.detections[key].to_numpy() for key in _KEYS))

    def read_written_step(self, name: str = "tables") -> int:
        """Return the last step of the log that the "tables" or the "video" include."""
        marker = find_result(self.path)[1].settings.get("review", {})
        return marker[name] if marker.get("key") == self.directory.name else 0

    def update_result(self, draw_video: bool = True) -> None:
        """Rewrite the result's files, if they lack steps of the review log."""
        if not (self._root_directory.exists() and self.directory.exists()):
            return
        with self._lock, closing(ReviewLog(self.directory)) as log:
            log.replay_new_steps()
            key, modified = self._inspect_result()
            if key != self.directory.name:
                raise MmfishError(f"{self._rows_path} was replaced or edited during the review.")
            has_video = any(
                name.lower().endswith(".mp4") for name in find_result(self.path)[1].files
            )
            draw_video = draw_video and has_video and self.source.exists()
            if log.last_step == self.read_written_step("video" if draw_video else "tables"):
                return
            logger.info(f"Writing the corrected identities to {self.path} and its other files.")
            rows = self._apply_log(log)
            for path in modified:  # a table that was edited before the review has a copy
                copy_path = self.directory / "original" / path.name
                if not copy_path.exists() or compute_checksum(copy_path) != compute_checksum(path):
                    raise MmfishError(
                        f"{path} was modified after mmfish wrote it. Rename it, so that it can be "
                        "written with the corrected identities."
                    )
            video_step = log.last_step if draw_video else self.read_written_step("video")
            metadata = self.original.metadata
            metadata.settings["review"] = {"key": key, "tables": log.last_step, "video": video_step}
            metadata.source = str(self.source) if self.source.exists() else metadata.source
            rewrite_tracks(self.original, rows, draw_video=draw_video, overwrite=bool(modified))

    def _apply_log(self, log: ReviewLog) -> pd.DataFrame:
        identities = self.create_identities()
        identities.apply_log(log)
        is_reviewed = identities.flag_reviewed(self.detections.index.to_numpy())
        confidences = self.detections["link_confidence"].mask(is_reviewed, 1.0)
        return self.detections.assign(
            track_id=identities.track_ids,
            link_confidence=confidences.where(identities.previous_rows >= 0),
        )[identities.track_ids >= 0]

    def _inspect_result(self) -> tuple[str, list[Path]]:
        """Return the key of the result, and its files that were modified by another program."""
        metadata, modified = find_result(self.path)[1], []
        with guard_result([self.path], "track", overwrite=True) as guard:
            guard.overwrite = False
            for name in {metadata.tables["rows"], *metadata.files}:
                try:
                    guard.check_file(self.path.parent / name)
                except MmfishError:
                    modified.append(self.path.parent / name)
        if self._rows_path in modified:
            return f"{compute_checksum(self._rows_path):08x}", modified
        # Unlike the rows table itself, the metadata still identifies a half-updated result.
        checksum = metadata.files.get(metadata.tables["rows"]) or 0
        return metadata.settings.get("review", {}).get("key", f"{checksum:08x}"), modified

    def _find_source(self, metadata: ResultMetadata) -> Path:
        """Also look beside the result, in case both were moved."""
        source = Path(metadata.source)
        candidates = (
            source,
            self.path.parent / source,
            self.path.parent / PureWindowsPath(source).name,
        )
        return next((path.absolute() for path in candidates if path.exists()), source)


if __name__ == "__main__":
    store = ReviewStore(sys.argv[1], sys.argv[3])
    store.directory = Path(sys.argv[2])
    try:
        store.update_result(draw_video=False)
    except (MmfishError, OSError) as error:
        sys.exit(str(error))
