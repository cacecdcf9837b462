"""The stages of `label`: select frames, predict their fish, and score them together."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from mmfish.autolabel.clips import ClipSet, FramePosition
from mmfish.autolabel.features import BodyFeatures, extract_features
from mmfish.autolabel.routes import Predictor, RouteSelector
from mmfish.autolabel.scoring import PseudoLabelScores, score_pseudo_labels
from mmfish.autolabel.workspace import FrameResult, Workspace
from mmfish.errors import MmfishError
from mmfish.inference.workers import Workers, count_usable_cores
from mmfish.io.media.frames import format_frame_name
from mmfish.progress import show_progress
from mmfish.structures import Frame, LabelSet, Problem

logger = logging.getLogger(__name__)

# Returns updated scores, or None to keep them. Its last argument is the routes that were used.
Verifier = Callable[[LabelSet, PseudoLabelScores, Collection[str]], PseudoLabelScores | None]

_NEIGHBOR_OFFSETS = 1, 4  # frames; for low and for high frame rates


@dataclass
class LabelingResult:
    """What `label` wrote."""

    labels: LabelSet
    routes: dict[str, int]  # the number of frames that each route labeled
    problems: list[str]  # one for each input that cannot be read


def label_clips(
    clips: ClipSet,
    frame_count: int,
    selector: RouteSelector,
    workspace: Workspace,
    verify: Verifier,
) -> LabelingResult:
    """Label at most `frame_count` frames, continuing the run that `workspace` holds."""
    positions = workspace.positions
    if positions is None:
        with show_progress("Choosing frames") as report:
            positions = clips.select_frames(frame_count, lambda fraction: report(fraction, ""))
    else:
        logger.info("resuming after %d frames", sum(map(workspace.has_result, positions)))
    logger.info("frames: %s of %s", f"{len(positions):,}", f"{len(clips):,}")
    names = dict(zip(positions, clips.assign_image_names(positions), strict=True))
    _predict_frames(clips, names, selector, workspace)

    results = {
        position: workspace.load_result(position)
        for position in positions
        if workspace.has_result(position)
    }
    if not results:
        raise MmfishError(next(iter(clips.problems), "No frame could be labelled."))
    frames = [
        Frame(workspace.images_directory / names[position], *size, fish, clips[position].id)
        for position, (_, size, fish, _) in results.items()
    ]
    labels = selector.create_label_set(workspace.directory, frames)
    routes = dict(Counter(result.route for result in results.values()))
    metadata: dict[str, Any] = {"routes": routes, **selector.get_provenance(routes)}
    if scores := _score_results(labels, results):
        verified = verify(labels, scores, routes)
        metadata["checked_by_a_model"] = verified is not None
        labels = (verified or scores).apply_to(labels)
    if labels.concatenate_fish().crowd.all():
        workspace.discard_run(frame.path for frame in frames)
        advice = (
            'route="zero-shot" (--route zero-shot)'
            if "background" in routes
            else "a lower min_score (--min-score)"
        )
        raise MmfishError(f"No fish was found in {len(frames)} frames. Try {advice}.")
    workspace.finish_run(labels, metadata)
    return LabelingResult(labels, routes, list(dict.fromkeys(clips.problems)))


def _predict_frames(
    clips: ClipSet, names: dict[FramePosition, str], selector: RouteSelector, workspace: Workspace
) -> None:
    """Save the image and the result of each selected frame that has none yet."""
    pending = [position for position in names if not workspace.has_result(position)]
    done_count = len(names) - len(pending)
    workers = Workers(count_usable_cores())
    with show_progress("Labelling") as report:
        for clip_index, group in groupby(pending, key=lambda position: position[0]):
            clip, positions = clips.clips[clip_index], list(group)
            route, predict = selector.select_predictor(clip)
            # Photos from a moving camera may show different fish, which would appear as motion.
            offsets = _NEIGHBOR_OFFSETS if clip.is_video or route == "background" else ()
            decoded = clip.read_with_neighbors([index for _, index in positions], offsets)
            tasks = (partial(_label_frame, route, predict, *images) for images in decoded)
            # The zero-shot models use every core for one frame, and need its memory only once.
            outcomes = (
                (task() for task in tasks) if route == "zero-shot" else workers.run_tasks(tasks)
            )
            for position, (pixels, result) in zip(positions, outcomes, strict=True):
                frame = clips[position]
                done_count += 1
                if isinstance(pixels, MmfishError):
                    clips.problems.append(Problem(str(pixels), "unreadable_input", frame.path))
                    continue
                if result is None:
                    logger.info(
                        "left out: %s differs from the background", format_frame_name(frame)
                    )
                    continue
                if workspace.positions is None:
                    workspace.begin_run(list(names))
                workspace.save_image(names[position], frame, pixels)
                workspace.save_result(position, result)
                report(done_count / len(names), f"{done_count} of {len(names)} frames")


def _label_frame(
    route: str,
    predict: Predictor,
    pixels: np.ndarray | MmfishError,
    neighbors: dict[int, np.ndarray],
) -> tuple[np.ndarray | MmfishError, FrameResult | None]:
    """Return `pixels` with their result, or with None if they cannot be labeled."""
    if isinstance(pixels, MmfishError) or (fish := predict(pixels)) is None:
        return pixels, None
    features = None
    if not fish.keypoints.shape[1]:
        fish, features = extract_features(fish, pixels, neighbors)
    return pixels, FrameResult(route, (pixels.shape[1], pixels.shape[0]), fish, features)


def _score_results(
    labels: LabelSet, results: dict[FramePosition, FrameResult]
) -> PseudoLabelScores | None:
    """Score each fixed camera's fish as one population. Return None for a keypoint model."""
    features = [result.features for result in results.values() if result.features]
    if not features:
        return None
    counts = [len(result.fish) for result in results.values()]
    routes = np.repeat([result.route for result in results.values()], counts)
    clip_indices = np.repeat([clip_index for clip_index, _ in results], counts)
    groups = np.where(routes == "background", clip_indices, -1)
    return score_pseudo_labels(
        labels.concatenate_fish(), BodyFeatures.concatenate(features), groups, routes != "zero-shot"
    )
