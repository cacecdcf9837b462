"""Pre- and post-processing of a mask network, shared by torch and exported graphs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import cv2
import numpy as np

from mmfish.geometry.distance_transform import compute_distance_transform
from mmfish.geometry.line_fit import fit_extent
from mmfish.geometry.midline import fit_directed_extent
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.polylines import compute_polygon_area
from mmfish.geometry.sampling import ImagePyramid
from mmfish.geometry.tracing import trace_logits
from mmfish.inference.backends.graph import Graph
from mmfish.inference.tiles import pad_to_stride
from mmfish.structures import Fish, LabelSet

STRIDE = 32  # of the networks' coarsest feature map
NO_CATEGORY_ID = -1  # the COCO category id of a fish whose species is not predicted
# The following values were chosen empirically.
MAX_IMAGE_SIDE = 2048  # of the coarse pass, in network pixels; bounds memory
CROP_FILL_FRACTION = 0.88  # of a refinement crop's width that the fish spans
MIN_AREA = 40  # network pixels in the coarse pass, where a median fish has 2,000 or more
FRAGMENT_AREA_FRACTION = 0.2  # a smaller region next to a fish may be its own tail or fin
MIN_OVERLAP_FRACTION = 0.3  # of a refined region that must lie inside the coarse outline
MAX_LENGTH_CHANGE = 0.06  # a larger relative change means a badly framed crop, which is cut again

ScoredOutline = tuple[np.ndarray, float]


@dataclass(frozen=True)
class MaskDatasetStats:
    """Statistics of a mask model's training labels. Stored by field name in model.json."""

    photo_side: int  # the coarse pass resizes the image's longer side to this length
    fish_pixels: float  # the median fish length at that size
    labelled_species: Sequence[str] = ("fish",)
    category_id: int = 1  # of the first of `labelled_species`

    def get_category(self) -> tuple[str, int]:
        """Return the species and COCO id of all predictions: the network has only one class."""
        if len(self.labelled_species) == 1:
            return self.labelled_species[0], self.category_id
        return "fish", NO_CATEGORY_ID

    def format_summary(self) -> list[str]:
        lines = [
            f"fish size: {self.fish_pixels / self.photo_side:.0%} of the image's longer side",
            f"coarse pass: images resized to {self.photo_side} px",
        ]
        if len(self.labelled_species) > 1:
            names = ", ".join(self.labelled_species)
            lines.append(f"species: a mask model does not classify {names}; it predicts 'fish'")
        return lines

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> MaskDatasetStats:
        return replace(cls(**stored), labelled_species=tuple(stored["labelled_species"]))

    def align_labels(self, labels: LabelSet) -> LabelSet:
        """Return `labels` unchanged: masks have no keypoint or class order to align."""
        return labels


