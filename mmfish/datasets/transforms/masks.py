"""Transforms for mask models. Each adds or modifies "img", "mask" and "ignored"."""

from typing import Any

import cv2
import numpy as np
import torch
from mmengine.structures import BaseDataElement
from numpy import random

from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.points import to_complex, to_xy
from mmfish.inference.ignored_regions import fill_regions
from mmfish.inference.mask_predictor import CROP_FILL_FRACTION
from mmfish.io.masks import read_mask
from mmfish.registry import TRANSFORMS

Results = dict[str, Any]


def _extract_crop(
    results: Results, center: complex, right: complex, down: complex, size: tuple[int, int]
) -> Results:
    """Extract an affine crop. Its mask is rasterized from the outlines, not resampled."""
    example, steps = results["example"], to_xy(np.array([right, down]))
    local, ignored = (
        [
            to_xy(to_complex(polygon) - center) @ np.linalg.inv(steps) + np.divide(size, 2)
            for polygon in group
        ]
        for group in (example.outlines, example.ignored)
    )
    mask = fill_outline(local, *size).view(np.uint8)
    for outline in local:
        _mark_extreme_points(mask, outline)
    return {
        "img": example.image.extract_crop(center, right, down, size),
        "mask": mask,
        "ignored": fill_regions(ignored, *size).view(np.uint8),
    }


def _mark_extreme_points(mask: np.ndarray, outline: np.ndarray) -> None:
    """Set the pixels at the outline's extremes, which rasterization drops from sharp tips."""
    extremes = outline[[*outline.argmin(axis=0), *outline.argmax(axis=0)]]
    # Half a pixel inward is the last row or column whose center line the tip crosses.
    pixels = np.floor(extremes + np.vstack([np.eye(2), -np.eye(2)]) / 2).astype(int)
    columns, rows = pixels[((pixels >= 0) & (pixels < mask.shape[::-1])).all(axis=1)].T
    mask[rows, columns] = 1


@TRANSFORMS.register_module()
class RandomMaskCrop:
    """Extracts an input of the coarse pass, or an aligned patch of the refinement stage.

    Args:
        size: The width and height of the crop.
        coarse_probability: The probability of a coarse pass input, at any rotation.
        reverse_probability: The probability that an aligned fish faces left.
    """

    def __init__(
        self,
        size: tuple[int, int],
        coarse_probability: float = 0.15,
        reverse_probability: float = 0.1,
    ) -> None:
        self.size, self.coarse_probability, self.reverse_probability = (
            size,
            coarse_probability,
            reverse_probability,
        )

    def __call__(self, results: Results) -> Results:
        example, y_direction = results["example"], random.choice([-1j, 1j])
        if not example.extents or random.random() < self.coarse_probability:
            pixel = max(example.size) / results["prior"].photo_side
            right = pixel * np.exp(random.triangular(-1.1, 0, 1.1) + 2j * np.pi * random.random())
            center = complex(*random.uniform(0.2, 0.8, 2) * example.size)
            return _extract_crop(results, center, right, y_direction * right, self.size)
        fish = example.extents[random.randint(len(example.extents))]
        center = complex(*fish.center + random.uniform(-0.02, 0.02, 2) * fish.length)
        step = complex(*fish.direction) * fish.length / (CROP_FILL_FRACTION * self.size[0])
        step *= np.exp(1j * random.uniform(-0.08, 0.08))
        # A fish that is deeper than the patch gets a random vertical offset.
        overflow = max(fish.width / CROP_FILL_FRACTION / abs(step) - self.size[1], 0)
        center += 1j * step * overflow * random.uniform(-0.5, 0.5)
        along, across = np.exp(random.uniform(-0.06, 0.06, 2))
        along *= -1 if random.random() < self.reverse_probability else 1
        return _extract_crop(results, center, step * along, y_direction * step * across, self.size)


@TRANSFORMS.register_module()
class ResizeLongSide:
    """Scales the image's long side to the width of `size`. A portrait image is rotated first."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size

    def __call__(self, results: Results) -> Results:
        width, height = results["example"].size
        right = max(width, height) / self.size[0] * (1j if height > width else 1 + 0j)
        return _extract_crop(results, complex(width, height) / 2, right, 1j * right, self.size)


@TRANSFORMS.register_module()
class RandomContrast:
    """Multiplies "img" by a factor drawn uniformly from the range `factors`."""

    def __init__(self, factors: tuple[float, float] = (0.5, 1.5)) -> None:
        self.factors = factors

    def __call__(self, results: Results) -> Results:
        image = cv2.convertScaleAbs(results["img"], alpha=random.uniform(*self.factors))
        return {**results, "img": image}


@TRANSFORMS.register_module()
class RandomWarp:
    """Applies a random rotation, translation and scale in one warp, replicating the border.

    Args:
        degrees: The maximum rotation.
        shift: The maximum translation, as a fraction of the image's sides.
        zoom: The maximum relative change of scale.
    """

    def __init__(self, degrees: float = 45, shift: float = 0.02, zoom: float = 0.01) -> None:
        self.degrees, self.shift, self.zoom = degrees, shift, zoom

    def __call__(self, results: Results) -> Results:
        size = results["mask"].shape[::-1]
        image_center = (np.array(size) - 1) / 2
        rotation = cv2.getRotationMatrix2D((0, 0), random.uniform(-1, 1) * self.degrees, 1)[:, :2]
        linear = rotation * (1 + self.zoom * random.uniform(-1, 1, 2))
        offset = image_center - linear @ image_center + self.shift * random.uniform(-1, 1, 2) * size
        warp = {"M": np.c_[linear, offset], "dsize": size, "borderMode": cv2.BORDER_REPLICATE}
        return {name: cv2.warpAffine(results[name], **warp) for name in ("img", "mask", "ignored")}


@TRANSFORMS.register_module()
class PackMaskInputs:
    """Packs an (H, W, 3) image and an (H, W) `gt_mask`.

    In training the mask is 1 on fish, 0 on background and -1 where ignored. Otherwise it is
    boolean.
    """

    def __call__(self, results: Results) -> Results:
        inputs = torch.from_numpy(results["img"])
        if "mask" in results:
            mask = results["mask"].astype(np.int8)
            mask[results["ignored"] > results["mask"]] = -1
            return {"inputs": inputs, "data_samples": BaseDataElement(gt_mask=mask)}
        frame = results["frame"]
        names = {"img_id": frame.id, "img_path": str(frame.path)}
        sample = BaseDataElement(metainfo=names, gt_mask=read_mask(frame))
        return {"inputs": inputs, "data_samples": sample}
