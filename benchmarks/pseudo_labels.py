"""Scores the output of `mmfish label` against a labeled set, pairing images by name.

python benchmarks/pseudo_labels.py LABELS [--images N] [--keep DIR] [OPTIONS OF mmfish label]
python benchmarks/pseudo_labels.py LABELS --scored DIR

LABELS may be `top` or `side`, for a rendered clip of that view.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from mmfish.autolabel.clips import format_image_name
from mmfish.geometry.outlines import fill_outline
from mmfish.io.labels import read_labels
from mmfish.io.labels.masks import trace_mask_files
from mmfish.io.masks import read_mask
from mmfish.io.media.images import write_image
from mmfish.shape import infer_skeleton
from mmfish.structures import Fish, Frame, LabelSet
from mmfish.synthetic import render_clip

MATCH_IOU = 0.5
Ends = tuple[int, int] | None  # the indices of the labeled head and tail keypoints


def match_one_to_one(costs: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = linear_sum_assignment(np.where(costs <= limit, costs, 1e6))
    matched = costs[rows, columns] <= limit
    return rows[matched], columns[matched]


def compute_headings(fish: Fish, ends: tuple[int, int]) -> np.ndarray:
    return fish.keypoints[:, ends[0]] - fish.keypoints[:, ends[1]]


def is_in_crowd(points: np.ndarray, frame: Frame) -> np.ndarray:
    boxes = frame.fish.boxes[frame.fish.crowd]
    inside = (points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])
    return inside.all(axis=2).any(axis=1)


def score_keypoints(pairs: list[tuple[Frame, Frame]], ends: Ends, pixels: float) -> None:
    """Print recall and precision. A match is within `pixels` and has the correct direction.

    Unmatched predictions in a crowd region, and labels without a head or tail, are in_crowd_count.
    """
    for name in ("head", "center") if ends else ("center",):
        match_count = reversed_count = prediction_count = target_count = 0
        for predicted_frame, target_frame in pairs:
            predictions, targets = (
                predicted_frame.fish[~predicted_frame.fish.crowd],
                target_frame.fish[~target_frame.fish.crowd],
            )
            predicted, expected = (
                predictions.keypoints.mean(axis=1),
                np.nanmean(targets.keypoints, axis=1),
            )
            is_ignored = is_in_crowd(predicted, target_frame)
            if name == "head":
                predicted, expected = predictions.keypoints[:, 0], targets.keypoints[:, ends[0]]
            rows, columns = match_one_to_one(
                np.linalg.norm(predicted[:, None] - expected, axis=2), pixels
            )
            dots, has_ends = np.ones(len(rows)), np.ones(len(targets), bool)
            if ends:
                dots = (
                    compute_headings(predictions, (0, -1))[rows]
                    * compute_headings(targets, ends)[columns]
                ).sum(axis=1)
                has_ends = targets.labeled[:, ends].all(axis=1)
            is_ignored[rows] = ~has_ends[columns]
            match_count, reversed_count = (
                match_count + (dots > 0).sum(),
                reversed_count + (dots <= 0).sum(),
            )
            prediction_count, target_count = (
                prediction_count + (~is_ignored).sum(),
                target_count + has_ends.sum(),
            )
        print(
            f"{name} within {pixels:g} px: "
            f"recall {match_count / target_count:.3f} of {target_count}, precision "
            f"{match_count / max(prediction_count, 1):.3f} of {prediction_count}, "
            f"{reversed_count if ends else '?'} reversed"
        )


def score_masks(pairs: list[tuple[Frame, Frame]], ends: Ends) -> None:
    """Print recall and precision at MATCH_IOU, and direction if the labels have keypoints."""
    ious, is_oriented, image_ious, prediction_count, target_count, in_crowd_count = (
        [],
        [],
        [],
        0,
        0,
        0,
    )
    for predicted_frame, target_frame in pairs:
        predictions, targets = (
            predicted_frame.fish[~predicted_frame.fish.crowd],
            target_frame.fish[~target_frame.fish.crowd],
        )
        predicted, expected = (
            np.array(
                [fill_outline(o, target_frame.width, target_frame.height) for o in fish.outlines],
                np.float32,
            ).reshape(len(fish), target_frame.width * target_frame.height)
            for fish in (predictions, targets)
        )
        intersections = predicted @ expected.T
        overlaps = intersections / (predicted.sum(1)[:, None] + expected.sum(1) - intersections)
        rows, columns = match_one_to_one(1 - overlaps, 1 - MATCH_IOU)
        ious += overlaps[rows, columns].tolist()
        prediction_count, target_count = (
            prediction_count + len(predictions),
            target_count + len(targets),
        )
        in_crowd_count += np.delete(
            is_in_crowd((targets.boxes[:, :2] + targets.boxes[:, 2:]) / 2, predicted_frame), columns
        ).sum()
        predicted_mask, target_mask = read_mask(predicted_frame), read_mask(target_frame)
        image_ious.append(
            (predicted_mask & target_mask).sum() / (predicted_mask | target_mask).sum()
        )
        if ends:
            dots = (
                compute_headings(predictions, (0, -1))[rows]
                * compute_headings(targets, ends)[columns]
            ).sum(axis=1)
            is_oriented += (dots[np.isfinite(dots)] > 0).tolist()
    print(
        f"outlines: recall {len(ious) / target_count:.3f} of {target_count}, precision "
        f"{len(ious) / max(prediction_count, 1):.3f} of {prediction_count}, "
        f"mean IoU of the matched {np.mean(ious):.3f}, "
        f"of entire images {np.mean(image_ious):.3f}; "
        f"{in_crowd_count} of the {target_count - len(ious)} missed lie in crowd regions"
    )
    if is_oriented:
        print(f"correct direction: {np.mean(is_oriented):.3f} of {len(is_oriented)}")


def render_labels(view: str, directory: Path) -> LabelSet:
    clip = render_clip((640, 400), view, 6, (50, 90), frames=120, seed=11)
    frames = []
    for index in range(0, len(clip), 3):
        frames.append(Frame(directory / f"{index}.jpg", *clip.size, clip[index].fish, index))
        write_image(frames[-1].path, clip[index].pixels)
    return LabelSet(directory, clip[0].skeleton, frames)


def score_labels(labels: LabelSet, targets: LabelSet, pixels: float) -> None:
    by_name = {format_image_name(frame): frame for frame in trace_mask_files(targets).frames}
    pairs = [(frame, by_name[frame.path.name]) for frame in labels.frames]
    ends = None
    if len(targets.skeleton) > 1:
        skeleton = infer_skeleton(targets)
        ends = skeleton.head, skeleton.tail
    if len(targets.skeleton):
        score_keypoints(pairs, ends, pixels)
    if any(any(target_frame.fish.outlines) for _, target_frame in pairs):
        score_masks(pairs, ends)


def run_label_command(frames: list[Frame], out: Path, options: list[str]) -> None:
    """Run `mmfish label` on the images, without their labels, and print its time."""
    command = [sys.executable, "-m", "mmfish", "label", *dict.fromkeys(f.path for f in frames)]
    start = time.perf_counter()
    subprocess.run([*command, "--out", out, "--frames", str(len(frames)), *options], check=True)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    count = len(read_labels(out).frames)
    print(
        f"{count} frames, start-up included: {seconds / count:.3f} s a frame, "
        f"{(usage.ru_utime + usage.ru_stime) / count:.3f} processor seconds"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("labels")
    parser.add_argument("--images", type=int, help="Use only the first N images.")
    parser.add_argument("--pixels", type=float, default=12)
    parser.add_argument("--keep", type=Path, help="The output directory.")
    parser.add_argument("--scored", type=Path, help="Labels of an earlier run.")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        is_view = arguments.labels in ("top", "side")
        source = arguments.labels
        targets = render_labels(source, Path(temporary, "clip")) if is_view else read_labels(source)
        targets.frames = targets.frames[: arguments.images]
        out = arguments.scored or arguments.keep or Path(temporary, "labels")
        if not arguments.scored:
            run_label_command(targets.frames, out, options)
        score_labels(read_labels(out), targets, arguments.pixels)
