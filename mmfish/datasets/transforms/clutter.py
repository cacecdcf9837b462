"""Background augmentation, so that a model does not take whatever is new to it for a fish."""

from typing import Any

import cv2
import numpy as np
from numpy import random

from mmfish.datasets.transforms.textures import ClutterPool, draw_distractor
from mmfish.geometry.points import compute_bounds
from mmfish.registry import TRANSFORMS

Results = dict[str, Any]

# All chosen empirically.
PASTE_MARGIN = 0.25  # around a pasted box, over its long side
MAX_DECOY_COUNT = 3
DISTRACTOR_PROBABILITY = 0.75  # that a negative patch has an elongated object at its center
MIN_BLANK_FRACTION = 0.4  # of an image that is pure black or white, for it to count as cut out
BLANK_TOLERANCE = 8  # gray levels of JPEG noise around a cut-out


@TRANSFORMS.register_module()
class RandomClutter:
    """Replaces the background of a crop with boxes by procedural clutter.

    The fish stay, with soft margins. So do a few random patches, lest a patch mean a fish.

    Args:
        probability: The fraction of the crops that get clutter.
        empty_probability: The fraction of those that keep nothing of the crop.
    """

    def __init__(self, probability: float = 0.12, empty_probability: float = 0.5) -> None:
        self.probability, self.empty_probability = probability, empty_probability
        self.pool = ClutterPool()

    def __call__(self, results: Results) -> Results:
        if random.random() >= self.probability:
            return results
        image = results["img"]
        if random.random() < self.empty_probability:
            empty_image = self.sample_empty_image(*image.shape[:2])
            return {**self.remove_targets(results), "img": empty_image}
        clutter, opacity = self.pool.sample_image(*image.shape[:2]), self.compute_opacity(results)
        return {**results, "img": cv2.blendLinear(image, clutter, opacity, 1 - opacity)}

    def sample_empty_image(self, height: int, width: int) -> np.ndarray:
        return self.pool.sample_image(height, width)

    def remove_targets(self, results: Results) -> Results:
        keys = "gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"
        return {**results, **{key: results[key][:0] for key in keys}}

    def compute_opacity(self, results: Results) -> np.ndarray:
        """Return the (H, W) float32 weight of the original pixels."""
        return _compute_box_opacity(results["gt_bboxes"], results["img"].shape[:2])


@TRANSFORMS.register_module()
class RandomKeypointClutter(RandomClutter):
    """`RandomClutter` for the outputs of `RandomFishCrop` and `RandomFishPatches`.

    Args:
        patch_probability: The fraction of the patches that become negatives of clutter.
        options: See `RandomClutter`.
    """

    def __init__(self, patch_probability: float = 0.08, **options: Any) -> None:
        super().__init__(**options)
        self.patch_probability = patch_probability

    def __call__(self, results: Results) -> Results:
        if patches := results.get("patches"):
            is_clutter = random.random(len(patches["pixels"])) < self.patch_probability
            for index in np.flatnonzero(is_clutter):
                patches["pixels"][index] = self.pool.sample_image(*patches["pixels"].shape[1:3])
                if random.random() < DISTRACTOR_PROBABILITY:
                    draw_distractor(patches["pixels"][index])
            patches["ignored"] &= ~is_clutter
            rows = ~is_clutter[patches["fish"]["images"]]
            patches["fish"] = {name: values[rows] for name, values in patches["fish"].items()}
        return super().__call__(results)

    def remove_targets(self, results: Results) -> Results:
        crop = results["crop"]
        fish = {name: values[:0] for name, values in crop["fish"].items()}
        return {**results, "crop": {"fish": fish, "ignored": np.zeros_like(crop["ignored"])}}

    def compute_opacity(self, results: Results) -> np.ndarray:
        boxes = compute_bounds(results["crop"]["fish"]["keypoints"])
        return _compute_box_opacity(boxes, results["img"].shape[:2])