@dataclass(frozen=True)
class MaskPredictor:
    """Segments the resized image, then refines each fish in an aligned full-resolution crop."""

    prior: MaskDatasetStats
    patch_size: tuple[int, int] | None  # crop width and height; None disables refinement
    network: Graph  # (N, H, W, 3) uint8 RGB to [(N, H, W) logits]

    def __call__(
        self, image: np.ndarray, min_score: float = 0.0, fish_size: float | None = None
    ) -> Fish:
        """Predict sub-pixel outlines.

        Args:
            image: (H, W, 3) uint8 RGB.
            min_score: The score threshold.
            fish_size: The median fish length in pixels. By default, the fraction of the image's
                longer side that it had in training.

        Returns:
            Fish in descending area.
        """
        pyramid, scale = ImagePyramid(image), self.prior.photo_side / max(image.shape[:2])
        if fish_size:
            scale = min(self.prior.fish_pixels / fish_size, MAX_IMAGE_SIDE / max(image.shape[:2]))
        resized = pyramid.resize(scale)
        height, width = resized.shape[:2]
        logits = self.network(pad_to_stride(resized, STRIDE)[None])[0][0, :height, :width]
        contours = trace_logits(logits, MIN_AREA)
        coarse_outlines = [contour / scale for contour in contours]

        results: list[ScoredOutline] = []
        for contour, outline in zip(contours, coarse_outlines, strict=True):
            if self.patch_size is None:
                results.append((outline, _compute_score(logits, contour)))
            elif not any(_contains_center(refined, outline) for refined, _ in results):
                others = [other for other in coarse_outlines if other is not outline]
                results += self._refine_outline(pyramid, outline, others, self.patch_size)
        size = image.shape[1], image.shape[0]
        results = [(line.clip(0, size), score) for line, score in results if score >= min_score]
        results = [result for result in results if compute_polygon_area(result[0]) > 1]
        return build_outlined_fish(
            [outline for outline, _ in results], [score for _, score in results]
        )

    def _refine_outline(
        self,
        pyramid: ImagePyramid,
        coarse: np.ndarray,
        others: list[np.ndarray],
        patch_size: tuple[int, int],
        retries: int = 1,
    ) -> list[ScoredOutline]:
        """Segment a crop around `coarse`, without the pixels that are nearer to `others`."""
        extent, width = fit_directed_extent(coarse), patch_size[0]
        pixel_size = extent.length / (CROP_FILL_FRACTION * width)
        min_height = extent.width / pixel_size / CROP_FILL_FRACTION
        height = max(patch_size[1], math.ceil(min_height / STRIDE) * STRIDE)
        center, step = complex(*extent.center), complex(*extent.direction) * pixel_size
        crop_center = complex(width, height) / 2
        crop = pyramid.extract_crop(center, step, 1j * step, (width, height))
        logits = self.network(crop[None])[0][0]

        def compute_distances(outlines: list[np.ndarray]) -> np.ndarray:
            local = [to_xy((to_complex(line) - center) / step + crop_center) for line in outlines]
            return compute_distance_transform(fill_outline(local, width, height))

        distances = compute_distances([coarse])
        fragment_area = FRAGMENT_AREA_FRACTION * compute_polygon_area(coarse)
        if neighbors := [other for other in others if compute_polygon_area(other) > fragment_area]:
            logits[compute_distances(neighbors) < distances] = -10
        contours = [
            contour
            for contour in trace_logits(logits, fragment_area / pixel_size**2 / 4)
            if (distances[fill_outline([contour], width, height)] == 0).mean()
            > MIN_OVERLAP_FRACTION
        ]
        outlines = [to_xy((to_complex(line) - crop_center) * step + center) for line in contours]
        results = []
        for contour, outline in zip(contours, outlines, strict=True):
            if retries and abs(fit_extent(outline).length / extent.length - 1) > MAX_LENGTH_CHANGE:
                rest = others + [other for other in outlines if other is not outline]
                results += self._refine_outline(pyramid, outline, rest, patch_size, retries - 1)
            else:
                results.append((outline, _compute_score(logits, contour)))
        return results


def build_outlined_fish(outlines: list[np.ndarray], scores: list[float] | None = None) -> Fish:
    """Build fish with the boxes, headings and areas that their (P, 2) outlines imply."""
    extents = [fit_directed_extent(outline) for outline in outlines]
    headings = [np.angle(complex(*extent.direction), deg=True) % 360 for extent in extents]
    return Fish.create(
        np.empty((len(outlines), 0, 2)),
        boxes=[(outline.min(axis=0), outline.max(axis=0)) for outline in outlines],
        rotated_boxes=[
            np.r_[extent.center, extent.length, extent.width, heading]
            for extent, heading in zip(extents, headings, strict=True)
        ],
        headings=headings,
        areas=[compute_polygon_area(outline) for outline in outlines],
        outlines=[[outline] for outline in outlines],
        scores=scores,
    )


def _compute_score(logits: np.ndarray, outline: np.ndarray) -> float:
    """The mean foreground probability inside `outline`."""
    inside = fill_outline([outline], logits.shape[1], logits.shape[0])
    return float((1 + np.tanh(logits[inside] / 2).mean()) / 2)


def _contains_center(outline: np.ndarray, other: np.ndarray) -> bool:
    return cv2.pointPolygonTest(outline.astype(np.float32), other.mean(axis=0).tolist(), False) > 0
