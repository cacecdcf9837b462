"""The API of the tracks page."""

from __future__ import annotations

import logging
import shlex
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from mmfish.annotation.server import Page, serve_page
from mmfish.annotation.tracks.crossings import Crossings
from mmfish.annotation.tracks.identities import Changes
from mmfish.annotation.tracks.store import ReviewStore
from mmfish.annotation.tracks.updater import BackgroundUpdater
from mmfish.annotation.tracks.video import TrackedVideo
from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.labels.review_log import REDO, UNDO, ReviewLog
from mmfish.tracking.frame_detections import DEFAULT_FPS
from mmfish.tracking.writers.tables import BBOX_COLUMNS, list_point_columns

logger = logging.getLogger(__name__)

TRAIL_SECONDS, MIN_TRAIL_FRAMES = 1.0, 8
MAX_SNAPSHOT_VALUES = 60_000  # shortens the trails of a crowd; about 10 ms to encode
DEFAULT_BODY_LENGTH = 0.03  # of the image width, for fish that are single points


class SnapshotRequest(msgspec.Struct):
    tab: str  # identifies the browser tab, which undoes only its own actions
    frame: int


class ActionRequest(SnapshotRequest):
    action: Literal[
        "swap", "swap_at_crossing", "split", "merge", "delete", "confirm", "restore", "undo", "redo"
    ]
    revision: int  # of the snapshot that the tab shows, to detect a concurrent edit
    tracks: list[int] = []
    crossing: int | None = None