@TRANSFORMS.register_module()
class RandomMaskClutter(RandomClutter):
    """`RandomClutter` for a crop with a "mask".

    A crop without a fish shows an object that fills it, as the refinement stage would see a
    false detection: a board against the black padding, a label or a tool.
    """

    def sample_empty_image(self, height: int, width: int) -> np.ndarray:
        inside, outside = (self._sample_surface(height, width) for _ in range(2))
        if random.random() < 0.3:
            outside[...] = 0
        opacity = np.zeros((height, width), np.float32)
        sides = random.uniform((0.6, 0.2), (1, 1.6)) * (width, height)
        box = (width / 2, height / 2), sides.tolist(), random.normal(0, 4)
        if random.random() < 0.6:
            cv2.fillConvexPoly(opacity, cv2.boxPoints(box).astype(np.int32), 1)
        else:
            cv2.ellipse(opacity, box, 1, -1)
        return cv2.blendLinear(inside, outside, opacity, 1 - opacity)

    def _sample_surface(self, height: int, width: int) -> np.ndarray:
        """Return clutter, or half of the time a nearly plain color."""
        clutter = self.pool.sample_image(height, width)
        if random.random() < 0.5:
            return clutter
        color = random.uniform(0, 300) + random.random() * random.normal(0, 90, 3)
        weight = 0.2 * random.random() ** 2
        return cv2.addWeighted(
            clutter, weight, np.full_like(clutter, color.clip(0, 255)), 1 - weight, 0
        )

    def remove_targets(self, results: Results) -> Results:
        return {**results, **{key: np.zeros_like(results[key]) for key in ("mask", "ignored")}}

    def compute_opacity(self, results: Results) -> np.ndarray:
        """The margin is random, so that the border of the pasted region is no cue."""
        mask = results["mask"] | results["ignored"]
        kernel = np.ones((2 * random.randint(8) + 1,) * 2, np.uint8)
        return cv2.blur(cv2.dilate(mask, kernel).astype(np.float32), (2, 2))


@TRANSFORMS.register_module()
class FillBlankBackground:
    """Fills a pure black or white background with clutter, in the crop and in each patch.

    A model of cut-out fish would otherwise learn the cut-outs' shapes, and fail in real water.

    Args:
        probability: The fraction of such images that are filled.
    """

    def __init__(self, probability: float = 0.5) -> None:
        self.probability, self.pool = probability, ClutterPool()

    def __call__(self, results: Results) -> Results:
        patches = results["patches"]["pixels"] if "patches" in results else []
        for image in [results["img"], *patches]:
            for low in (0, 255 - BLANK_TOLERANCE):
                is_blank = cv2.inRange(image, (low,) * 3, (low + BLANK_TOLERANCE,) * 3)
                is_cut_out = cv2.countNonZero(is_blank) > MIN_BLANK_FRACTION * is_blank.size
                if is_cut_out and random.random() < self.probability:
                    self._fill_background(image, is_blank)
        return results

    def _fill_background(self, image: np.ndarray, is_blank: np.ndarray) -> None:
        # The median filter keeps dark eyes and fins, and the dilation removes the cut-out's rim.
        is_blank = cv2.dilate(cv2.medianBlur(is_blank, 3), np.ones((2, 2), np.uint8))
        opacity = cv2.blur(is_blank.astype(np.float32) / 255, (2, 2))
        clutter = self.pool.sample_image(*image.shape[:2])
        water = np.full_like(image, np.add(cv2.mean(image, 255 - is_blank)[:3], 40).clip(0, 255))
        weight = random.random()
        clutter = cv2.addWeighted(clutter, weight, water, 1 - weight, 0)
        image[...] = cv2.blendLinear(clutter, image, opacity, 1 - opacity)


def _compute_box_opacity(boxes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return (H, W) weights that are 1 around (N, 4) `boxes` and around a few shifted copies."""
    opacity = np.zeros(shape, np.float32)
    if not len(boxes):
        return opacity
    decoys = boxes[random.randint(len(boxes), size=random.randint(MAX_DECOY_COUNT + 1))]
    shifts = random.uniform(0, shape[::-1], (len(decoys), 2)) - decoys[:, :2]
    for box in np.vstack([boxes, decoys + np.tile(shifts, 2)]):
        margin = PASTE_MARGIN * (box[2:] - box[:2]).max() * random.uniform(0.5, 2, 4)
        left, top, right, bottom = (box + margin * (-1, -1, 1, 1)).clip(0).astype(int)
        opacity[top:bottom, left:right] = 1
    return cv2.blur(opacity, (shape[0] // 20 + 1,) * 2)
