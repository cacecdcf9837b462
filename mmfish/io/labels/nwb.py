"""Training labels in Neurodata Without Borders files (ndx-pose), through sleap-io's data model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmfish.errors import MmfishError
from mmfish.io.files import make_natural_sort_key
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.sleap import add_project, to_project
from mmfish.io.media.images import IMAGE_SUFFIXES
from mmfish.io.sleap_files import DAMAGED_FILE_ERRORS, check_disk_space, import_sleap_io
from mmfish.structures import LabelSet

# Upper bounds of the file size. NWB stores its schema, and HDF5 groups for each frame and fish.
_HEADER_BYTES = 2**20
_GROUP_BYTES = 2**13
_POINT_BYTES = 32


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add the training frames of NWB files to `builder`."""
    import_sleap_io()
    for file in files:
        try:
            project = _load_project(file)
        except DAMAGED_FILE_ERRORS as error:
            raise MmfishError(f"{file} is not an NWB pose file, or is damaged: {error}") from error
        add_project(project, file, builder)


def _load_project(file: Path) -> Any:
    """`sleap_io.load_nwb` opens each video, and fails on a list of images."""
    import sleap_io
    from pynwb import NWBHDF5IO
    from sleap_io.io import nwb_annotations

    with NWBHDF5IO(file, mode="r") as stream:
        containers = list(stream.read().objects.values())
        frames = [item for item in containers if item.neurodata_type == "TrainingFrame"]
        if not frames:
            raise MmfishError(f"{file} has no training labels. Pose estimates are not read.")
        skeletons = {
            item: nwb_annotations.nwb_skeleton_to_sleap_skeleton(item)
            for item in containers
            if item.neurodata_type == "Skeleton"
        }
        videos = {series: _convert_video(series) for series in {f.source_video for f in frames}}
        labeled_frames = [
            nwb_annotations.nwb_training_frame_to_sleap_labeled_frame(
                frame, skeletons, videos[frame.source_video]
            )
            for frame in sorted(frames, key=lambda frame: make_natural_sort_key(frame.name))
        ]
    return sleap_io.Labels(labeled_frames)


def _convert_video(series: Any) -> Any:
    if series is None or series.external_file is None:
        raise ValueError("a training frame names no external image or video")
    names = [str(name) for name in series.external_file[:]]
    is_image_list = all(Path(name).suffix.lower() in IMAGE_SUFFIXES for name in names)
    if not is_image_list and len(names) > 1:
        raise ValueError(f"the series {series.name} spans several videos")
    return import_sleap_io().Video(names if is_image_list else names[0], open_backend=False)


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write one NWB file of training labels, and return notes on losses."""
    sleap_io = import_sleap_io()
    from sleap_io.io.video_reading import ImageVideo

    project = to_project(labels, image_names)
    project.labeled_frames = [frame for frame in project.labeled_frames if frame.instances]
    for video in project.videos:  # sleap-io exports only videos that have a backend
        if shape := video.backend_metadata.get("shape"):  # the images may not be in place yet
            video.backend = ImageVideo(video.filename, grayscale=False, cached_shape=shape)
        else:
            video.backend = sleap_io.Video.from_filename(video.filename).backend
    group_count = sum(1 + len(frame.fish) for frame in labels.frames)
    group_bytes = _GROUP_BYTES + _POINT_BYTES * len(labels.skeleton)
    check_disk_space(target, _HEADER_BYTES + group_count * group_bytes)
    sleap_io.save_nwb(project, target, nwb_format="annotations")
    if empty_count := sum(not len(frame.fish) for frame in labels.frames):
        return [f"nwb cannot hold images without fish: {empty_count:,} left out."]
    return []
