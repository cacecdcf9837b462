"""Simulates fish that touch or cross, which many label sets mark only as crowds."""

import math

import cv2
import numpy as np
from numpy import random

from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.datasets.transforms.cutouts import RING_WIDTH, Cutout, extract_cutout
from mmfish.geometry.points import compute_bounds, to_complex, to_xy
from mmfish.geometry.sampling import sample_image
from mmfish.geometry.upright import compute_intersection_areas
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.structures import HIDDEN, Fish

# In body lengths, and chosen empirically.
WINDOW_RADIUS = 3  # of the part of the frame that is kept; it covers a training crop
DISTANCE_LIMITS = 0.15, 0.7  # between the centers of the two fish
MAX_CUTOUT_SIDE = 512  # pixels; bounds the time of one sample


def add_crossing_fish(example: TrainingFrame, prior: KeypointDatasetStats) -> TrainingFrame:
    """Paste a random fish against another, and return only the surroundings of the two.

    `example` itself is returned unless that fish is isolated and stands out from its background.
    """
    source, host = random.randint(len(example.fish), size=2)
    centers, axes, _ = prior.shape.linear_fitter(to_complex(example.imputed_keypoints))
    if not (cutout := _cut_out_fish(example, source, centers[source], axes[source], prior.window)):
        return example

    # Half of the fish are about parallel to the host, as in a school.
    turn = np.angle(axes[host] / axes[source]) + random.normal(0, random.choice([0.4, math.pi]))
    rotation = 1 if prior.upright else np.exp(1j * turn)
    direction = rotation * axes[source] / abs(axes[source])
    length = prior.body_length_ratio * abs(axes[source])
    offset = length * random.uniform(*DISTANCE_LIMITS) * np.exp(2j * math.pi * random.random())
    image, origin = example.image.copy_window(centers[host] + offset, WINDOW_RADIUS * length)
    pixels, level_scale = image.get_level(1)
    target = centers[host] + offset - origin
    if not _blend_rotated(cutout, pixels, target * level_scale, direction):
        return example

    def move_keypoints(keypoints: np.ndarray) -> np.ndarray:
        points = to_complex(keypoints)
        pasted = target + rotation * (points[source] - centers[source])
        return to_xy(np.vstack([points - origin, pasted]))

    fish = Fish.concatenate([example.fish, example.fish[source]])
    fish.keypoints = move_keypoints(example.fish.keypoints)
    imputed = move_keypoints(example.imputed_keypoints)
    cutout_points = (to_complex(imputed[:-1]) - target) * level_scale / direction
    is_covered = sample_image(cutout.opacity[..., 0], cutout_points + _get_center(cutout)) > 0.5
    fish.visibility[:-1][is_covered & example.fish.labeled] = HIDDEN
    is_inside = ((imputed >= 0) & (imputed <= image.size)).all(axis=(1, 2))
    ignored = example.ignored - [origin.real, origin.imag] * 2
    ignored = np.vstack([ignored, compute_bounds(imputed[~is_inside])])
    return TrainingFrame(image, image.size, fish[is_inside], imputed[is_inside], ignored)


def _cut_out_fish(
    example: TrainingFrame, row: int, center: complex, axis: complex, window: tuple[float, float]
) -> Cutout | None:
    """Return the fish at `row` with its `axis` along x, in pixels of the finest pyramid level."""
    _, level_scale = example.image.get_level(1)
    width, height = (math.ceil(side * abs(axis) * level_scale) + 2 * RING_WIDTH for side in window)
    if min(width, height) < 3 * RING_WIDTH or width > MAX_CUTOUT_SIDE:
        return None
    step = axis / abs(axis) / level_scale
    corners = center + step / 2 * np.outer([1, -1], [width + 1j * height, width - 1j * height])
    others = np.delete(compute_bounds(example.imputed_keypoints), row, axis=0)
    [bounds] = compute_bounds(to_xy(corners.reshape(1, 4)))
    if compute_intersection_areas(bounds, np.vstack([others, example.ignored])).any():
        return None
    return extract_cutout(example.image.extract_crop(center, step, 1j * step, (width, height)))


def _get_center(cutout: Cutout) -> complex:
    """Return the center of `cutout` in OpenCV's coordinates, with pixel centers at integers."""
    return complex(cutout.opacity.shape[1] - 1, cutout.opacity.shape[0] - 1) / 2


def _blend_rotated(cutout: Cutout, pixels: np.ndarray, center: complex, direction: complex) -> bool:
    """Draw `cutout` at `center`, with its x axis along `direction`. False if it does not fit."""
    radius = abs(_get_center(cutout))
    left, top, side = int(center.real - radius), int(center.imag - radius), int(2 * radius) + 2
    if min(left, top) < 0 or left + side > pixels.shape[1] or top + side > pixels.shape[0]:
        return False
    origin = center - complex(left + 0.5, top + 0.5) - direction * _get_center(cutout)
    matrix = to_xy(np.array([direction, 1j * direction, origin])).T
    layers = cv2.warpAffine(np.dstack(cutout), matrix, (side, side))
    rotated = Cutout(layers[..., :3], layers[..., 3:])
    rotated.blend_into(pixels[top : top + side, left : left + side])
    return True
