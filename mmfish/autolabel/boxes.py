"""Adds an outline and midline keypoints to each labeled box, and keeps all that was labeled.

The thresholds in this module were chosen empirically.
"""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mmfish.autolabel.clips import FramePosition
from mmfish.autolabel.features import SKELETON, BodyFeatures, create_outlined_fish, extract_features
from mmfish.autolabel.pipeline import LabelingResult
from mmfish.autolabel.scoring import score_pseudo_labels
from mmfish.autolabel.workspace import FrameResult, Workspace
from mmfish.errors import MmfishError
from mmfish.geometry.polylines import compute_polygon_area
from mmfish.io.files import get_file_version
from mmfish.io.labels import read_all_splits
from mmfish.io.labels.export import stage_splits
from mmfish.io.media.frames import read_frames
from mmfish.io.media.listing import MEDIA_SUFFIXES
from mmfish.progress import show_progress
from mmfish.structures import Fish, Frame, LabelSet, Problem, sample_evenly

logger = logging.getLogger(__name__)

# Maps an (H, W, 3) image and (N, 4) boxes to each box's (P, 2) outline or None, and its quality.
BoxOutliner = Callable[[np.ndarray, np.ndarray], list[tuple[np.ndarray | None, float]]]

_MIN_DIRECTION_CONFIDENCE = 0.5  # below it, a fish gets no keypoints: odds of 3 to 1


def read_box_splits(paths: list[Path], is_required: bool) -> dict[str, LabelSet] | None:
    """Return the splits of the input if it is one label set of boxes, otherwise None.

    Args:
        paths: The inputs of `label`.
        is_required: Raise MmfishError instead of returning None, and accept a set with keypoints.
    """
    try:
        if len(paths) != 1 or paths[0].suffix.lower() in MEDIA_SUFFIXES:
            raise MmfishError("The boxes route takes one label file or directory.")
        splits = read_all_splits(paths[0])
        fish = Fish.concatenate([split.concatenate_fish() for split in splits.values()])
        if not _needs_outline(fish).any():
            raise MmfishError(f"{paths[0]} has no upright box that lacks an outline.")
    except MmfishError:
        if is_required:
            raise
        return None
    return splits if is_required or not fish.labeled.any() else None


def compute_box_signature(splits: Mapping[str, LabelSet]) -> str:
    """Hash the images and the boxes, on which the stored results depend."""
    digest = hashlib.sha256()
    for name, split in splits.items():
        for frame in split.frames:
            version = get_file_version(frame.path)
            digest.update(ascii((name, frame.path.absolute(), frame.video_index, version)).encode())
            digest.update(frame.fish.boxes.tobytes() + _needs_outline(frame.fish).tobytes())
    return digest.hexdigest()


def label_boxes(
    splits: Mapping[str, LabelSet],
    frame_count: int | None,
    load_outliner: Callable[[], BoxOutliner],
    workspace: Workspace,
    segmenter: str,
) -> LabelingResult:
    """Outline the boxes of `frame_count` evenly spaced frames, or of all, and write every frame."""
    frames = {
        (split_index, index): frame
        for split_index, split in enumerate(splits.values())
        for index, frame in enumerate(split.frames)
    }
    positions = [position for position in frames if _needs_outline(frames[position].fish).any()]
    positions = [positions[i] for i in sample_evenly(len(positions), frame_count or len(positions))]
    problems = [problem for split in splits.values() for problem in split.problems]
    problems += _outline_frames({p: frames[p] for p in positions}, load_outliner, workspace)
    results = {p: workspace.load_result(p) for p in positions if workspace.has_result(p)}
    if not results:
        raise MmfishError(problems[-1])

    first = next(iter(splits.values()))
    has_keypoints = any(frame.fish.labeled.any() for frame in frames.values())
    if not has_keypoints:
        frames = {position: _clear_keypoints(frame) for position, frame in frames.items()}
    for position, added in zip(results, _orient_fish(list(results.values())), strict=True):
        fish = _merge_fish(frames[position].fish, added, has_keypoints)
        frames[position] = replace(frames[position], fish=fish)
    labeled_splits = {
        name: replace(
            split,
            skeleton=first.skeleton if has_keypoints else SKELETON,
            frames=[frames[split_index, index] for index in range(len(split.frames))],
            description=f"Model-labelled by mmfish label, from boxes with {segmenter}.",
        )
        for split_index, (name, split) in enumerate(splits.items())
    }
    with TemporaryDirectory(dir=workspace.work_directory) as scratch_directory:
        stage_splits(labeled_splits, workspace.directory, "coco", Path(scratch_directory))
        shutil.copytree(
            scratch_directory, workspace.directory, copy_function=os.replace, dirs_exist_ok=True
        )
    shutil.rmtree(workspace.work_directory)
    labels = replace(next(iter(labeled_splits.values())), frames=list(frames.values()))
    fish = labels.concatenate_fish()
    logger.info(
        "%d of %d fish have an outline, and %d have keypoints. The others keep their boxes.",
        sum(map(bool, fish.outlines[~fish.crowd])),
        np.count_nonzero(~fish.crowd),
        fish.labeled.any(axis=1).sum(),
    )
    return LabelingResult(labels, {"boxes": len(results)}, list(problems))


