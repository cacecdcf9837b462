"""Hooks that sanitize checkpoints and draw predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from mmengine.utils import apply_to

from mmfish.io.media.images import write_image
from mmfish.metrics.keypoints import match_fish
from mmfish.registry import HOOKS
from mmfish.structures import Fish
from mmfish.visualization.draw import draw_comparison


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Leaves only tensors and plain values in a checkpoint, so `weights_only` loading takes it."""

    priority = "LOWEST"

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        hub = checkpoint["message_hub"]
        hub["resumed_keys"] = dict.fromkeys(hub["runtime_info"], True)
        hub["log_scalars"] = {}
        hub["runtime_info"] = apply_to(
            dict(hub["runtime_info"]), lambda value: isinstance(value, np.generic), np.generic.item
        )

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Split the one parameter group of a run that began without the `paramwise_cfg`."""
        if not isinstance(runner.optim_wrapper, OptimWrapper):  # testing leaves it a config
            return
        stored_groups = checkpoint.get("optimizer", {}).get("param_groups", [])
        if len(stored_groups) == 1 and len(runner.optim_wrapper.optimizer.param_groups) > 1:
            # The stored indices also count frozen weights, which `paramwise_cfg` omits.
            indices = {weight: index for index, weight in enumerate(runner.model.parameters())}
            checkpoint["optimizer"]["param_groups"] = [
                stored_groups[0] | group | {"params": [indices[w] for w in group["params"]]}
                for group in runner.optim_wrapper.optimizer.param_groups
            ]
            for scheduler_state in checkpoint.get("param_schedulers", []):
                scheduler_state.pop("base_values", None)


@HOOKS.register_module()
class DrawFishHook(Hook):
    """Draws predictions and labels, for the tools' --show, --show-dir and --badcase.

    Args:
        enable: Whether to draw.
        show: Whether to display each drawing, for `wait_time` seconds.
        out_dir: The output directory.
        interval: Draws every n-th batch.
        min_score: The score threshold.
        max_f1: Draws only images whose F1, averaged over the OKS thresholds, is lower.
        metric_type, metric: Set by MMPose's --badcase, and unused.
    """

    def __init__(
        self,
        enable: bool = False,
        show: bool = False,
        out_dir: str | None = None,
        interval: int = 1,
        wait_time: float = 1.0,
        min_score: float = 0.3,
        max_f1: float | None = None,
        metric_type: str = "accuracy",
        metric: Any = None,
    ) -> None:
        self.enable, self.show, self.out_dir = enable, show, out_dir
        self.interval, self.wait_time = interval, wait_time
        self.min_score, self.max_f1 = min_score, max_f1

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Sequence[Any]
    ) -> None:
        if not self.enable or batch_idx % self.interval:
            return
        for image, sample in zip(data_batch["inputs"], outputs, strict=True):
            predictions = Fish(**sample.pred_instances.to_dict())
            ground_truth = Fish(**sample.gt_instances.to_dict())
            if (
                self.max_f1
                and match_fish(predictions, ground_truth).compute_mean_f1(self.min_score)
                >= self.max_f1
            ):
                continue
            predictions = predictions[predictions.scores >= self.min_score]
            drawing = draw_comparison(
                image.numpy(), predictions, ground_truth, sample.prior.skeleton
            )
            if self.show:
                runner.visualizer.show(drawing, wait_time=self.wait_time)
            if self.out_dir or not self.show:
                directory = Path(self.out_dir or Path(runner.work_dir, "pictures"))
                name = f"{sample.img_id}_{Path(sample.img_path).stem}.jpg"
                write_image(directory / ("badcase" if self.max_f1 else "") / name, drawing)

    after_test_iter = after_val_iter
