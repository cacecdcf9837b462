"""Hard negative mining."""

import torch
from torch import Tensor

from mmfish.registry import TASK_UTILS


@TASK_UTILS.register_module()
class HardNegativeMiner:
    """Keeps each image's highest-scoring negatives: `ratio` per positive, at least `ratio`."""

    def __init__(self, ratio: int = 5) -> None:
        self.ratio = ratio

    def __call__(self, logits: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        """Return the (B, N) mask of the kept negatives. All arguments are (B, N)."""
        max_counts = self.ratio * positive.sum(dim=1).clamp(min=1)
        hardest = logits.detach().masked_fill(~negative, -torch.inf).argsort(descending=True)
        is_within_count = torch.arange(hardest.shape[1], device=logits.device) < max_counts[:, None]
        return torch.zeros_like(negative).scatter(1, hardest, is_within_count) & negative
