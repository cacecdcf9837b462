"""Measures the recall of `mmfish check` on injected errors, and the time to load and check.

python benchmarks/labels.py mistakes LABELS
python benchmarks/labels.py scale LABELS
"""

import argparse
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from mmfish.checking.splits import check_splits
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.images import read_image
from mmfish.shape import infer_skeleton
from mmfish.structures import LabelSet, Skeleton

ErrorInjector = Callable[[np.ndarray, Skeleton, np.random.Generator], None]


def shuffle_keypoints(points: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> None:
    labeled = np.flatnonzero(np.isfinite(points[:, 0]))
    points[labeled] = points[rng.permutation(labeled)]


def swap_head_and_tail(points: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> None:
    ends = [skeleton.head, skeleton.tail]
    points[ends] = points[ends[::-1]]


def displace_keypoint(points: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> None:
    """Move one keypoint by half the fish's length."""
    length = np.linalg.norm(points[skeleton.head] - points[skeleton.tail])
    angle = rng.uniform(0, 2 * np.pi)
    point = rng.choice(np.flatnonzero(np.isfinite(points[:, 0])))
    points[point] += 0.5 * length * np.array([np.cos(angle), np.sin(angle)])


def evaluate_error_detection(path: Path, inject_error: ErrorInjector, fraction: float) -> str:
    labels, rng = read_labels(path), np.random.default_rng(0)
    skeleton = infer_skeleton(labels)
    corrupted, clean = set(), set()
    for frame in labels.frames:
        for row, labeled in enumerate(frame.fish.labeled):
            has_ends = labeled[[skeleton.head, skeleton.tail]].all()
            if (
                labeled.any()
                and (has_ends or inject_error is shuffle_keypoints)
                and rng.random() < fraction
            ):
                inject_error(frame.fish.keypoints[row], skeleton, rng)
                corrupted.add((frame.id, row))
            elif labeled.any():
                clean.add((frame.id, row))
    findings = check_splits({"train": labels}).findings
    flagged = {(f.frame.id, f.fish): f.kind for f in findings if f.frame}
    detected = [flagged[fish] for fish in corrupted if fish in flagged]
    kind = max(set(detected), key=detected.count, default="")
    return (
        f"{inject_error.__name__:>18} {fraction:.0%}: "
        f"detected {len(detected) / len(corrupted):.1%} of {len(corrupted)} "
        f"({detected.count(kind) / len(corrupted):.1%} as {kind}), "
        f"flagged {len(clean & flagged.keys()) / len(clean):.2%} of {len(clean)} clean"
    )


def benchmark_checks(path: Path) -> None:
    for fraction in (0.1, 0.2, 0.3):
        print(evaluate_error_detection(path, shuffle_keypoints, fraction))
    for inject_error in (swap_head_and_tail, displace_keypoint):
        print(evaluate_error_detection(path, inject_error, 0.1))


def repeat_labels(labels: LabelSet, count: int, directory: Path) -> LabelSet:
    """Repeat the frames, copying each image to a new file, until there are `count` fish."""
    directory.mkdir()
    frames, total = [], 0
    while total < count:
        frame = labels.frames[len(frames) % len(labels.frames)]
        path = directory / f"{len(frames)}{frame.path.suffix}"
        shutil.copyfile(frame.path, path)
        frames.append(replace(frame, path=path, id=len(frames)))
        total += len(frame.fish)
    return replace(labels, frames=frames)


def time_call(function: Callable, *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def benchmark_scaling(path: Path) -> None:
    labels = read_labels(path)
    paths = [frame.path for frame in labels.frames[:200]]
    pairs = [(time_call(read_image, path), time_call(cv2.imread, str(path))) for path in paths]
    print("read_image {:.2f} ms, cv2.imread {:.2f} ms".format(*1e3 * np.median(pairs, axis=0)))
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as temporary:
            large = repeat_labels(labels, count, Path(temporary, "images"))
            for format_, name in (("coco", "a.json"), ("yolo", "b"), ("deeplabcut", "c")):
                write_labels(large, Path(temporary, name), format_)
                seconds = time_call(read_labels, Path(temporary, name))
                print(f"{count:>7} fish, {len(large.frames)} images: {format_} in {seconds:.2f} s")
            print(f"{count:>7} fish: check in {time_call(check_splits, {'train': large}):.2f} s")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{count:>7} fish: peak memory {peak:.0f} MB, writing included")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["mistakes", "scale"])
    parser.add_argument("labels", type=Path)
    arguments = parser.parse_args()
    benchmarks = {"mistakes": benchmark_checks, "scale": benchmark_scaling}
    benchmarks[arguments.benchmark](arguments.labels)
