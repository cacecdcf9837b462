"""Pastes fish from earlier crops, which gives more fish per step and more fish that touch."""

from typing import Any

import numpy as np
from numpy import random

from mmfish.datasets.transforms.cutouts import RING_WIDTH, Cutout, extract_cutout
from mmfish.geometry.upright import compute_box_areas, compute_intersection_areas
from mmfish.registry import TRANSFORMS

# All chosen empirically.
POOL_SIZE = 64
USES_PER_CUTOUT = 3  # keeps the few usable fish of a cluttered set from dominating it
MAX_SIDE_FRACTION = 0.5  # of the crop's side, for a pasted box
MAX_COVERED_FRACTION = 0.6  # of any labeled box, that a pasted box may cover
NEIGHBOR_PROBABILITY = 0.5  # that a fish is pasted against another


@TRANSFORMS.register_module()
class RandomBoxPaste:
    """Adds fish to a crop with boxes. Only fish that stand out from a plain background are used.

    Args:
        max_count: The number of pasted fish is uniform from 0 to this.
    """

    def __init__(self, max_count: int = 2) -> None:
        self.max_count = max_count
        self._cutouts: list[tuple[Cutout, int]] = []  # each with its category

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        rows = np.flatnonzero(~results["gt_ignore_flags"])
        if len(rows) and len(self._cutouts) < 2 * POOL_SIZE:
            self._collect_cutout(results, random.choice(rows))
        for _ in range(random.randint(self.max_count + 1)):
            if len(self._cutouts) > POOL_SIZE:
                self._paste_cutout(results, *self._cutouts.pop(random.randint(POOL_SIZE)))
        return results

    def _collect_cutout(self, results: dict[str, Any], row: int) -> None:
        image, boxes = results["img"], results["gt_bboxes"]
        window = (boxes[row] + RING_WIDTH * np.array([-1, -1, 1, 1])).round().astype(int)
        sides = window[2:] - window[:2]
        if (
            window.min() < 0
            or window.max() > len(image)
            or not 3 * RING_WIDTH < sides.min() <= sides.max() < MAX_SIDE_FRACTION * len(image)
            or np.count_nonzero(_compute_covered_fractions(window, boxes)) > 1
        ):
            return
        if cutout := extract_cutout(image[window[1] : window[3], window[0] : window[2]]):
            self._cutouts += [(cutout, results["gt_bboxes_labels"][row])] * USES_PER_CUTOUT

    def _paste_cutout(self, results: dict[str, Any], cutout: Cutout, category: int) -> None:
        image, boxes = results["img"], results["gt_bboxes"]
        sides = np.array(cutout.opacity.shape[1::-1])
        corner = random.random(2) * (len(image) - sides)
        if len(boxes) and random.random() < NEIGHBOR_PROBABILITY:
            neighbor = boxes[random.randint(len(boxes))]
            corner = random.uniform(neighbor[:2] - sides, neighbor[2:]).clip(0, len(image) - sides)
        left, top = corner.astype(int)
        window = np.array([left, top, left + sides[0], top + sides[1]])
        if (_compute_covered_fractions(window, boxes) > MAX_COVERED_FRACTION).any():
            return
        cutout.blend_into(image[top : window[3], left : window[2]])
        box = window + RING_WIDTH * np.array([1, 1, -1, -1])
        results["gt_bboxes"] = np.vstack([boxes, box], dtype=np.float32)
        results["gt_bboxes_labels"] = np.append(results["gt_bboxes_labels"], category)
        results["gt_ignore_flags"] = np.append(results["gt_ignore_flags"], False)


def _compute_covered_fractions(window: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) fractions of (N, 4) `boxes` that lie inside the (4,) `window`."""
    return compute_intersection_areas(window, boxes) / compute_box_areas(boxes)
