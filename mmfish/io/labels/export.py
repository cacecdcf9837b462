"""Writes labels with their images, and reports what the format cannot hold."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.io.files import VIDEO_SUFFIXES, format_relative_path, resolve_parent
from mmfish.io.labels.extents import get_labeled_corners
from mmfish.io.labels.formats import WRITERS, Writer, normalize_format_name
from mmfish.io.labels.locate import normalize_name
from mmfish.io.labels.masks import trace_mask_files
from mmfish.io.labels.provenance import PROVENANCE_FILE, is_model_labeled
from mmfish.io.labels.split import split_labels
from mmfish.io.media.frames import read_frames
from mmfish.io.media.images import write_image
from mmfish.structures import HIDDEN, Frame, LabelSet, Skeleton

_YOLO_FORMATS = {"keypoints": "yolo-pose", "outlines": "yolo-seg", "rotated boxes": "yolo-obb"}


def write_labels(labels: LabelSet, path: Path | str, format: str) -> list[str]:
    """Write one label set.

    Args:
        labels: The labels to write.
        path: With the suffix of a single-file format, a file that refers to the images where they
            are. Otherwise a new or empty directory, which gets copies of the images.
        format: "yolo", or a key of `formats.WRITERS`.

    Returns:
        A note for each thing that the format cannot hold.
    """
    return write_splits({"train": labels}, Path(path), format)


def write_splits(splits: Mapping[str, LabelSet], path: Path, format: str) -> list[str]:
    """Write like `write_labels`, with a subdirectory of `path` for each of several splits."""
    is_used = path.exists() and (path.is_file() or any(path.iterdir()))
    if is_used and not is_file_output(path, format):
        raise MmfishError(f"{path} exists already. Name a new or an empty directory.")
    with write_atomically(path.absolute()) as scratch_path:
        notes = stage_splits(splits, path, format, scratch_path)
        if (frame_directory := get_frame_directory(scratch_path)).exists():
            if (final_directory := get_frame_directory(path)).exists():
                raise MmfishError(f"{final_directory} exists already, so it cannot hold frames.")
            frame_directory.rename(final_directory)
    return notes


def is_file_output(path: Path, format: str) -> bool:
    """Return whether `path` becomes a single label file in `format`, not a directory."""
    writer = WRITERS.get(normalize_format_name(format))
    label_file = writer.label_file if writer else ""
    return bool(label_file) and path.suffix.lower() == Path(label_file).suffix


def get_frame_directory(label_file: Path) -> Path:
    """Return the directory for the video frames that a single label file needs as images."""
    return label_file.with_name(f"{label_file.stem}_frames")


def stage_splits(
    splits: Mapping[str, LabelSet],
    path: Path,
    format: str,
    scratch_path: Path,
    create_val: bool = False,
) -> list[str]:
    """Write an output that is valid once it is moved from `scratch_path` to `path`.

    Args:
        splits: Label sets by split name.
        path: The final file or directory.
        format: "yolo", or a key of `formats.WRITERS`.
        scratch_path: A path with the name of `path`, in an empty directory. For a single file,
            `get_frame_directory(scratch_path)` may also be written.
        create_val: If the format requires a val split and there is none, split train.

    Returns:
        A note for each thing that the format cannot hold.
    """
    splits = {split: trace_mask_files(labels) for split, labels in splits.items()}
    features = sum((count_features(labels) for labels in splits.values()), Counter())
    name = normalize_format_name(format)
    if name == "yolo":
        name = next((kind for key, kind in _YOLO_FORMATS.items() if features[key]), "yolo-box")
    writer = WRITERS[name]
    if writer.required_feature and not features[writer.required_feature]:
        raise MmfishError(
            f"The {name} format needs {writer.required_feature}, and these labels have none."
        )
    notes = [
        f"{name} cannot hold {feature}: {count:,} left out."
        for feature, count in features.items()
        if feature not in writer.features
    ]
    if is_file_output(path, format):
        labels, *others = splits.values()
        if others:
            raise MmfishError(
                f"{labels.source} is one of the splits {', '.join(splits)}, which one file would "
                "mix. Name a directory to write to, or convert one split."
            )
        if is_model_labeled(labels) and name != "coco":
            notes.append(f"{path.name} cannot hold the note that its labels are model-labelled.")
        return notes + _write_file(labels, scratch_path, path, writer)

    directories, image_names = {}, {}
    for split, labels in splits.items():
        subdirectory = "" if list(splits) == ["train"] else split
        directories[split] = scratch_path / subdirectory
        frames = _copy_images(labels.frames, directories[split] / writer.image_directory)
        image_names[split] = {frame.id: frame.path.name for frame in frames}
        base = (path / subdirectory).resolve() if writer.reads_video else Path()
        names = [(base / writer.image_directory / frame.path.name).as_posix() for frame in frames]
        target = directories[split] / writer.label_file
        notes += _run_writer(writer, replace(labels, frames=frames), names, target)
        if is_model_labeled(labels) and name != "coco":
            (directories[split] / PROVENANCE_FILE).write_text(f"{labels.description}\n", "utf-8")
    if name.startswith("yolo"):
        from mmfish.io.labels.yolo_writer import declare_splits

        train_and_val = None
        if create_val and "train" in splits and "val" not in splits:
            with suppress(MmfishError):  # only one distinct image, which declare_splits notes
                train_and_val = [
                    [image_names["train"][frame.id] for frame in side.frames]
                    for side in split_labels(splits["train"], leave_gap=False)
                ]
        notes += declare_splits(scratch_path, directories, train_and_val)
    return list(dict.fromkeys(notes))


def count_features(labels: LabelSet) -> Counter[str]:
    """Count each feature of `labels` that some format cannot hold."""
    fish, skeleton = labels.concatenate_fish(), labels.skeleton
    outlined = (index for index, outline in enumerate(fish.outlines) if outline)
    has_point_names = skeleton.names != Skeleton.create_unnamed(len(skeleton)).names
    counts = {
        "keypoints": fish.labeled.sum(),
        "point names": len(skeleton) if has_point_names else 0,
        "hidden flags": (fish.visibility == HIDDEN).sum(),
        "edges": len(skeleton.edges),
        "left and right pairs": len(skeleton.pairs),
        "boxes": np.isfinite(fish.boxes[:, 0]).sum(),
        "rotated boxes": np.isfinite(fish.rotated_boxes[:, 0]).sum(),
        "outlines": sum(get_labeled_corners(fish, index) is None for index in outlined),
        "areas": np.isfinite(fish.areas).sum(),
        "species": 0 if labels.categories == ("fish",) else len(labels.categories),
        "tracks": len(np.unique(fish.track_ids[fish.track_ids >= 0])),
        "crowd regions": fish.crowd.sum(),
        "scores": np.isfinite(fish.scores).sum(),
        "scales": sum(frame.mm_per_px is not None for frame in labels.frames),
    }
    return Counter({feature: int(count) for feature, count in counts.items() if count})


def _write_file(labels: LabelSet, scratch_path: Path, path: Path, writer: Writer) -> list[str]:
    readable_suffixes = VIDEO_SUFFIXES if writer.reads_video else frozenset()
    video_frames = [
        frame
        for frame in labels.frames
        if frame.video_index is not None and frame.path.suffix.lower() not in readable_suffixes
    ]
    if video_frames:
        extracted = {
            frame.id: replace(frame, path=get_frame_directory(path) / frame.path.name)
            for frame in _copy_images(video_frames, get_frame_directory(scratch_path))
        }
        labels = replace(labels, frames=[extracted.get(frame.id, frame) for frame in labels.frames])
    directory = path.parent.resolve()
    paths = (resolve_parent(frame.path) for frame in labels.frames)
    names = [
        image.as_posix() if writer.reads_video else format_relative_path(image, directory)
        for image in paths
    ]
    return _run_writer(writer, labels, names, scratch_path)


def _run_writer(
    writer: Writer, labels: LabelSet, image_names: list[str], target: Path
) -> list[str]:
    """Remove the fish that the format cannot represent, and call its writer function."""
    frames, skipped_count = [], 0
    for frame in labels.frames:
        fish = frame.fish if "crowd regions" in writer.features else frame.fish[~frame.fish.crowd]
        if writer.required_feature == "keypoints" and "boxes" not in writer.features:
            has_keypoints = fish.labeled.any(axis=1)
            fish = fish[has_keypoints]
            skipped_count += int((~has_keypoints).sum())
        if writer.needs_size and not frame.width:
            raise MmfishError(f"This format needs the size of {frame.path.name}, which is missing.")
        frames.append(replace(frame, fish=fish))
    write_files = getattr(import_module(f"{__package__}.{writer.module}"), writer.function)
    notes = write_files(replace(labels, frames=frames), image_names, target)
    if skipped_count:
        notes.insert(0, f"{skipped_count:,} fish have no keypoints, and are left out.")
    return notes


def _copy_images(frames: list[Frame], directory: Path) -> list[Frame]:
    """Save each frame in `directory` under a unique stem, and return the frames' new records."""
    directory.mkdir(parents=True, exist_ok=True)
    decoded_frames = read_frames(frame for frame in frames if frame.video_index is not None)
    used_stems = {"classes", "readme"}  # classes.txt and readme.txt are not read as labels
    saved_frames = []
    for frame in frames:
        stem, suffix = frame.path.stem.lstrip("."), frame.path.suffix
        if frame.video_index is not None:
            stem, suffix = f"{stem}_{frame.video_index:06d}", ".png"
        while normalize_name(stem) in used_stems:
            stem = f"{stem}_{frame.id}"
        used_stems.add(normalize_name(stem))
        path = directory / f"{stem}{suffix}"
        if frame.video_index is not None:
            pixels = next(decoded_frames)
            if isinstance(pixels, np.ndarray):
                write_image(path, pixels)
            elif frame.path.exists():
                raise pixels
        elif frame.path.exists():
            shutil.copyfile(frame.path, path)
        saved_frames.append(replace(frame, path=path, video_index=None))
    return saved_frames
