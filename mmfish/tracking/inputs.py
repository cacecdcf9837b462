"""Opens the input of a tracking run: a clip with a model, labels, or a stored result."""

from __future__ import annotations

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from mmfish.errors import MmfishError
from mmfish.io.files import VIDEO_SUFFIXES, escape_invalid_utf8
from mmfish.io.media.camera import is_camera
from mmfish.io.media.images import IMAGE_SUFFIXES
from mmfish.io.media.sequences import CameraSequence, FrameSequence
from mmfish.io.results.frame_journal import Journal, JournalEntry
from mmfish.io.results.metadata import ResultMetadata, find_metadata
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.structures import Problem
from mmfish.tracking.detector import Detector
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.head import log_head_source, resolve_model_head, set_head
from mmfish.tracking.label_detections import LabelDetections
from mmfish.tracking.orientation import OrientationAligner
from mmfish.tracking.validation import INTERVAL_SAMPLE_FRAMES
from mmfish.tracking.writers.paths import TrackPaths

if TYPE_CHECKING:
    from mmfish.tracking.stored import StoredDetections

logger = logging.getLogger(__name__)


@dataclass
class TrackingInput:
    """A clip, and the detections in it."""

    clip: FrameSequence
    detector: Detector | LabelDetections | StoredDetections
    items: Iterator[FrameDetections | Problem]
    journal: Journal | None = None
    scale: ScaleSource | None = None  # that the labels or the stored result have


def check_source(source: str, has_model: bool, seconds: float | None) -> bool:
    """Return whether `source` is a camera."""
    path = Path(source)
    is_live = is_camera(source) and (not path.exists() or path.is_char_device())
    if seconds and not is_live:
        raise MmfishError(f"seconds (--seconds) applies to a camera, but the source is {path}.")
    if not has_model and (is_live or path.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES):
        raise MmfishError("A video or a camera needs a model: mmfish track MODEL INPUT --out FILE.")
    return is_live


def read_detections(path: Path, min_score: float | None, appearance: bool) -> TrackingInput:
    """Read labels, predictions or the rows table of an earlier run. The readers import slowly."""
    metadata = find_metadata(path) if path.suffix.lower() == ".csv" else None
    if metadata and metadata.command == "track":
        from mmfish.tracking.stored import StoredDetections, read_tracks

        stored = StoredDetections(read_tracks(path), min_score)
        scale = ScaleSource(stored.restore_settings().scale)
        return TrackingInput(stored.source, stored, stored.iter_detections(), scale=scale)
    from mmfish.io.labels import read_labels

    labels = read_labels(path, require_images=False, include_predictions=True)
    detector = LabelDetections(labels, min_score)
    scales = {frame.mm_per_px for frame in labels.frames}
    if len(scales) > 1:
        logger.warning(
            "The frames of %s have different scales, and track needs one, so it uses none of "
            "them. Pass mm_per_px (--mm-per-px).",
            path,
        )
    scale = ScaleSource.from_options(scales.pop() if len(scales) == 1 else None)
    return TrackingInput(
        detector.source, detector, detector.iter_detections(appearance), scale=scale
    )


def align_orientations(
    data: TrackingInput, scale: ScaleSource, paths: TrackPaths | None, reidentify: bool
) -> ScaleSource:
    """Convert `data.items` to one EXIF orientation, and return the scale for it."""
    aligner = OrientationAligner(data.clip, scale)
    if aligner.is_mixed and reidentify:
        raise MmfishError(
            f"{data.clip.path} mixes EXIF orientations, and reidentify (--reidentify) needs one."
        )
    if aligner.is_mixed and paths and paths.exports:
        raise MmfishError(
            f"{paths.exports[0]} would not match images that differ in EXIF orientation. "
            "Write a .csv, or give all images one orientation."
        )
    if isinstance(data.detector, Detector | LabelDetections):  # stored rows are aligned
        data.items = map(aligner.align_frame, data.items)
    return aligner.scale


def describe_sequence(
    frames: Iterator[FrameDetections],
    data: TrackingInput,
    head: str | None,
    fish_size: float | None,
    metadata: ResultMetadata,
) -> tuple[Iterator[FrameDetections], SequenceInfo]:
    """Read the first frames, and fill in `metadata`. Return all of `frames` again."""
    detector, path = data.detector, data.clip.path
    shape, head_source = detector.shape, detector.head_source
    if head is not None:
        shape, head_source = set_head(shape, head), "given"
    if shape and isinstance(detector, Detector) and head_source == "guess":
        shape, head_source, frames = resolve_model_head(shape, frames)
    if shape:
        log_head_source(shape, head_source)
        metadata.settings["head_source"] = head_source
    if not (first_frames := list(islice(frames, INTERVAL_SAMPLE_FRAMES))):
        raise MmfishError(next(iter(metadata.problems), f"{path} has no frames."))
    metadata.source = escape_invalid_utf8(path if metadata.live else path.absolute())
    metadata.width, metadata.height = first_frames[0].size
    metadata.length_kind = "midline_head_to_tail_point" if shape else "box_length"
    metadata.skeleton = shape.skeleton if shape else detector.skeleton
    metadata.species, metadata.category_ids = list(detector.species), list(detector.category_ids)
    metadata.min_score = detector.min_score
    is_head_known = shape is None or head_source != "guess"
    sequence = SequenceInfo.from_frames(first_frames, shape, fish_size, is_head_known)
    return chain(first_frames, frames), sequence


def open_journal(
    paths: TrackPaths, detector: Detector, clip: FrameSequence, restart: bool, overwrite: bool
) -> Journal:
    job = {**detector.job, "input": clip.compute_signature()}
    path = paths.get_sidecar_path("resume")
    journal = Journal(path, job, restart, overwrite=overwrite)
    if journal.is_resumed and isinstance(clip, CameraSequence):
        # The camera's times continue after the interruption, which lasted at least 1 s.
        items = Journal(path, job).replay_items()
        entries = (item for item in items if isinstance(item, JournalEntry))
        last_seconds = max((entry.seconds or 0 for entry in entries), default=0)
        clip.start_seconds = last_seconds + max(time.time() - path.stat().st_mtime, 1)
    return journal


@contextmanager
def stop_on_interrupt() -> Iterator[threading.Event]:
    """Make Ctrl-C set an event instead of raising, as it is the normal end of a camera run."""
    stop = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGINT, lambda *_: stop.set())
            stack.callback(signal.signal, signal.SIGINT, previous_handler)
        yield stop
