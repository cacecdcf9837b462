"""A learning rate that follows the run's progress, be it counted in steps or in seconds."""

from typing import Any

from mmengine.logging import MessageHub
from mmengine.optim.scheduler import _ParamScheduler

from mmfish.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class ProgressLR(_ParamScheduler):
    """A trapezoidal schedule on the "progress" of `FishTrainLoop`.

    Args:
        warmup: The initial fraction of the run, in which the rate increases linearly.
        decay: The final fraction of the run, in which the rate decreases to 0.
    """

    def __init__(self, optimizer: Any, warmup: float = 0.03, decay: float = 0.7, **_: Any) -> None:
        # The runner also passes `end`, which a run with a time budget does not have.
        self.warmup, self.decay = warmup, decay
        super().__init__(optimizer, param_name="lr", by_epoch=False)

    def _get_value(self) -> list[float]:
        progress = MessageHub.get_current_instance().get_info("progress", 0.0)
        warmup_factor = max(progress / self.warmup, 0.02) if self.warmup else 1.0
        decay_factor = (1 - progress) / self.decay if self.decay else 1.0
        return [base * min(warmup_factor, decay_factor, 1.0) for base in self.base_values]
