"""Fallbacks for mmcv's compiled ops, without which MMPose and MMDetection cannot be imported."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from mmfish.geometry.conventions import from_mmrotate
from mmfish.geometry.rotated import paired_iou, rotated_iou, rotated_nms

EXTENSION_MODULE = "mmcv._ext"


class FallbackOps(ModuleType):
    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        from torchvision.ops import nms

        padded = boxes + boxes.new_tensor([0, 0, offset, offset])
        return nms(padded, scores.to(boxes.dtype), iou_threshold)

    @staticmethod
    def box_iou_rotated(a: Tensor, b: Tensor, out: Tensor, mode_flag: int, aligned: bool) -> None:
        overlaps = (paired_iou if aligned else rotated_iou)(
            _convert_boxes(a), _convert_boxes(b), mode_flag == 1
        )
        out.copy_(torch.from_numpy(overlaps).view_as(out))

    @staticmethod
    def nms_rotated(boxes: Tensor, scores: Tensor, *rest: Any) -> Tensor:
        """Return the kept indices. Labels are ignored, as in the compiled op."""
        _order, _sorted, _labels, threshold, _has_labels = rest
        kept = rotated_nms(_convert_boxes(boxes), scores.detach().cpu().double().numpy(), threshold)
        return torch.from_numpy(kept).to(boxes.device)

    @staticmethod
    def sigmoid_focal_loss_forward(
        logits: Tensor, labels: Tensor, weights: Tensor, out: Tensor, gamma: float, alpha: float
    ) -> None:
        """What MMDetection's FocalLoss calls on a GPU. The label after the last is background."""
        from torchvision.ops import sigmoid_focal_loss

        targets = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
        losses = sigmoid_focal_loss(logits, targets.to(logits.dtype), alpha, gamma)
        out.copy_(losses * weights[labels, None] if weights.numel() else losses)

    @classmethod
    @torch.enable_grad()
    def sigmoid_focal_loss_backward(
        cls, logits: Tensor, labels: Tensor, weights: Tensor, out: Tensor, **options: float
    ) -> None:
        logits, losses = logits.detach().requires_grad_(), torch.empty_like(logits)
        cls.sigmoid_focal_loss_forward(logits, labels, weights, losses, **options)
        out.copy_(torch.autograd.grad(losses.sum(), logits)[0])

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("__"):
            raise AttributeError(op)

        def raise_not_implemented(*args: object, **kwargs: object) -> NoReturn:
            raise NotImplementedError(
                f"The op {op!r} needs mmcv with its compiled ops, which this environment lacks. "
                "Install it from conda-forge (`conda install -c conda-forge mmcv`) or build it."
            )

        return raise_not_implemented


def _convert_boxes(boxes: Tensor) -> np.ndarray:
    return from_mmrotate(boxes.detach()[:, :5].cpu().double().numpy())


def install_fallback_ops() -> None:
    if EXTENSION_MODULE not in sys.modules and find_spec(EXTENSION_MODULE) is None:
        sys.modules[EXTENSION_MODULE] = FallbackOps(EXTENSION_MODULE)
        sys.modules[EXTENSION_MODULE].__spec__ = ModuleSpec(EXTENSION_MODULE, None)
