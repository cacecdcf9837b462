"""Anchor fish as tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Anchors(NamedTuple):
    """P similarity transforms as real tensors, since ONNX has no complex type."""

    centers: Tensor  # (P, 2)
    angles: Tensor  # (P,) radians
    sizes: Tensor  # (P,)
    mirrored: Tensor  # (P,) bool

    def select(self, indices: Any) -> Anchors:
        return Anchors(*(column[indices] for column in self))

    def to_image(self, shapes: Tensor, flip_indices: Tensor) -> Tensor:
        """Map (P, K, 2) or (1, K, 2) `shapes` from the body frame to the image."""
        axes = self._compute_axes() * self.sizes[:, None, None]
        return self.centers[:, None] + self._swap_flip_pairs(shapes, flip_indices) @ axes

    def to_body(self, points: Tensor, flip_indices: Tensor) -> Tensor:
        """Map (P, K, 2) `points` from the image to each anchor's body frame."""
        shapes = (
            (points - self.centers[:, None]) @ self._compute_axes().mT / self.sizes[:, None, None]
        )
        return self._swap_flip_pairs(shapes, flip_indices)

    def _swap_flip_pairs(self, shapes: Tensor, flip_indices: Tensor) -> Tensor:
        return torch.where(self.mirrored[:, None, None], shapes[:, flip_indices], shapes)

    def _compute_axes(self) -> Tensor:
        """Return (P, 2, 2) matrices whose rows are the body frame's x and y axes.

        OpenVINO mistakes an elementwise rotation for a rotary position embedding and computes it
        incorrectly, so this is a matrix.
        """
        cos, sin, y_sign = self.angles.cos(), self.angles.sin(), 1 - 2 * self.mirrored.float()
        return torch.stack([cos, sin, -sin * y_sign, cos * y_sign], dim=1).reshape(-1, 2, 2)
