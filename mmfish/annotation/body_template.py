"""The mean fish shape of a label set, used to flip, mirror and add keypoint labels."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mmfish.checking.poses import compute_reversed_order
from mmfish.geometry.points import compute_spans, to_complex, to_xy
from mmfish.io.labels.review_names import select_keypoints
from mmfish.shape import ShapeModel, SimilarityTransform, fit_shape_model, infer_skeleton
from mmfish.shape.fitting import MAX_KEYPOINTS
from mmfish.shape.transforms import EPSILON
from mmfish.structures import Fish, LabelSet

# All chosen empirically.
_MAX_SAMPLE_SIZE = 2000  # frames, and fish, that the shape model is fitted to
_MIN_LABELED_FRACTION = 0.05  # a keypoint that is labeled on fewer fish is left out of the model
_SYMMETRY_TOLERANCE = 0.2  # body lengths between a keypoint and its reversed counterpart
_MIN_OUTLIER_DISTANCE = 0.15  # shape distance above which a head/tail name swap is considered


@dataclass(frozen=True)
class BodyTemplate:
    shape: ShapeModel
    keypoint_indices: np.ndarray  # the keypoints of the label set that `shape` models
    mirrored_facing_right: bool  # in side view, whether an upright fish facing right is reflected

    @classmethod
    def from_labels(cls, labels: LabelSet) -> BodyTemplate | None:
        """Fit the template. Return None if no fish has two keypoints, or there are too many."""
        frames = labels.frames[:: len(labels.frames) // _MAX_SAMPLE_SIZE + 1]
        fish = replace(labels, frames=frames).concatenate_fish()
        fish = fish[~fish.crowd & (compute_spans(fish.keypoints) > 0)]
        fish = fish[:: len(fish) // _MAX_SAMPLE_SIZE + 1]
        indices = np.flatnonzero(fish.labeled.sum(axis=0) > _MIN_LABELED_FRACTION * len(fish))
        keypoints = fish.keypoints[:, indices]
        if len(indices) > MAX_KEYPOINTS or not (compute_spans(keypoints) > 0).any():
            return None
        declared = select_keypoints(labels.skeleton, indices.tolist())
        sample = [replace(frames[0], fish=Fish.create(keypoints))]
        skeleton = infer_skeleton(replace(labels, skeleton=declared, frames=sample))
        shape = fit_shape_model(keypoints, skeleton)
        pose = shape.fit_transforms(keypoints)
        return cls(shape, indices, bool(np.mean(pose.mirrored == (pose.axes.real > 0)) > 0.5))

    @property
    def end_indices(self) -> list[int]:
        """The indices of head and tail among the keypoints of `shape`."""
        return [self.shape.skeleton.head or 0, self.shape.skeleton.tail or 0]

    def flip_head_tail(self, points: np.ndarray) -> np.ndarray:
        """Reverse one fish along its axis. `points` and the result are (K, 3) x, y, visibility."""
        modeled, shape, ends = points[self.keypoint_indices], self.shape, self.end_indices
        reversal = compute_reversed_order(shape)[shape.flip_indices]
        labeled = np.flatnonzero(modeled[:, 2])
        if abs(shape.mean.real[reversal] + shape.mean.real).max() < _SYMMETRY_TOLERANCE:
            flipped = modeled[reversal]
        elif len(labeled) == 2:  # too few keypoints to locate the body
            flipped = modeled.copy()
            flipped[labeled] = modeled[labeled[::-1]]
        else:
            flipped = self._reflect_points(modeled, reverse_axis=True)
        # If only the head and tail names were swapped, the other keypoints are already correct.
        swapped = modeled.copy()
        swapped[ends] = modeled[ends[::-1]]
        flipped_distance, swapped_distance = shape.compute_distances(
            np.stack([flipped, swapped])[..., :2]
        )
        is_outlier = flipped_distance > max(_MIN_OUTLIER_DISTANCE, 2 * swapped_distance)
        is_name_swap = modeled[ends, 2].all() and is_outlier
        return self._replace_modeled_points(points, swapped if is_name_swap else flipped)

    def mirror_sides(self, points: np.ndarray) -> np.ndarray:
        """Swap left and right, or in side view dorsal and ventral, of (K, 3) `points`."""
        modeled = points[self.keypoint_indices]
        if self.shape.two_flanks:
            mirrored = self._reflect_points(modeled, reverse_axis=False)
        else:
            mirrored = modeled[self.shape.flip_indices]
        return self._replace_modeled_points(points, mirrored)

    def place_keypoints(self, head: complex, tail: complex, keypoint_count: int) -> np.ndarray:
        """Return (keypoint_count, 2) the mean shape from `head` to `tail`; NaN if not modeled."""
        is_mirrored = self.shape.two_flanks and (
            ((head - tail).real > 0) == self.mirrored_facing_right
        )
        upright = SimilarityTransform(np.zeros(1), np.ones(1), np.array([is_mirrored]))
        [mean] = upright.to_image(self.shape.mean, self.shape.flip_indices)
        mean_head, mean_tail = mean[self.end_indices]
        points = tail + (mean - mean_tail) / (mean_head - mean_tail) * (head - tail)
        return self._replace_modeled_points(np.full((keypoint_count, 2), np.nan), to_xy(points))

    def _reflect_points(self, points: np.ndarray, reverse_axis: bool) -> np.ndarray:
        """Reflect the modeled `points` along the body axis if `reverse_axis`, else across it."""
        shape, flip_indices = self.shape, self.shape.flip_indices
        completed = to_complex(shape.impute_keypoints(points[None, :, :2]))[0]
        head, tail = completed[self.end_indices]
        if head == tail:
            return points
        aligned = (completed - tail) / (head - tail)  # tail at 0, head at 1
        # Without a head or tail, reflect within the labeled range, so the points stay on the fish.
        positions = aligned.real[points[:, 2] > 0]
        span = 1 if points[self.end_indices, 2].all() else positions.min() + positions.max()
        if shape.two_flanks:
            aligned = span - aligned.conj() if reverse_axis else aligned.conj()
        else:  # top view: rotate by 180 degrees, then restore the bend with a fitted parabola
            midline = (aligned + aligned[flip_indices]) / 2
            parabola = midline.real * (1 - midline.real)
            bend = (parabola @ midline.imag) / (parabola @ parabola + EPSILON)
            aligned = span - aligned + 2j * parabola * bend
        reflected = np.column_stack([to_xy(tail + aligned * (head - tail)), points[:, 2]])
        reflected[points[:, 2] == 0, :2] = np.nan
        return reflected[flip_indices] if shape.two_flanks else reflected

    def _replace_modeled_points(self, points: np.ndarray, modeled: np.ndarray) -> np.ndarray:
        """Keep the other keypoints: landmarks added in the review were placed on the image."""
        points = points.copy()
        points[self.keypoint_indices] = modeled
        return points
