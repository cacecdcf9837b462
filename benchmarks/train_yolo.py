"""Trains YOLO26n-pose from random weights for a fixed time, and predicts the validation set.

Writes results.json (Ultralytics' default head, with NMS), results_nms_free.json and
weights/last.pt.
"""

from __future__ import annotations

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from offline_yolo import import_ultralytics
from peer_training import (
    MAX_FISH,
    MIN_SCORE,
    compute_learning_rate_factor,
    find_flip_indices,
    parse_arguments,
    write_results,
)

from mmfish.engine.allocator import disable_malloc_trim
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.text import read_yaml
from mmfish.structures import LabelSet

BATCH_SIZE = 8
LEARNING_RATE = 0.002
MOSAIC_TIME_FRACTION = 0.85  # Ultralytics ends its training without mosaics


def main() -> None:
    args = parse_arguments(__doc__)
    disable_malloc_trim()  # as mmfish's own training does
    train, val = read_labels(args.train), read_labels(args.val)
    ultralytics = import_ultralytics()
    flip_indices = find_flip_indices(train)
    flip = 0.0 if flip_indices is None else 0.5
    with tempfile.TemporaryDirectory() as directory:
        trainer = build_timed_trainer(
            model="yolo26n-pose.yaml",
            data=str(write_yolo_set(train, flip_indices, Path(directory, "set"))),
            save_dir=str(args.out.resolve()),
            time=args.minutes / 60,
            imgsz=args.imgsz,
            device=args.device,
            pretrained=False,
            single_cls=True,
            batch=BATCH_SIZE,
            nbs=BATCH_SIZE,  # a step for every batch: the default would step once in eight
            optimizer="AdamW",
            lr0=LEARNING_RATE,
            warmup_epochs=0,
            degrees=180,
            scale=0.25,
            fliplr=flip,
            flipud=flip,
            cache="ram",
            amp=False,  # its check downloads weights
            deterministic=False,
            val=False,
            save=False,
            plots=False,
        )
        trainer.train()
    for name, nms in (("results.json", None), ("results_nms_free.json", False)):
        model = ultralytics.YOLO(trainer.last)
        options = {"imgsz": args.imgsz, "device": args.device, "nms": nms}
        write_results(partial(predict_keypoints, model, options), val, args.out / name)


def build_timed_trainer(**settings: Any) -> Any:
    """Return Ultralytics' trainer with a schedule by wall-clock time and no validation."""
    from ultralytics.models.yolo.pose import PoseTrainer

    class TimedTrainer(PoseTrainer):
        def validate(self) -> tuple[dict, float]:
            return {}, 0.0

        def final_eval(self) -> None:
            self.save_model()

        def read_results_csv(self) -> dict:
            return {}  # the only use of polars

    def get_progress(trainer: Any) -> float:
        return (time.time() - trainer.train_time_start) / (settings["time"] * 3600)

    def set_learning_rate(trainer: Any) -> None:
        for group in trainer.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * compute_learning_rate_factor(get_progress(trainer))

    def set_mosaic(trainer: Any) -> None:
        # The count of final epochs without mosaic: all that are left, or none.
        trainer.args.close_mosaic = (
            trainer.epochs if get_progress(trainer) > MOSAIC_TIME_FRACTION else -1
        )

    trainer = TimedTrainer(overrides={**settings, "patience": 0})
    trainer.add_callback("on_train_batch_start", set_learning_rate)
    trainer.add_callback("on_train_epoch_start", set_mosaic)
    return trainer


def write_yolo_set(labels: LabelSet, flip_indices: list[int] | None, directory: Path) -> Path:
    write_labels(labels, directory, "yolo-pose")  # which leaves out crowd regions
    path = directory / "data.yaml"
    # Ultralytics flips images only if `flip_idx` is set, even to the identity.
    settings = read_yaml(path) | {"flip_idx": flip_indices or []}
    path.write_text(yaml.safe_dump(settings), encoding="utf-8")
    return path


def predict_keypoints(model: Any, options: dict, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bgr = np.ascontiguousarray(rgb[..., ::-1])
    [result] = model.predict(bgr, conf=MIN_SCORE, max_det=MAX_FISH, verbose=False, **options)
    return result.keypoints.xy.cpu().numpy().astype(float), result.boxes.conf.cpu().numpy()


if __name__ == "__main__":
    main()
