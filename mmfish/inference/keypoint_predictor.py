"""Pre- and post-processing of anchor fish, shared by torch and exported graphs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.sampling import ImagePyramid
from mmfish.inference.backends.graph import Graph
from mmfish.inference.candidates import (
    Candidates,
    Proposals,
    apply_keypoint_nms,
    apply_proposal_nms,
    concatenate_columns,
    convert_to_fish,
)
from mmfish.inference.levels import TRIGGER_SCORES, search_levels
from mmfish.inference.tiles import Tile, iter_tiles
from mmfish.shape.crops import extract_aligned_crops
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.structures import Fish

MIN_SCORE = 0.05  # the threshold at which AP is measured, as in MMDetection's test configs
MAX_DISPLACEMENT = 0.12  # body lengths: about the largest error that refinement is trained on
PROPAGATION_STEPS = 2  # a zebrafish exceeds `MAX_DISPLACEMENT` in a quarter of its frames
MAX_GROWTH = 1.08  # per frame; a propagated fish that grows more has jumped onto a neighbor's tail
MAX_ISOLATED_GROWTH = 1.3  # without a neighbor. A fish that straightens can grow this much.
CONTACT_DISTANCE = 0.2  # body lengths between the keypoints of neighbors
FINAL_NMS_FACTOR = 0.7  # scales `nms_distance` for the NMS after refinement; chosen empirically
# Body lengths. A refinement that moves a fish further saw it misaligned. Chosen empirically.
MAX_ALIGNMENT_ERROR = 0.04
MIN_REPEAT_SCORE = 0.2  # of a fish that is refined again; chosen empirically
REFINEMENT_BATCH_SIZE = 64  # bounds the memory of the refinement stage


@dataclass(frozen=True)
class KeypointSettings:
    """Stored by field name in model.json, and set by a config's `test_cfg`."""

    stride: int  # network inputs are padded to a multiple of it
    patch_size: tuple[int, int] | None = None  # crop width and height of the refinement stage
    candidate_score: float = MIN_SCORE  # the score threshold of the detector
    nms_distance: float = 0.15  # body lengths
    vote: bool = False  # whether suppressed neighbors adjust the keypoints
    search_levels: bool = False  # whether fish of other sizes are searched at other scales
    max_refinements: int = 1  # of one fish; only a misaligned one is refined again
    label_offset: tuple[float, float] = (0, 0)  # learned offset of the training labels, in pixels


