"""Trains the model that sleap-nn recommends for a fixed time, and times it on the validation set.

Run it in an environment with sleap-nn; it does not import mmfish. It writes OUT/results.json, a
COCO results list. SLEAP has no ignored regions, so crowd annotations become background.
"""

from __future__ import annotations

import argparse
import json
import statistics
import timeit
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lightning
import numpy as np
import sleap_io
from sleap_nn.config_generator import ConfigGenerator
from sleap_nn.inference.predictor import Predictor
from sleap_nn.training.model_trainer import ModelTrainer

TIMED_RUN_COUNT = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="COCO keypoints of fish seen from above")
    parser.add_argument("val", type=Path)
    parser.add_argument("--minutes", type=float, required=True, help="excludes start-up")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    (train, _), (val, coco) = read_coco(args.train), read_coco(args.val)
    predictor = Predictor.from_model_paths(train_models(train, args.minutes, args.out))
    predict = partial(predictor.predict, val.videos[0])
    write_results(predict(), coco, args.out / "results.json")
    seconds = statistics.median(timeit.repeat(predict, number=1, repeat=TIMED_RUN_COUNT))
    print(f"{1000 * seconds / len(coco['images']):.1f} ms a frame, from file to keypoints")


def read_coco(path: Path) -> tuple[sleap_io.Labels, dict[str, Any]]:
    coco = json.loads(path.read_text(encoding="utf-8"))
    names = coco["categories"][0]["keypoints"]
    skeleton = sleap_io.Skeleton(names, edges=[(names[0], name) for name in names[1:]])
    paths = [str(path.parent.absolute() / image["file_name"]) for image in coco["images"]]
    video = sleap_io.Video.from_filename(paths)
    frames = {
        image["id"]: sleap_io.LabeledFrame(video, index)
        for index, image in enumerate(coco["images"])
    }
    for annotation in coco["annotations"]:
        if not annotation.get("iscrowd"):
            rows = np.reshape(annotation["keypoints"], (-1, 3))
            points = np.where(rows[:, 2:] > 0, rows[:, :2], np.nan)
            instance = sleap_io.Instance.from_numpy(points, skeleton)
            frames[annotation["image_id"]].instances.append(instance)
    return sleap_io.Labels(list(frames.values())), coco


def train_models(labels: sleap_io.Labels, minutes: float, directory: Path) -> list[str]:
    """Divide the time equally among the recommended stages, and return their directories."""
    labels.save(labels_path := str(directory / "train.slp"))
    generator = ConfigGenerator.from_slp(labels_path).auto(view="top")
    configs = [generator.build()]
    if generator.is_topdown:
        configs = [generator.build_centroid(), generator.build_centered_instance()]
    create_trainer = partial(lightning.Trainer, max_time=timedelta(minutes=minutes / len(configs)))
    for index, config in enumerate(configs):
        config.trainer_config.update(
            ckpt_dir=str(directory),
            run_name=f"stage-{index}",
            enable_progress_bar=False,
            visualize_preds_during_training=False,
            # A checkpoint is saved after an epoch, and the default of 200 steps can take longer
            # than the whole run.
            min_train_steps_per_epoch=1,
            train_steps_per_epoch=25,
        )
        trainer = ModelTrainer.get_model_trainer_from_config(config)
        with patch.object(lightning, "Trainer", create_trainer):
            trainer.train()
        heads = [name for name, head in config.model_config.head_configs.items() if head]
        print(f"{heads[0]}: {trainer.trainer.global_step} steps")
    return [str(directory / f"stage-{index}") for index in range(len(configs))]


def write_results(predictions: sleap_io.Labels, coco: dict[str, Any], path: Path) -> None:
    """A keypoint that was not found is placed at the mean of the others."""
    results = []
    for frame in predictions:
        for instance in frame.instances:
            if np.isfinite(points := instance.numpy()).any():
                points = np.where(np.isfinite(points), points, np.nanmean(points, axis=0))
                results.append(
                    {
                        "image_id": coco["images"][frame.frame_idx]["id"],
                        "category_id": coco["categories"][0]["id"],
                        "keypoints": np.insert(points, 2, 1, axis=1).ravel().tolist(),
                        "score": float(instance.score),
                    }
                )
    path.write_text(json.dumps(results), encoding="utf-8")


if __name__ == "__main__":
    main()
