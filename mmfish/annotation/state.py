"""A label set and its review decisions, synchronized with the review database."""

from __future__ import annotations

import logging
import shlex
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from mmfish.annotation.coco_export import CocoExport
from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8, get_file_version
from mmfish.io.labels.decisions import (
    SETTINGS_KEY,
    Decision,
    FishRecords,
    RecordNames,
    Status,
    adds_frame,
    encode_fish,
    extend_label_names,
    hash_frame_labels,
    is_model_output,
    is_outdated,
    list_record_names,
    make_added_frames,
    make_frame_keys,
)
from mmfish.io.labels.discovery import UNLABELED_FORMAT
from mmfish.io.labels.masks import trace_mask_files
from mmfish.io.labels.reading import find_single_source, read_source
from mmfish.io.labels.review_log import ReviewLog
from mmfish.io.labels.review_names import Settings, remove_landmarks, rename_labels
from mmfish.io.labels.reviewed import apply_reviews, find_related_reviews, get_review_directory
from mmfish.structures import Frame, LabelSet

logger = logging.getLogger(__name__)

REVIEWED_STATUSES = ("accepted", "corrected")
# Up to this many decisions, an action waits for the COCO export, which then takes about 5 ms.
MAX_SYNCHRONOUS_EXPORT_FRAMES = 500
EXPORT_DELAY_SECONDS = 5  # above it, collects several actions into one export


