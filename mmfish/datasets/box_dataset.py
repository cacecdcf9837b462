"""A dataset of boxes, which are labeled or derived from outlines, masks or keypoints."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mmfish.datasets.fish_dataset import FishDataset, TrainingFrame
from mmfish.datasets.sources import log_warning
from mmfish.geometry.boxes import build_target_boxes
from mmfish.geometry.corners import rotated_to_corners
from mmfish.geometry.sampling import ImagePyramid
from mmfish.inference.enhancement import enhance_image
from mmfish.io.labels.boxed import convert_to_boxes
from mmfish.io.media.frames import read_frame
from mmfish.registry import DATASETS
from mmfish.shape.box_stats import TRAINING_DETAIL, compute_box_stats
from mmfish.structures import Frame


@DATASETS.register_module()
class FishBoxDataset(FishDataset):
    """Takes the arguments of `FishDataset`. Its `prior` goes to `compute_box_stats`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        problem_count = len(self.labels.problems)
        self.labels = convert_to_boxes(self.labels)
        for problem in self.labels.problems[problem_count:]:
            log_warning(problem)

    @cached_property
    def prior(self) -> Any:
        return compute_box_stats(self.labels, **self.prior_options)

    def _has_targets(self, frame: Frame) -> bool:
        return True

    def _build_example(self, index: int) -> TrainingFrame:
        """Load a frame. Ignored regions are crowds, and the keypoints are box corners."""
        frame, prior = self.labels.frames[index], self.prior
        pixels = read_frame(frame)
        image = ImagePyramid(enhance_image(pixels) if prior.clean_up else pixels)
        image.drop_finer_than(TRAINING_DETAIL * prior.scale)
        boxes, ignored = build_target_boxes(frame.fish, prior.rotated)
        fish = replace(frame.fish, rotated_boxes=boxes, crowd=ignored)[np.isfinite(boxes[:, 0])]
        size = pixels.shape[1], pixels.shape[0]
        return TrainingFrame(
            image, size, fish, rotated_to_corners(fish.rotated_boxes), np.empty((0, 4))
        )