class TrackSession:
    """Serves the detections around a frame, and applies actions to the review in `store`."""

    def __init__(self, store: ReviewStore) -> None:
        self.store, self.identities = store, store.create_identities()
        self.log = ReviewLog(store.directory)
        self.updater = BackgroundUpdater(store, lambda: self.log.last_step)
        detections, metadata, frames = (
            store.detections,
            store.original.metadata,
            store.original.frames,
        )
        self._frames = frames["frame"].to_numpy()
        self._has_times = metadata.time_unit == "s"
        self._times = frames["time_s"].to_numpy() if self._has_times else self._frames / DEFAULT_FPS
        fps = np.ptp(self._frames) / np.ptp(self._times) if len(frames) > 1 else DEFAULT_FPS
        lengths = detections["length_px"][detections["length_px"] > 0]
        # Labels without images may not state an image size.
        extent = detections[["x_px", "y_px"]].max().fillna(1) + (
            lengths.max() if len(lengths) else 1
        )
        self._size = (metadata.width, metadata.height) if metadata.width else extent.tolist()
        self._body_length = (
            lengths.median() if len(lengths) else DEFAULT_BODY_LENGTH * self._size[0]
        )
        self.crossings = Crossings(detections, self.identities, fps, self._body_length)

        self._edges = metadata.skeleton.edges
        columns = list_point_columns(metadata.skeleton)
        columns = [name for index, name in enumerate(columns) if index % 3 < 2]
        if not columns:  # the corners of the box
            columns = [BBOX_COLUMNS[index] for index in (0, 1, 2, 1, 2, 3, 0, 3)]
            self._edges = (0, 1), (1, 2), (2, 3), (3, 0)
        self._points = detections[["x_px", "y_px", *columns]].to_numpy(np.float32)
        self._crossing_indices = np.full(len(detections), -1)
        self._crossing_indices[self.crossings.rows] = self.crossings.indices
        self._rows_by_frame = np.argsort(self.identities.frames, kind="stable")
        self._sorted_frames = self.identities.frames[self._rows_by_frame]
        values_per_frame = max(self._points.size / (np.ptp(self._frames) + 1), 1)
        trail_frames = max(TRAIL_SECONDS * fps, MIN_TRAIL_FRAMES)
        self._trail_frames = int(min(trail_frames, MAX_SNAPSHOT_VALUES / values_per_frame / 4)) or 1
        self._replay_log()

    def create_page(self) -> Page:
        return Page(
            "tracks/static/index.html",
            queries={"result": lambda _: self.describe_result()},
            actions={
                "snapshot": (SnapshotRequest, self.get_snapshot),
                "action": (ActionRequest, self.apply_action),
            },
            read_image=TrackedVideo(self.store.source, self.store.original.metadata).read_image,
        )

    def describe_result(self) -> dict[str, Any]:
        """Return what does not change during the review."""
        return {
            "name": escape_invalid_utf8(self.store.path.name),
            "command": self.format_report_command(),
            "size": self._size,
            "frames": self._frames,
            "times": self._times,
            "hasTimes": self._has_times,
            "trailFrames": self._trail_frames,
            "bodyLength": self._body_length,
            "edges": self._edges,
            "head": self.store.original.metadata.skeleton.head,
            "crossings": self.crossings.describe_crossings(),
            "regions": self.store.original.regions,
        }

    def format_report_command(self) -> str:
        rows_path = self.store.path.parent / self.store.original.metadata.tables["rows"]
        return f"mmfish report {shlex.quote(escape_invalid_utf8(rows_path))} --out report.html"

    def get_snapshot(self, request: SnapshotRequest) -> dict[str, Any]:
        """Return the state of the review, with the detections around `request.frame`."""
        self._replay_log()
        identities, radius = self.identities, 2 * self._trail_frames
        bounds = request.frame - radius, request.frame + radius + 1
        rows = self._rows_by_frame[slice(*np.searchsorted(self._sorted_frames, bounds))]
        rows = rows[identities.track_ids[rows] >= 0]
        columns = identities.track_ids, identities.frames, self._crossing_indices, self._points
        is_current = self.updater.written_step == self.log.last_step
        return {
            "revision": self.log.last_step,
            "frame": request.frame,
            "rows": np.column_stack([column[rows] for column in columns]).round(1),
            "spans": [(track_id, *span) for track_id, span in identities.spans.items()],
            "unreviewed": self.crossings.list_unreviewed(),
            "isEdited": bool(self._list_edited_keys()),
            "canUndo": self.log.find_step(UNDO, request.tab) is not None,
            "canRedo": self.log.find_step(REDO, request.tab) is not None,
            "tables": {"isCurrent": is_current, "problem": self.updater.problem},
        }

    def apply_action(self, request: ActionRequest) -> dict[str, Any]:
        """Commit an action to the log, and return the new snapshot with a `message`."""
        with self.log.open_transaction():
            self.identities.apply_log(self.log)
            if request.action in (UNDO, REDO):
                step = self.log.revert_step(request.action, request.tab)
                message = f"{'Undid' if request.action == UNDO else 'Redid'} the {step.action}."
            else:
                self._check_unchanged([f"track/{key}" for key in request.tracks], request)
                description, changes = self._build_changes(request)
                self._check_unchanged(list(changes), request)
                if not changes:
                    raise MmfishError(f"The {description} changes nothing.")
                self.log.append_step(description, changes, request.tab)
                message = f"Saved the {description}."
        return self.get_snapshot(request) | {"message": message}

    def _build_changes(self, request: ActionRequest) -> tuple[str, Changes]:
        """Return the description of an action, and its changes."""
        identities, action, frame = self.identities, request.action, request.frame
        if action == "restore":
            return "reset to the original ids", dict.fromkeys(self._list_edited_keys())
        if action == "confirm":
            rows = self.crossings.get_rows(request.crossing)
            description = f"confirmation of the crossing at frame {identities.frames[rows[0]]}"
            return description, identities.confirm_links(rows)
        if action == "split":
            [track_id] = self._get_track_ids(request, 1)
            description = f"split of track {track_id} at frame {frame}"
            return description, identities.split_track(track_id, frame)
        if action == "delete":
            [track_id] = self._get_track_ids(request, 1)
            return f"deletion of track {track_id}", identities.delete_track(track_id)
        first_id, second_id = track_ids = self._get_track_ids(request, 2)
        pair = f"tracks {first_id} and {second_id}"
        if action == "merge":
            return f"merge of {pair}", identities.merge_tracks(first_id, second_id)
        changes: Changes = {}
        if action == "swap_at_crossing":
            rows = self.crossings.find_swapped_rows(request.crossing, track_ids)
            frame, changes = identities.frames[rows[0]], identities.confirm_links(rows)
        changes |= identities.swap_tracks(first_id, second_id, frame)
        return f"swap of {pair} from frame {frame}", changes

    def _get_track_ids(self, request: ActionRequest, count: int) -> list[int]:
        if len(track_ids := sorted(set(request.tracks))) != count:
            raise MmfishError(f"Select {'one track' if count == 1 else 'two tracks'} first.")
        first_rows = [self.identities.get_rows(track_id)[0] for track_id in track_ids]
        if len(set(arenas := self.store.detections["arena"].iloc[first_rows].tolist())) > 1:
            raise MmfishError(f"The tracks are in different arenas, {' and '.join(arenas)}.")
        return track_ids

    def _check_unchanged(self, keys: list[str], request: ActionRequest) -> None:
        if any(self.log.revisions.get(key, 0) > request.revision for key in keys):
            raise MmfishError("Another tab has just changed these tracks. Look again, and repeat.")

    def _list_edited_keys(self) -> list[str]:
        return [key for key, value in self.log.values.items() if value != b"null"]

    def _replay_log(self) -> None:
        self.log.replay_new_steps()
        self.identities.apply_log(self.log)


def review_tracks(
    path: Path, video: str | Path | None, serve: bool, port: int, open_browser: bool
) -> Path:
    """Serve the tracks page until Ctrl+C, update the result's files, and return its path."""
    if video and not Path(video).exists():
        raise MmfishError(f"{video} does not exist.")
    session = TrackSession(store := ReviewStore(path, video))
    with closing(session.log):
        if serve:
            note = f"Each action is saved immediately in {store.directory}. Ctrl+C stops."
            with session.updater:
                serve_page(session.create_page(), port, open_browser, note)
        store.update_result()
    logger.info(
        f"{len(session.identities.spans):,} tracks, with "
        f"{len(session.crossings.list_unreviewed()):,} unreviewed crossings.\n"
        f"Then: {session.format_report_command()}"
    )
    return store.path