class ReviewState:
    """Opens or creates the review of the labels at `path`. Frames are addressed by frame key."""

    def __init__(self, path: Path) -> None:
        source = find_single_source(path, allow_unlabeled=True)
        self.path, self.directory = path, get_review_directory(source)
        source_labels = read_source(source)
        self.from_model = is_model_output(source_labels)
        self.is_unlabeled = source.format == UNLABELED_FORMAT
        self.labels = apply_reviews(source_labels, find_related_reviews(source))
        self._source_extent_fields = find_extent_fields(self.labels)
        # Label sets without frames: all stored names, those not removed, and those renamed.
        self.all_names = self.label_names = self.displayed_names = replace(self.labels, frames=[])
        try:
            self.directory.mkdir(exist_ok=True)
        except OSError as error:
            remedy = f"`mmfish convert {path} labels.json --to coco` makes a copy to review"
            raise MmfishError(
                f"Cannot create {self.directory}: {error.strerror}. A review is stored beside its "
                f"labels. {'Review a copy' if self.is_unlabeled else remedy}."
            ) from error
        self.log, self.coco_export = ReviewLog(self.directory), CocoExport(self.directory)
        self.log.replay_new_steps()
        keys = make_frame_keys(self.labels.frames, self.directory, self.log.values)
        self.original_frames = dict(zip(keys, self.labels.frames, strict=True))
        self.added_frames: dict[str, Frame] = {}
        self.statuses: dict[str, Status] = {}  # of the decisions that apply, the latest last
        self.status_counts = Counter[str]()
        self.settings: Settings = {}
        self.lock = threading.RLock()  # guards all of the above against the export thread
        self._used_names: dict[str, RecordNames] = {}
        self._name_counts = Counter[RecordNames]()  # of the values of `_used_names`
        self._synced_step, self._exported_step = 0, -1
        self._export_thread, self._flush_requested = ThreadPoolExecutor(1), threading.Event()
        with self.log.open_transaction():  # creates the database
            self.sync_with_log()
        self.update_coco_export()

    def close(self) -> None:
        self.flush_coco_export()
        self._export_thread.shutdown()
        self.log.close()

    @property
    def needs_setup(self) -> bool:
        return self.is_unlabeled and "extent_fields" not in self.settings

    @property
    def extent_fields(self) -> tuple[str, ...]:
        """Which of the `Fish` fields boxes, rotated_boxes and outlines the label set uses."""
        return tuple(self.settings.get("extent_fields", self._source_extent_fields))

    def get_summary(self) -> dict[str, Any]:
        """Return the frame counts by status, the training command and the COCO export's path."""
        counts = self.status_counts
        trains_on_unreviewed = self.settings.get("train_on_unseen", not self.from_model)
        return {
            "total": len(self.original_frames) + len(self.added_frames),
            **{status: counts[status] for status in (*REVIEWED_STATUSES, "discarded")},
            "train_on_unseen": trains_on_unreviewed and not self.is_unlabeled,
            "command": f"mmfish train {shlex.quote(escape_invalid_utf8(self.path))} --out model",
            "file": escape_invalid_utf8(self.coco_export.path),
        }

    def get_frame(self, key: str) -> Frame:
        return self.original_frames.get(key) or self.added_frames[key]

    def get_status(self, key: str) -> str:
        return self.statuses.get(key, "open")

    def read_records(self, key: str) -> FishRecords:
        """Return the current fish of a frame: those of its decision, or else the original ones."""
        if key in self.statuses:
            return self.log.get_value(key)["fish"]
        return self.read_original_records(key)

    def read_original_records(self, key: str) -> FishRecords:
        """Return the fish of a frame before this review, with mask files traced to outlines."""
        labels = trace_mask_files(replace(self.labels, frames=[self.get_frame(key)], problems=[]))
        if labels.problems:
            raise MmfishError(labels.problems[0])
        return encode_fish(labels.frames[0].fish, labels)

    def make_decision(
        self, key: str, frame: Frame, status: Status, records: FishRecords
    ) -> Decision:
        version = get_file_version(frame.path)
        if version is None and status != "discarded":
            raise MmfishError(f"{frame.path} does not exist.")
        if status in REVIEWED_STATUSES:
            self.coco_export.ensure_image_file(frame)  # raises before an undecodable one is saved
        return Decision(
            status=status,
            fish=records,
            size=(frame.width, frame.height),
            file_bytes=version[0] if version else 0,
            original=hash_frame_labels(frame, self.labels) if key in self.original_frames else None,
        )

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Wrap `log.append_step`: synchronize before it, then commit and update the COCO export."""
        with self.lock:
            with self.log.open_transaction():
                self.sync_with_log()
                yield
            self.sync_with_log()
        self.update_coco_export()

    def sync_with_log(self) -> None:
        """Update the statuses, names and added frames from the steps that are new in the log."""
        self.log.replay_new_steps()
        if self.log.last_step == self._synced_step:
            return
        changed_keys = self.log.list_changed_keys(self._synced_step)
        self.settings = self.log.get_value(SETTINGS_KEY) or {}
        for key in changed_keys:
            if key in self.statuses:
                self.status_counts[self.statuses.pop(key)] -= 1
                self._name_counts[self._used_names.pop(key)] -= 1
            decision = None if key == SETTINGS_KEY else self.log.get_value(key)
            if decision and self._is_applicable(key, decision):
                self.statuses[key] = decision["status"]
                self._used_names[key] = list_record_names(decision["fish"])
                self.status_counts[decision["status"]] += 1
                self._name_counts[self._used_names[key]] += 1
        self._update_names()
        if (
            SETTINGS_KEY in changed_keys or not self._synced_step
        ):  # an import also writes the settings
            added_keys = sorted(self.statuses.keys() - self.original_frames)
            added = {key: self.log.get_value(key) for key in added_keys}
            frames = make_added_frames(added, self.labels, self.directory)
            self.added_frames = dict(zip(added_keys, frames, strict=True))
        self._synced_step = self.log.last_step

    def update_coco_export(self) -> None:
        """Rewrite the COCO export: now if it is small, and otherwise in the background."""
        if len(self.statuses) <= MAX_SYNCHRONOUS_EXPORT_FRAMES:
            self.flush_coco_export()
        else:
            self._export_thread.submit(self._export_after_delay, self.log.last_step)

    def flush_coco_export(self) -> None:
        """Wait until the COCO export has every action. Do not call it while holding `lock`."""
        self._flush_requested.set()
        try:
            self._export_thread.submit(self._write_coco_export).result()
        finally:
            self._flush_requested.clear()

    def _update_names(self) -> None:
        used_names = +self._name_counts  # those with a positive count
        self.all_names = extend_label_names(
            replace(self.labels, frames=[]), used_names, self.settings
        )
        self.label_names = remove_landmarks(self.all_names, self.settings)
        self.displayed_names = rename_labels(self.label_names, self.settings)

    def _is_applicable(self, key: str, decision: Decision) -> bool:
        if frame := self.original_frames.get(key):
            return not is_outdated(decision, frame, self.labels, self.from_model)
        return adds_frame(key, decision, self.labels, self.directory)

    def _export_after_delay(self, step: int) -> None:
        if step > self._exported_step and not self._flush_requested.wait(EXPORT_DELAY_SECONDS):
            try:
                self._write_coco_export()
            except (MmfishError, OSError) as error:
                logger.warning("Cannot update %s: %s", self.coco_export.path, error)

    def _write_coco_export(self) -> None:
        """Read the log under a file lock, so that of several servers the newest writes last."""
        with FileLock(self.directory / ".export.lock"):
            with self.lock:
                self.sync_with_log()
                step, names = self.log.last_step, (self.label_names, self.displayed_names)
                if step == self._exported_step:
                    return
                keys = [key for key, status in self.statuses.items() if status in REVIEWED_STATUSES]
                decisions = {key: self.log.values[key] for key in keys}
                frames = self.original_frames | self.added_frames
            self.coco_export.write_frames(decisions, frames, *names)
            self._exported_step = step


def find_extent_fields(labels: LabelSet) -> tuple[str, ...]:
    """Return which of the `Fish` fields boxes, rotated_boxes and outlines `labels` uses."""
    fish = labels.concatenate_fish()
    is_used = {
        "boxes": np.isfinite(fish.boxes).any(),
        "rotated_boxes": np.isfinite(fish.rotated_boxes).any(),
        "outlines": any(frame.mask_path for frame in labels.frames) or any(fish.outlines),
    }
    return tuple(name for name in is_used if is_used[name])
