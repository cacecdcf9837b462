"""Pre- and post-processing of a top-down network, shared by torch and exported graphs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mmfish.geometry.affine_crops import AffineCrops
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.sampling import ImagePyramid
from mmfish.inference.backends.graph import Graph
from mmfish.inference.candidates import Candidates, apply_keypoint_nms, convert_to_fish
from mmfish.shape.crops import CropSettings, build_full_image_crop
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.shape.transforms import SimilarityTransform
from mmfish.structures import Fish

# All chosen empirically.
BATCH_PIXELS = 2**20  # pixels in one batch of crops; bounds memory
TEST_TIME_ZOOMS = (1, 0.9, 1.1)
RECROP_DISTANCE = 0.25  # body lengths between a fish's ends and where its crop expects them


@dataclass(frozen=True)
class TopDownSettings:
    """Stored by field name in model.json, and set by a config's `test_cfg`."""

    candidate_score: float = 0.2  # the score threshold of the first stage
    nms_distance: float = 0.1  # body lengths
    recut: bool = False  # whether a misaligned fish is cropped and predicted again
    vote: bool = False  # whether the crop model takes the median over zooms and flips
    label_offset: tuple[float, float] = (0, 0)  # learned offset of the training labels, in pixels


@dataclass(frozen=True)
class _BasePredictor:
    prior: KeypointDatasetStats
    settings: TopDownSettings
    network: Graph  # (N, H, W, 3) uint8 RGB to the fields of `Candidates`

    @property
    def crops(self) -> CropSettings:
        assert self.prior.crops
        return self.prior.crops

    def _predict_crops(self, image: ImagePyramid, views: AffineCrops) -> Candidates:
        """Return one candidate for each of `views`, in image pixels."""
        size, keypoint_count = self.crops.size, len(self.prior.skeleton)
        shapes = (), (keypoint_count, 2), (keypoint_count,), (len(self.prior.categories),)
        parts = [[np.zeros((0, *shape)) for shape in shapes]]
        batch_size = max(BATCH_PIXELS // (size[0] * size[1]), 1)
        for start in range(0, len(views.centers), batch_size):
            batch = views.take(slice(start, start + batch_size))
            parts.append(self.network(batch.extract_pixels(image, size)))
        scores, points, visibility, species = map(np.concatenate, zip(*parts, strict=True))
        flip_indices = self.prior.shape.flip_indices
        points = views.swap_flip_pairs(views.to_image(to_complex(points)), flip_indices)
        return Candidates(scores, points, views.swap_flip_pairs(visibility, flip_indices), species)


class CropPredictor(_BasePredictor):
    def __call__(self, image: np.ndarray, min_score: float) -> Fish:
        """Predict at most one fish in an (H, W, 3) uint8 RGB `image` that is a crop of it."""
        views = build_full_image_crop(image.shape[1], image.shape[0])
        if self.settings.vote:
            flips = (1, -1) if self.prior.mirror else (1,)
            factors = [(flip * zoom, zoom) for flip in flips for zoom in TEST_TIME_ZOOMS]
            x_factors, y_factors = np.array(factors).T
            centers = views.centers.repeat(len(factors))
            views = AffineCrops(centers, views.x_axes * x_factors, views.y_axes * y_factors)
        votes = self._predict_crops(ImagePyramid(image), views)
        merged = Candidates(*(column.mean(axis=0, keepdims=True) for column in votes))
        merged = merged._replace(points=to_complex(np.median(to_xy(votes.points), axis=0)[None]))
        candidates = merged.filter_and_sort(min_score)
        return convert_to_fish(candidates, self.prior, self.settings.label_offset, image)


class TopDownPredictor(_BasePredictor):
    def __call__(
        self, image: np.ndarray, min_score: float, detector: Callable[[np.ndarray, float], Fish]
    ) -> Fish:
        """Predict keypoints in a crop around each detection.

        Args:
            image: (H, W, 3) uint8 RGB.
            min_score: The threshold on the geometric mean of both stages' scores.
            detector: The first stage, called with `image` and a score threshold.

        Returns:
            Fish in descending score.
        """
        detections = detector(image, max(min_score**2, self.settings.candidate_score))
        candidates = self._predict_in_boxes(ImagePyramid(image), detections).filter_and_sort(
            min_score
        )
        candidates = apply_keypoint_nms(candidates, self.prior, self.settings.nms_distance)
        return convert_to_fish(candidates, self.prior, self.settings.label_offset, image)

    def _predict_in_boxes(self, image: ImagePyramid, detections: Fish) -> Candidates:
        expected = self._estimate_transforms(detections)
        candidates = self._predict_crops(image, self.crops.build_crops(expected))
        if self.settings.recut:
            # A box has no head end, so a fish may be reversed in its first crop.
            pose = self.prior.shape.linear_fitter(candidates.points)
            errors = np.abs(pose.centers - expected.centers) + np.abs(pose.axes - expected.axes) / 2
            rows = (errors > RECROP_DISTANCE * np.abs(expected.axes)) & (np.abs(pose.axes) > 0)
            realigned = self._predict_crops(image, self.crops.build_crops(pose.take(rows)))
            for column, values in zip(candidates, realigned, strict=True):
                column[rows] = values
        return candidates._replace(scores=np.sqrt(candidates.scores * detections.scores))

    def _estimate_transforms(self, detections: Fish) -> SimilarityTransform:
        """Use keypoints if the first stage has this skeleton: they give heading and reflection."""
        if detections.keypoints.shape[1] == len(self.prior.skeleton):
            return self.prior.shape.fit_transforms(detections.keypoints)
        boxes = detections.rotated_boxes
        sizes = boxes[:, 2].clip(1) / (1 + sum(self.prior.box_margins[:2]))
        axes = sizes * np.exp(1j * np.radians(boxes[:, 4]))
        return SimilarityTransform(to_complex(boxes[:, :2]), axes, np.zeros(len(detections), bool))