def _needs_outline(fish: Fish) -> np.ndarray:
    has_outline = np.array(list(map(bool, fish.outlines)), bool)
    return np.isfinite(fish.boxes).all(axis=1) & ~fish.crowd & ~has_outline


def _outline_frames(
    frames: dict[FramePosition, Frame],
    load_outliner: Callable[[], BoxOutliner],
    workspace: Workspace,
) -> list[Problem]:
    """Save a result for each frame that has none. Its rows are the fish that need an outline."""
    pending = [position for position in frames if not workspace.has_result(position)]
    outline_boxes, problems = load_outliner(), []
    decoded = zip(pending, read_frames(frames[position] for position in pending), strict=True)
    with show_progress("Outlining boxes") as report:
        for count, (position, pixels) in enumerate(decoded, len(frames) - len(pending) + 1):
            if isinstance(pixels, MmfishError):
                problems.append(Problem(str(pixels), "unreadable_input", frames[position].path))
                continue
            boxed = frames[position].fish[_needs_outline(frames[position].fish)]
            masks = outline_boxes(pixels, boxed.boxes)
            rows = [row for row, (outline, _) in enumerate(masks) if outline is not None]
            outlines = [outline for outline, _ in masks if outline is not None]
            outlined, features = extract_features(
                create_outlined_fish(outlines, [masks[row][1] for row in rows]), pixels, {}
            )
            fish = Fish.create(
                np.full((len(boxed), len(SKELETON), 2), np.nan), categories=boxed.categories
            )
            for name in ("keypoints", "visibility", "outlines", "scores"):
                getattr(fish, name)[rows] = getattr(outlined, name)
            if workspace.positions is None:
                workspace.begin_run(list(frames))
            size = pixels.shape[1], pixels.shape[0]
            workspace.save_result(position, FrameResult("boxes", size, fish, features))
            report(count / len(frames), f"{count} of {len(frames)} frames")
    return problems


def _orient_fish(results: list[FrameResult]) -> list[Fish]:
    """Order the keypoints head first, and remove those of atypical shapes or unclear direction."""
    fish = Fish.concatenate([result.fish for result in results])
    rows = np.flatnonzero(list(map(bool, fish.outlines)))
    features = BodyFeatures.concatenate([result.features for result in results if result.features])
    scores = score_pseudo_labels(
        fish[rows], features, fish.categories[rows], np.zeros(len(rows), bool)
    )
    reversed_rows = rows[scores.head_log_odds < 0]
    fish.keypoints[reversed_rows] = fish.keypoints[reversed_rows, ::-1]
    is_unclear = scores.crowd | (scores.direction_confidence < _MIN_DIRECTION_CONFIDENCE)
    fish.keypoints[rows[is_unclear | features.is_cut]] = np.nan
    fish.scores[rows] = (scores.quality * scores.direction_confidence).round(3)
    fish = Fish.create(fish.keypoints, outlines=list(fish.outlines), scores=fish.scores)
    ends = np.cumsum([len(result.fish) for result in results])
    return [fish[end - len(result.fish) : end] for result, end in zip(results, ends, strict=True)]


def _clear_keypoints(frame: Frame) -> Frame:
    """Give the fish of `frame` the unlabeled keypoints of SKELETON."""
    empty = Fish.create(np.full((len(frame.fish), len(SKELETON), 2), np.nan))
    fish = replace(frame.fish, keypoints=empty.keypoints, visibility=empty.visibility)
    return replace(frame, fish=fish)


def _merge_fish(labeled: Fish, added: Fish, keep_keypoints: bool) -> Fish:
    """Return a copy of `labeled` with the new outlines, whose rows are those that needed one."""
    has_outline = np.array(list(map(bool, added.outlines)), bool)
    rows, added = np.flatnonzero(_needs_outline(labeled))[has_outline], added[has_outline]
    fish = labeled[np.arange(len(labeled))]
    fish.outlines[rows] = added.outlines
    fish.areas[rows] = [compute_polygon_area(polygon) for [polygon] in added.outlines]
    if not keep_keypoints:
        fish.keypoints[rows], fish.visibility[rows] = added.keypoints, added.visibility
        fish.scores[rows] = added.scores * np.nan_to_num(fish.scores[rows], nan=1)
    return fish
