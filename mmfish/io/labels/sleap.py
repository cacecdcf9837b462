"""SLEAP projects and packages, and the conversion from and to sleap-io's data model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.records import FishRecord, ImageRecord, append_visibility, parse_image_size
from mmfish.io.media.frames import read_pixel_scale
from mmfish.io.media.images import IMAGE_SUFFIXES
from mmfish.io.sleap_files import (
    PIXEL_CENTER,
    import_sleap_io,
    load_slp,
    save_slp,
    to_sleap_skeleton,
)
from mmfish.structures import Frame, LabelSet


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add .slp files to `builder`."""
    for file in files:
        add_project(load_slp(file), file, builder)


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write one .slp file that refers to the images by `image_names`."""
    save_slp(to_project(labels, image_names), target)
    return []


def add_project(project: Any, file: Path, builder: LabelBuilder) -> None:
    """Add the `sleap_io.Labels` that were loaded from `file` to `builder`."""
    builder.point_shift = PIXEL_CENTER
    for skeleton in project.skeletons:
        builder.declare_points(skeleton.node_names)
        builder.edges += skeleton.edge_names
        builder.pairs += [
            tuple(sorted(pair, key=skeleton.index)) for pair in skeleton.symmetry_names
        ]
    # SLEAP stores predictions beside the labels. They are read only if there are no labels.
    has_labels = any(frame.user_instances for frame in project.labeled_frames)
    prediction_count = 0
    for row, frame in enumerate(project.labeled_frames):
        where = f"{file}, frame {frame.frame_idx}"
        instances = frame.user_instances if has_labels else frame.instances
        if has_labels and builder.include_predictions:
            instances = [*instances, *frame.unused_predictions]
        else:
            prediction_count += len(frame.instances) - len(instances)
        if instances or frame.is_negative:
            with builder.skip_invalid_record(where):
                image = _read_image_record(frame, row, file)
                image.fish = [_read_fish(instance) for instance in instances]
                builder.images.append(image)
        elif not frame.instances:
            builder.report_unlabeled(where, "it has no fish and is not marked as negative", file)
    if prediction_count:
        cause = f"{prediction_count} predicted fish are left out, as they are not labels"
        builder.report_problem(file, cause)


def _read_image_record(frame: Any, row: int, file: Path) -> ImageRecord:
    video, index = frame.video, int(frame.frame_idx)
    if isinstance(video.filename, list):
        return ImageRecord(file, str(video.filename[index]))
    _, height, width, *_ = video.backend_metadata.get("shape") or (0, 0, 0)
    size = parse_image_size(width, height)
    if Path(video.filename) == file.absolute():
        return ImageRecord(file, file, size=size, video_index=row)
    is_still = Path(video.filename).suffix.lower() in IMAGE_SUFFIXES
    return ImageRecord(file, video.filename, size=size, video_index=None if is_still else index)


def _read_fish(instance: Any) -> FishRecord:
    """An invisible point keeps the editor's initial position, so it is read as unlabeled."""
    return FishRecord(
        point_names=tuple(instance.skeleton.node_names),
        points=append_visibility(instance.numpy()),
        score=float(getattr(instance, "score", np.nan)),
        track=instance.track.name if instance.track else None,
    )


def to_project(labels: LabelSet, image_names: Sequence[str]) -> Any:
    """Convert to `sleap_io.Labels` whose videos are not opened."""
    sleap_io = import_sleap_io()
    skeleton = to_sleap_skeleton(labels.skeleton)
    track_ids = np.unique(labels.concatenate_fish().track_ids).tolist()
    tracks = {id_: sleap_io.Track(f"track_{id_}") for id_ in track_ids if id_ >= 0}
    # SLEAP treats a list of images as a video, so the images of one list must have one size.
    clips: dict[object, list[tuple[Frame, str]]] = defaultdict(list)
    for frame, name in zip(labels.frames, image_names, strict=True):
        key = (frame.width, frame.height) if frame.video_index is None else name
        clips[key].append((frame, name))
    labeled_frames = []
    for clip in clips.values():
        first_frame, first_name = clip[0]
        if first_frame.video_index is None:
            video = sleap_io.Video([name for _, name in clip], open_backend=False)
            video.backend_metadata = {
                "filename": first_name,
                "filenames": video.filename,
                "shape": (len(clip), first_frame.height, first_frame.width, 3),
            }
        else:
            video = sleap_io.Video(first_name, open_backend=False)
        pixel_scale = read_pixel_scale(first_frame.path)  # SLEAP shows the stored pixels
        for position, (frame, _) in enumerate(clip):
            keypoints = frame.fish.keypoints / pixel_scale - PIXEL_CENTER
            instances = [
                sleap_io.Instance.from_numpy(points, skeleton, track=tracks.get(id_))
                for points, id_ in zip(keypoints, frame.fish.track_ids, strict=True)
            ]
            index = position if frame.video_index is None else frame.video_index
            labeled_frames.append(
                sleap_io.LabeledFrame(video, index, instances, is_negative=not instances)
            )
    return sleap_io.Labels(labeled_frames, skeletons=[skeleton], tracks=list(tracks.values()))
