"""Labels of any kind as the boxes that a detector learns."""

from dataclasses import replace

import numpy as np

from mmfish.geometry.boxes import derive_rotated_boxes
from mmfish.geometry.tracing import trace_mask
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.labels.masks import trace_mask_files
from mmfish.structures import Fish, LabelSet, Skeleton


def convert_to_boxes(labels: LabelSet) -> LabelSet:
    """Reduce each fish to its rotated and upright box. Unreadable masks go to `problems`."""
    labels = trace_mask_files(labels, trace_mask)  # drops noise components
    frames = [replace(frame, fish=_keep_boxes(frame.fish)) for frame in labels.frames]
    return replace(labels, skeleton=Skeleton(), frames=frames)


def _keep_boxes(fish: Fish) -> Fish:
    return Fish.create(
        np.empty((len(fish), 0, 2)),
        boxes=compute_upright_boxes(fish),
        rotated_boxes=derive_rotated_boxes(fish),
        categories=fish.categories,
        crowd=fish.crowd,
    )
