"""Trains a small RTMO for a fixed time, and writes results.json for the validation set.

Like mmfish's default model, it has the pretrained backbone, crops around fish that are rotated
by any angle, and a schedule by wall-clock time.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData
from mmpose.structures import PoseDataSample
from peer_training import (
    MAX_FISH,
    MIN_SCORE,
    THREAD_COUNT,
    compute_learning_rate_factor,
    find_flip_indices,
    parse_arguments,
    write_results,
)
from rtmo_model import Rtmo

from mmfish.engine.allocator import disable_malloc_trim
from mmfish.geometry.points import compute_bounds, compute_spans
from mmfish.io.labels import read_labels
from mmfish.io.media.frames import read_frame
from mmfish.structures import Frame

BATCH_SIZE = 8
LEARNING_RATE = 0.003
GRAY = (114, 114, 114)


def main() -> None:
    args = parse_arguments(__doc__)
    disable_malloc_trim()  # as mmfish's own training does
    labels, val = read_labels(args.train), read_labels(args.val)
    torch.set_num_threads(THREAD_COUNT)
    torch.manual_seed(0)
    model = Rtmo(len(labels.skeleton)).to(args.device).to(memory_format=torch.channels_last)
    print(f"{sum(weights.numel() for weights in model.parameters()) / 1e6:.2f} M parameters")
    crops = CropSampler(
        [load_example(frame, args.imgsz) for frame in labels.frames], find_flip_indices(labels)
    )
    train_model(model, crops, args.minutes * 60, args.device)
    args.out.mkdir(parents=True, exist_ok=True)
    predictor = partial(predict_keypoints, model.eval(), args.device, args.imgsz)
    write_results(predictor, val, args.out / "results.json")


@dataclass
class Example:
    pixels: np.ndarray
    keypoints: np.ndarray  # (N, K, 2), NaN where unlabeled


def load_example(frame: Frame, long_side: int) -> Example:
    pixels, scale = resize_long_side(read_frame(frame), long_side)
    fish = frame.fish[~frame.fish.crowd & (compute_spans(frame.fish.keypoints) > 0)]
    return Example(pixels, fish.keypoints * scale)


def resize_long_side(rgb: np.ndarray, long_side: int) -> tuple[np.ndarray, np.ndarray]:
    size = np.array(rgb.shape[1::-1])
    new_size = (size * long_side / size.max()).round().astype(int)
    method = cv2.INTER_AREA if long_side < size.max() else cv2.INTER_LINEAR
    return cv2.resize(rgb, new_size.tolist(), interpolation=method), new_size / size


class CropSampler:
    """Samples square crops, most of them around a fish."""

    def __init__(self, frames: list[Example], flip_indices: list[int] | None) -> None:
        self.frames, self.flip_indices = frames, flip_indices
        self.rng = np.random.default_rng(0)
        lengths = np.concatenate([compute_spans(frame.keypoints) for frame in frames])
        self.side = int(np.clip(np.ceil(1.5 * np.percentile(lengths, 90) / 32), 6, 16)) * 32

    def sample_crop(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a crop's pixels, and the keypoints of the fish whose centroid is inside it."""
        rng, side = self.rng, self.side
        frame = self.frames[rng.integers(len(self.frames))]
        center = rng.random(2) * frame.pixels.shape[1::-1]
        if len(frame.keypoints) and rng.random() < 0.85:
            center = np.nanmean(rng.choice(frame.keypoints), axis=0)
        warp = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.8, 1.25))
        keypoints = frame.keypoints
        if self.flip_indices is not None and rng.random() < 0.5:
            warp[0], keypoints = -warp[0], keypoints[:, self.flip_indices]
        warp[:, 2] = side * rng.uniform(0.3, 0.7, 2) - warp[:, :2] @ center
        keypoints = keypoints @ warp[:, :2].T + warp[:, 2]
        centroids = np.nanmean(keypoints, axis=1)

        warp[:, 2] += warp[:, :2] @ [0.5, 0.5] - 0.5  # OpenCV counts from a pixel's center
        pixels = cv2.warpAffine(frame.pixels, warp, (side, side), borderValue=GRAY)
        gains = rng.uniform(0.75, 1.25) * rng.uniform(0.92, 1.08, 3)
        is_inside = ((centroids > 0) & (centroids < side)).all(axis=1)
        return cv2.transform(pixels, np.diag(gains)), keypoints[is_inside]


def train_model(model: Rtmo, crops: CropSampler, seconds: float, device: str) -> None:
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.05},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    start, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / seconds) < 1:
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * compute_learning_rate_factor(progress)
        if progress > 0.5:  # the second stage of MMPose's recipe
            model.head.proxy_target_cc = True
            model.head.loss_mle.loss_weight, model.head.loss_oks.loss_weight = 5.0, 10.0
        # The OKS gradient vanishes far from a keypoint, so start with a wide tolerance.
        tolerance = float(np.interp(progress, [0, 0.5], [4, 1]))
        pixels, keypoints = zip(*(crops.sample_crop() for _ in range(BATCH_SIZE)), strict=True)
        samples = [build_data_sample(points, tolerance).to(device) for points in keypoints]
        losses = model.head.loss(model(torch.from_numpy(np.stack(pixels)).to(device)), samples)
        loss = torch.stack([losses[name].mean() for name in losses if "loss" in name]).sum()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        steps += 1
        if steps % 100 == 0:
            oks = losses.get("overlaps", torch.zeros(1)).mean()
            print(f"{progress:.0%}: loss {loss.item():.2f}, OKS {oks:.2f}", flush=True)
    print(f"{steps} steps of {BATCH_SIZE} crops of {crops.side} pixels")


def build_data_sample(keypoints: np.ndarray, tolerance: float) -> PoseDataSample:
    """Derive boxes and areas from the keypoints, since rotation enlarges a labeled box."""
    lengths = compute_spans(keypoints)
    fields = {
        "bboxes": compute_bounds(keypoints) + np.outer(lengths, [-0.1, -0.1, 0.1, 0.1]),
        "keypoints": np.nan_to_num(keypoints),
        "keypoints_visible": np.isfinite(keypoints[..., 0]),
        "areas": 0.25 * (lengths * tolerance) ** 2,
    }
    sample = PoseDataSample()
    sample.gt_instance_labels = InstanceData(
        labels=torch.zeros(len(keypoints), dtype=torch.long),
        **{name: torch.tensor(values, dtype=torch.float32) for name, values in fields.items()},
    )
    return sample


@torch.no_grad()
def predict_keypoints(
    model: Rtmo, device: str, long_side: int, rgb: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rgb, scale = resize_long_side(rgb, long_side)
    height, width = rgb.shape[:2]
    padded = cv2.copyMakeBorder(
        rgb, 0, -height % 32, 0, -width % 32, cv2.BORDER_CONSTANT, value=GRAY
    )
    [instances] = model.head.predict(
        model(torch.from_numpy(padded[None]).to(device)),
        [PoseDataSample(metainfo={"input_size": (width, height)})],
        {"score_thr": MIN_SCORE, "nms_pre": 1000, "nms_thr": 0.65},
    )
    return instances.keypoints[:MAX_FISH] / scale, instances.scores[:MAX_FISH]


if __name__ == "__main__":
    main()
