"""Outlines the fish at a clicked point with SAM."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch

from mmfish.errors import MmfishError
from mmfish.geometry.sampling import ImagePyramid
from mmfish.geometry.tracing import trace_logits
from mmfish.zero_shot.crop_segmentation import CROP_SIZE, Crop
from mmfish.zero_shot.networks import Segmenter

# All chosen empirically.
_MAX_PASSES = 3
_ZOOM_FACTOR = 4  # between passes; an object that spans less of a crop is outlined again
_MAX_BORDER_FRACTION = 0.2  # of the image border in a crop; a mask that covers more is background
_TOLERANCE_PX = 0.5  # of the simplified polygon, in a crop


@lru_cache(1)
def load_segmenter(name: str) -> Segmenter:
    return Segmenter(name, CROP_SIZE)


def outline_point(segmenter: Segmenter, pixels: np.ndarray, point: Sequence[float]) -> np.ndarray:
    """Return the (P, 2) outline of the object at `point` (x, y) in (H, W, 3) RGB `pixels`."""
    image, size = ImagePyramid(pixels), np.array(pixels.shape[1::-1])
    side, outline = float(size.max()), None
    for _ in range(_MAX_PASSES):
        margins = np.minimum(side, size) / 2
        center = np.clip(point, margins, size - margins)
        crop = Crop(complex(*center), side / CROP_SIZE, 1j * side / CROP_SIZE)
        candidate = _segment_crop(segmenter, image, crop, np.array([point]), margins * 2)
        outline = outline if candidate is None else candidate
        if candidate is not None and np.ptp(candidate, axis=0).max() > side / _ZOOM_FACTOR / 2:
            break
        side /= _ZOOM_FACTOR
    if outline is None:
        raise MmfishError("No fish was found at that point. Click its body, or draw it.")
    return outline


@torch.inference_mode()
def _segment_crop(
    segmenter: Segmenter, image: ImagePyramid, crop: Crop, point: np.ndarray, size: np.ndarray
) -> np.ndarray | None:
    """Select among SAM's masks for the (1, 2) `point`. `size` is that of the image in the crop."""
    [position] = crop.to_crop(point).tolist()
    inputs = segmenter.processor(
        images=crop.extract_pixels(image),
        input_points=[[[position]]],
        input_data_format="channels_last",
        return_tensors="pt",
    )
    prompts = {key: inputs[key].float() for key in ("pixel_values", "input_points")}
    outputs = segmenter.network(**{k: v.to(segmenter.network.device) for k, v in prompts.items()})
    inset_x, inset_y = ((CROP_SIZE - size / abs(crop.right)) / 2).astype(int) + 2
    for index in outputs.iou_scores.flatten().argsort(descending=True):
        logits = cv2.resize(outputs.pred_masks[0, 0, index].cpu().numpy(), (CROP_SIZE, CROP_SIZE))
        mask = logits[inset_y:-inset_y, inset_x:-inset_x] > 0
        if np.r_[mask[0], mask[-1], mask[:, 0], mask[:, -1]].mean() > _MAX_BORDER_FRACTION:
            continue
        for polygon in (part.astype(np.float32) for part in trace_logits(logits)):
            if cv2.pointPolygonTest(polygon, position, False) >= 0:
                return crop.to_image(cv2.approxPolyDP(polygon, _TOLERANCE_PX, True)[:, 0])
    return None
