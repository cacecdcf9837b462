"""The COCO fields of a fish, which label files and result files share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmfish.structures import Fish


def flatten_keypoints(keypoints: np.ndarray, flags: np.ndarray, decimals: int) -> list[list[Any]]:
    """Return `[x, y, flag, x, y, flag, ...]` for each fish, with integer flags.

    Args:
        keypoints: (N, K, 2) coordinates.
        flags: (N, K) visibility codes or booleans.
        decimals: The precision of the coordinates.
    """
    values = np.empty((*flags.shape, 3), object)
    values[..., :2], values[..., 2] = keypoints.round(decimals), flags.astype(int)
    return values.reshape(len(flags), 3 * flags.shape[1]).tolist()


def encode_instances(
    fish: Fish, category_ids: Sequence[int], decimals: int
) -> list[dict[str, Any]]:
    """Return a COCO record for each fish.

    Every record has `category_id` and `bbox`. It has `keypoints`, `segmentation`, `rotated_box`
    and `track_id` where they are known. As in COCO, an unlabeled keypoint is three zeros.
    """
    boxes = np.nan_to_num(fish.boxes)
    boxes[:, 2:] -= boxes[:, :2]
    keypoints = flatten_keypoints(np.nan_to_num(fish.keypoints), fish.visibility, decimals)
    records = []
    for row, box in enumerate(boxes.round(decimals).tolist()):
        record = {"category_id": category_ids[fish.categories[row]], "bbox": box}
        if keypoints[row]:
            record["keypoints"] = keypoints[row]
        if outline := fish.outlines[row]:
            record["segmentation"] = [part.round(decimals).ravel().tolist() for part in outline]
        if np.isfinite(fish.rotated_boxes[row, 0]):
            record["rotated_box"] = fish.rotated_boxes[row].round(decimals).tolist()
        if fish.track_ids[row] >= 0:
            record["track_id"] = int(fish.track_ids[row])
        records.append(record)
    return records
