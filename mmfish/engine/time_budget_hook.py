"""The hook behind `mmfish train`: initial weights, progress, curves and timed checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from mmfish.io.atomic import write_atomically

# All chosen empirically.
CHECKPOINT_SECONDS = 20
LOSS_CURVE_POINTS = 100
VALIDATION_COUNT = 5
MAX_VALIDATION_FRACTION = 0.04  # of the training time; beyond it only the last validation runs


class TimeBudgetHook(Hook):
    """Drives a `FishTrainLoop` by wall-clock time.

    It keeps "curves" in the message hub: for each metric name, a list of (progress, value).

    Args:
        checkpoint_path: Replaced every `CHECKPOINT_SECONDS`.
        initial_weights: A partial state dict, loaded unless the run is resumed.
        get_seconds: Returns the training time, given the validation time per frame.
        report_progress: Called with the progress from 0 to 1 and the recent mean loss.
    """

    priority = "LOW"

    def __init__(
        self,
        checkpoint_path: Path,
        initial_weights: dict[str, Tensor],
        get_seconds: Callable[[float], float],
        report_progress: Callable[[float, float], None],
    ) -> None:
        self.checkpoint_path, self.initial_weights = checkpoint_path, initial_weights
        self.get_seconds, self.report_progress = get_seconds, report_progress
        self._losses: list[Tensor] = []
        self._validation_seconds = 0.0

    def before_train(self, runner: Runner) -> None:
        if self.initial_weights and runner.iter == 0:
            runner.model.load_state_dict(self.initial_weights, strict=False)
        hub = runner.message_hub
        hub.update_info("curves", hub.get_info("curves", {}))
        self._progress, self._save_time = hub.get_info("progress", 0.0), time.monotonic()
        runner.train_loop.seconds = self.get_seconds(hub.get_info("frame_seconds", 0.0))

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Any
    ) -> None:
        previous, current = self._progress, runner.message_hub.get_info("progress")
        self._progress = current
        self._losses.append(outputs["loss"].detach())
        if int(current * LOSS_CURVE_POINTS) > int(previous * LOSS_CURVE_POINTS):
            loss = float(sum(self._losses) / len(self._losses))
            self._losses.clear()
            self._append_to_curves(runner, {"loss": loss})
            self.report_progress(current, loss)
        if int(previous * VALIDATION_COUNT) < int(current * VALIDATION_COUNT) < VALIDATION_COUNT:
            self._run_validation(runner)
        if time.monotonic() - self._save_time > CHECKPOINT_SECONDS or current >= 1:
            with write_atomically(self.checkpoint_path) as path:
                runner.save_checkpoint(str(path.parent), path.name, by_epoch=False)
            self._save_time = time.monotonic()

    def _run_validation(self, runner: Runner) -> None:
        if self._validation_seconds > MAX_VALIDATION_FRACTION * runner.train_loop.seconds:
            return
        start_time = time.monotonic()
        runner.val_loop.run()
        runner.model.train()
        self._validation_seconds += time.monotonic() - start_time
        # Adjusted only once, since a changing budget could make the progress decrease.
        if runner.message_hub.get_info("frame_seconds") is None:
            frame_seconds = self._validation_seconds / len(runner.val_loop.dataloader.dataset)
            runner.message_hub.update_info("frame_seconds", frame_seconds)
            runner.train_loop.seconds = self.get_seconds(frame_seconds)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        self._append_to_curves(runner, metrics)

    def _append_to_curves(self, runner: Runner, values: dict[str, float]) -> None:
        curves = runner.message_hub.get_info("curves")
        for name, value in values.items():
            curves.setdefault(name.rpartition("/")[2], []).append((self._progress, float(value)))