@dataclass(frozen=True)
class KeypointPredictor:
    prior: KeypointDatasetStats
    settings: KeypointSettings
    detector: Graph
    second_look: Graph | None  # the refinement stage, named as its graph and config key are

    def __call__(
        self,
        image: np.ndarray,
        min_score: float,
        scale: float | None = None,
        regions: np.ndarray | None = None,
    ) -> Fish:
        """Detect fish and their keypoints.

        Args:
            image: (H, W, 3) uint8 RGB.
            min_score: The score threshold.
            scale: The resize factor. By default, that of training.
            regions: (R, 4) boxes to which the search may be limited; see `iter_tiles`.

        Returns:
            Fish in descending score.
        """
        pyramid, scale = ImagePyramid(image), scale or self.prior.scale
        if self.settings.search_levels:
            detect = partial(self._detect_in_level, pyramid, min(min_score, *TRIGGER_SCORES))
            levels = search_levels(detect, self.prior, scale, regions)
            candidates = Candidates(*concatenate_columns(levels))
        else:
            candidates = self._detect_in_level(pyramid, min_score, scale, regions)
        candidates = self._apply_final_nms(candidates.filter_and_sort(min_score))
        return convert_to_fish(candidates, self.prior, self.settings.label_offset, image)

    def propagate_fish(self, image: np.ndarray, previous: Fish, min_score: float) -> Fish:
        """Move the fish of the previous frame into `image` with the refinement stage only.

        A fish is omitted if it falls below `min_score`, merges with another, grows too much,
        or moves more than `MAX_DISPLACEMENT` in each of `PROPAGATION_STEPS` refinements.
        """
        pyramid, parts = ImagePyramid(image), []
        points = previous_points = to_complex(previous.keypoints)
        fit_transforms, rows = self.prior.shape.linear_fitter, np.arange(len(points))
        proposals = Proposals(previous.scores, *fit_transforms(points))
        sizes = np.abs(proposals.axes)
        lengths = self.prior.body_length_ratio * sizes
        for _ in range(PROPAGATION_STEPS):
            refined = self._refine_proposals(pyramid, proposals)
            pose = fit_transforms(refined.points)
            is_far = np.abs(refined.points - points).mean(axis=1) > MAX_DISPLACEMENT * lengths[rows]
            growths = np.abs(pose.axes) / sizes[rows]
            is_stretched = growths > MAX_ISOLATED_GROWTH
            for index in np.flatnonzero(growths > MAX_GROWTH):
                others = np.delete(previous_points, rows[index], axis=0)
                gap = np.abs(others[..., None] - refined.points[index]).min(initial=np.inf)
                is_stretched[index] |= gap < CONTACT_DISTANCE * lengths[rows[index]]
            parts.append(refined.select_rows(~is_far & ~is_stretched))
            if not is_far.any():
                break
            proposals = Proposals(proposals.scores, *pose).select_rows(is_far)
            points, rows = refined.points[is_far], rows[is_far]
        candidates = Candidates(*concatenate_columns(parts)).filter_and_sort(min_score)
        candidates = self._apply_final_nms(candidates)
        return convert_to_fish(candidates, self.prior, self.settings.label_offset, image)

    def _apply_final_nms(self, candidates: Candidates) -> Candidates:
        """Remove candidates that converged on one fish, or that two tiles both detected."""
        nms_distance = FINAL_NMS_FACTOR * self.settings.nms_distance
        return apply_keypoint_nms(candidates, self.prior, nms_distance)

    def _detect_in_level(
        self, pyramid: ImagePyramid, min_score: float, scale: float, regions: np.ndarray | None
    ) -> Candidates:
        """Run both stages, the first at the resize factor `scale`."""
        max_fish_length = self.prior.largest * self.prior.scale
        tiles = iter_tiles(pyramid, scale, self.settings.stride, max_fish_length, regions)
        if self.second_look is None:
            return Candidates(*concatenate_columns(self._detect_in_tile(t, scale) for t in tiles))
        proposals = Proposals(*concatenate_columns(self._propose_in_tile(t, scale) for t in tiles))
        # Each refinement takes a geometric mean, so lower scores cannot reach `min_score`.
        is_viable = proposals.scores >= min_score ** (2**self.settings.max_refinements)
        return self._refine_until_aligned(pyramid, proposals.select_rows(is_viable))

    def _run_detector(self, tile: Tile) -> list[np.ndarray]:
        outputs = self.detector(tile.pixels)
        count = np.count_nonzero(outputs[0] >= self.settings.candidate_score)
        return [output[:count] for output in outputs]

    def _detect_in_tile(self, tile: Tile, scale: float) -> Candidates:
        """Return the fish of a model without a refinement stage."""
        scores, points, visibility, species = self._run_detector(tile)
        rows, offsets = tile.locate_points(points.mean(axis=1))
        points = to_complex(points[rows] + offsets[:, None]) / scale
        candidates = Candidates(scores[rows], points, visibility[rows], species[rows])
        settings = self.settings
        return apply_keypoint_nms(candidates, self.prior, settings.nms_distance, settings.vote)

    def _propose_in_tile(self, tile: Tile, scale: float) -> Proposals:
        scores, *outputs = self._run_detector(tile)
        if len(outputs) == 1:  # see `AnchorFishHead.forward`
            centers, axes = to_complex(outputs[0][:, :4].reshape(-1, 2, 2)).T
            mirrored = outputs[0][:, 4] > 0
        else:
            centers, axes, mirrored = self.prior.shape.linear_fitter(to_complex(outputs[0]))
        rows, offsets = tile.locate_points(to_xy(centers))
        centers = (centers[rows] + to_complex(offsets)) / scale
        proposals = Proposals(scores[rows], centers, axes[rows] / scale, mirrored[rows])
        settings = self.settings
        return apply_proposal_nms(proposals, self.prior, settings.nms_distance, settings.vote)

    def _refine_until_aligned(self, pyramid: ImagePyramid, proposals: Proposals) -> Candidates:
        """Refine `proposals`, and again those that turn out to be misaligned in their patch."""
        parts, refined = [], self._refine_proposals(pyramid, proposals)
        for _ in range(self.settings.max_refinements - 1):
            new_pose = self.prior.shape.linear_fitter(refined.points)
            errors = np.hypot(
                np.abs(new_pose.centers - proposals.centers),
                np.abs(new_pose.axes - proposals.axes) / 2,
            )
            lengths = self.prior.body_length_ratio * np.abs(proposals.axes)
            is_misaligned = errors > MAX_ALIGNMENT_ERROR * lengths
            is_misaligned |= new_pose.mirrored != proposals.mirrored
            is_misaligned &= refined.scores >= MIN_REPEAT_SCORE
            if not is_misaligned.any():
                break
            parts.append(refined.select_rows(~is_misaligned))
            order = (-refined.scores).argsort(kind="stable")
            proposals = apply_proposal_nms(
                Proposals(refined.scores, *new_pose).select_rows(order[is_misaligned[order]]),
                self.prior,
                FINAL_NMS_FACTOR * self.settings.nms_distance,
            )
            refined = self._refine_proposals(pyramid, proposals)
        return Candidates(*concatenate_columns([*parts, refined]))

    def _refine_proposals(self, pyramid: ImagePyramid, proposals: Proposals) -> Candidates:
        window, size, pose = self.prior.window, self.settings.patch_size, proposals.pose
        if self.second_look is None or size is None or not len(pose.axes):
            return Candidates.create_empty(self.prior)
        batches = (
            pose.take(slice(start, start + REFINEMENT_BATCH_SIZE))
            for start in range(0, len(pose.axes), REFINEMENT_BATCH_SIZE)
        )
        scores, shapes, visibility, species = concatenate_columns(
            self.second_look(extract_aligned_crops(pyramid, batch, window, size))
            for batch in batches
        )
        flip_indices = self.prior.shape.flip_indices
        return Candidates(
            np.sqrt(scores * proposals.scores),
            pose.to_image(to_complex(shapes), flip_indices),
            np.where(pose.mirrored[:, None], visibility[:, flip_indices], visibility),
            species,
        )
