"""A keypoint model's AP on resized validation frames, and its detections in scenes without fish."""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2

import mmfish
from mmfish.inference.keypoint_predictor import MIN_SCORE
from mmfish.io.labels import read_labels
from mmfish.io.media.frames import read_frame
from mmfish.metrics.keypoints import Matches, match_fish, summarize_matches


def compute_resized_ap(model, frames, factor: float) -> float:
    matches, interpolation = [], cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    for frame in frames:
        pixels = cv2.resize(
            read_frame(frame), None, fx=factor, fy=factor, interpolation=interpolation
        )
        fish = model.predict_fish(pixels, MIN_SCORE)
        fish = replace(fish, keypoints=fish.keypoints / factor, boxes=fish.boxes / factor)
        matches.append(match_fish(fish, frame.fish))
    return summarize_matches(Matches.concatenate(matches))["AP"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("val", type=Path, help="labels with the model's keypoints, in its order")
    parser.add_argument("empty", type=Path, help="a directory of images without fish")
    parser.add_argument("--factors", type=float, nargs="+", default=[0.4, 1, 2.5])
    args = parser.parse_args()
    model, frames = mmfish.load(args.model), read_labels(args.val).frames
    for factor in args.factors:
        print(f"AP at {factor:g} times the size: {compute_resized_ap(model, frames, factor):.3f}")
    results = list(model.iter_predictions(args.empty))
    print(
        f"{sum(map(len, results))} fish in {len(results)} empty scenes, "
        f"{sum(fish.unfamiliar.sum() for fish in results)} of them flagged"
    )
