"""Pre- and post-processing of a box detector, shared by torch and exported graphs."""

from dataclasses import dataclass

import numpy as np

from mmfish.geometry.conventions import from_mmrotate
from mmfish.geometry.corners import rotated_to_corners
from mmfish.geometry.points import compute_bounds
from mmfish.geometry.rotated import rotated_nms
from mmfish.geometry.sampling import ImagePyramid
from mmfish.inference.backends.graph import Graph
from mmfish.inference.enhancement import enhance_image
from mmfish.inference.tiles import Tile, iter_tiles
from mmfish.shape.box_stats import BoxDatasetStats
from mmfish.structures import Fish

MIN_CANDIDATE_SCORE = 0.01  # the head's initial score; below it every background cell passes
Detections = tuple[np.ndarray, np.ndarray, np.ndarray]  # (N,) scores, (N, 5) boxes, (N,) categories


@dataclass(frozen=True)
class BoxSettings:
    """Stored by field name in model.json, and set by a config's `test_cfg`."""

    stride: int = 32  # network inputs are padded to a multiple of it
    nms_iou: float = 0.4


@dataclass(frozen=True)
class BoxPredictor:
    prior: BoxDatasetStats
    settings: BoxSettings
    # (1, H, W, 3) uint8 RGB to (N,) scores, (N, 5) MMRotate boxes and (N, C) probabilities
    detector: Graph

    def __call__(
        self,
        image: np.ndarray,
        min_score: float,
        scale: float | None = None,
        regions: np.ndarray | None = None,
    ) -> Fish:
        """Detect rotated boxes.

        Args:
            image: (H, W, 3) uint8 RGB.
            min_score: The score threshold.
            scale: The resize factor. By default, that of training.
            regions: (R, 4) boxes to which the search may be limited; see `iter_tiles`.

        Returns:
            Fish in descending score. Their headings are NaN, since a box has no head end.
        """
        prior, scale = self.prior, scale or self.prior.scale
        pyramid = ImagePyramid(enhance_image(image) if prior.clean_up else image)
        max_fish_length = prior.largest * prior.scale
        tiles = iter_tiles(pyramid, scale, self.settings.stride, max_fish_length, regions)
        parts = [self._detect_in_tile(tile, max(min_score, MIN_CANDIDATE_SCORE)) for tile in tiles]
        scores, boxes, categories = parts[0]
        if len(parts) > 1:
            scores, boxes, categories = self._apply_nms(
                *map(np.concatenate, zip(*parts, strict=True))
            )
        boxes[:, :4] /= scale
        return Fish.create(
            np.empty((len(scores), 0, 2)),
            boxes=compute_bounds(rotated_to_corners(boxes)),
            rotated_boxes=boxes,
            scores=scores,
            categories=categories,
        )

    def _detect_in_tile(self, tile: Tile, min_score: float) -> Detections:
        scores, boxes, species = self.detector(tile.pixels)
        rows = np.flatnonzero(scores >= min_score)
        kept, offsets = tile.locate_points(boxes[rows, :2])
        rows = rows[kept]
        boxes = from_mmrotate(boxes[rows])
        boxes[:, :2] += offsets
        return self._apply_nms(scores[rows], boxes, species[rows].argmax(axis=1))

    def _apply_nms(
        self, scores: np.ndarray, boxes: np.ndarray, categories: np.ndarray
    ) -> Detections:
        kept = rotated_nms(boxes, scores, self.settings.nms_iou)
        return scores[kept], boxes[kept], categories[kept]
