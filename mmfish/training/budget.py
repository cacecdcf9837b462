"""Divides the time budget of `train` between training, export and evaluation."""

import time
from dataclasses import dataclass, field

# All chosen empirically.
EXPORT_SECONDS = 5
MIN_TRAINING_FRACTION = 0.5  # of the budget
MAX_EVALUATION_FRACTION = 0.2  # of the budget
MIN_EVALUATED_FRAMES = 50
CURVE_FRAMES = 16  # validation frames for each point of the training curves
TRIAL_FRAMES = 64  # validation frames on which each of two prediction settings is tried
EXPORTED_TIME_RATIO = 0.7  # time per frame of the exported graphs over that of torch
MIN_FRAME_SECONDS = 0.015  # a GPU's time per frame underestimates the CPU, which runs the export


@dataclass
class TimeBudget:
    seconds: float
    start_time: float = field(default_factory=time.monotonic)
    _setup_seconds: float | None = None
    _frame_seconds: float = MIN_FRAME_SECONDS

    def compute_training_seconds(self, val_frame_count: int, frame_seconds: float) -> float:
        """Return the time for the training loop. The first call marks the end of the setup.

        Args:
            val_frame_count: The size of the validation set.
            frame_seconds: Torch's inference time per frame, or 0 before it is measured.
        """
        if self._setup_seconds is None:
            self._setup_seconds = time.monotonic() - self.start_time
        self._frame_seconds = max(EXPORTED_TIME_RATIO * frame_seconds, MIN_FRAME_SECONDS)
        trial_count = 2 * min(val_frame_count, TRIAL_FRAMES)
        evaluation = self._frame_seconds * (
            self.count_evaluated_frames(val_frame_count) + trial_count
        )
        last_curve_point = frame_seconds * min(val_frame_count, CURVE_FRAMES)
        overhead = self._setup_seconds + EXPORT_SECONDS + evaluation + last_curve_point
        return max(self.seconds - overhead, MIN_TRAINING_FRACTION * self.seconds)

    def count_evaluated_frames(self, val_frame_count: int) -> int:
        """Return how many validation frames the final evaluation has time for."""
        max_count = int(MAX_EVALUATION_FRACTION * self.seconds / self._frame_seconds)
        max_count -= 2 * TRIAL_FRAMES
        return min(val_frame_count, max(max_count, MIN_EVALUATED_FRAMES))
