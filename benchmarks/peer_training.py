"""Arguments, flipping, schedule and result files of the scripts that train other models."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mmfish.io.media.frames import read_frame
from mmfish.shape import fit_shape_model, infer_skeleton
from mmfish.shape.skeleton_inference import can_mirror
from mmfish.structures import LabelSet

THREAD_COUNT = 2
MIN_SCORE = 0.001
MAX_FISH = 80

# From an RGB image to (N, K, 2) keypoints and (N,) scores.
Predictor = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("train", type=Path, help="labels in any format that mmfish reads")
    parser.add_argument("val", type=Path)
    parser.add_argument("--minutes", type=float, required=True, help="excludes start-up")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--imgsz", type=int, default=640, help="a frame's long side, in pixels")
    parser.add_argument("--device", default="cpu")
    return parser.parse_args()


def find_flip_indices(labels: LabelSet) -> list[int] | None:
    """Return the keypoint order after a flip, or None if mmfish would not flip these images."""
    skeleton, keypoints = infer_skeleton(labels), labels.concatenate_fish().keypoints
    is_valid = can_mirror(fit_shape_model(keypoints, skeleton), keypoints)
    return skeleton.flip_indices if is_valid else None


def compute_learning_rate_factor(progress: float) -> float:
    """Return the fraction of the peak learning rate at the elapsed time fraction `progress`."""
    return float(np.interp(progress, [0, 0.05, 1], [0.02, 1, 0.01]))


def write_results(predict: Predictor, labels: LabelSet, path: Path) -> None:
    """Predict each frame of `labels`, and write a COCO results list."""
    results = []
    for frame in labels.frames:
        keypoints, scores = predict(read_frame(frame))
        results += [
            {
                "image_id": frame.id,
                "category_id": labels.category_ids[0],
                "keypoints": np.insert(points, 2, 1, axis=1).round(2).ravel().tolist(),
                "score": float(score),
            }
            for points, score in zip(keypoints, scores, strict=True)
        ]
    path.write_text(json.dumps(results), encoding="utf-8")
    print(f"Wrote {len(results)} fish to {path}")
