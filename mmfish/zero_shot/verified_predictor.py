"""Zero-shot outlines for measuring: each is verified as a fish, and then refined on its own.

The detector cannot verify its own boxes: it takes most isolated objects for its prompt. The
thresholds in this module were chosen empirically.
"""

from __future__ import annotations

import numpy as np

from mmfish.autolabel.features import create_outlined_fish
from mmfish.autolabel.proposals import suppress_duplicate_masks
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.sampling import ImagePyramid
from mmfish.morphometry.flags import FlagColumns
from mmfish.morphometry.snout import is_snout_hidden
from mmfish.structures import Fish
from mmfish.zero_shot.classifier import FishClassifier
from mmfish.zero_shot.crop_segmentation import CROP_SIZE, Crop, refine_outline, segment_box
from mmfish.zero_shot.networks import Detector, Segmenter
from mmfish.zero_shot.predictor import MAX_SIDE, detect_boxes

PROMPT = "a photo of a fish"  # OWL-ViT scores fish about twice as high with it as with "fish"
_MIN_VERIFIED_SCORE = 0.15  # the classifier's, for the outlined pixels alone
# A box with this detector score always gets a row, in case the classifier lacks its body form.
_CONFIDENT_BOX_SCORE = 0.4
# Any other box needs these classifier scores: for its crop to be outlined, and then to get a row.
_MIN_CROP_SCORE, _MIN_OUTLINE_SCORE = 0.02, 0.05
_BACKGROUND_GRAY = 128


class VerifiedPredictor:
    """Maps an (H, W, 3) RGB image to fish with outlines and scores, and to their flags."""

    def __init__(self, detector: str, segmenter: str, min_score: float | None) -> None:
        self.detector, self.segmenter = Detector(detector, PROMPT), Segmenter(segmenter, CROP_SIZE)
        self.fine_segmenter = Segmenter(segmenter)
        self.classifier, self.min_score = FishClassifier(), min_score or 0.0

    def __call__(self, pixels: np.ndarray) -> tuple[Fish, FlagColumns]:
        image = ImagePyramid(pixels)
        fish = self._propose_fish(image, min(MAX_SIDE / max(pixels.shape), 1))
        is_verified = fish.scores >= _MIN_VERIFIED_SCORE
        outlines = [outline for [outline] in fish.outlines]
        is_certain, is_hidden = np.ones(len(fish), bool), np.zeros(len(fish), bool)
        for row in np.flatnonzero(is_verified):
            outlines[row], is_certain[row] = refine_outline(
                self.fine_segmenter, image, outlines[row]
            )
            crop = Crop.from_outline(outlines[row])
            is_hidden[row] = is_snout_hidden(
                crop.extract_pixels(image), crop.to_crop(outlines[row])
            )
        clipped = [outline.clip(0, pixels.shape[1::-1]) for outline in outlines]
        flags = {
            "unverified": ~is_verified,
            "uncertain_outline": ~is_certain,
            "hidden_snout": is_hidden,
        }
        return create_outlined_fish(clipped, fish.scores), flags

    def _propose_fish(self, image: ImagePyramid, scale: float) -> Fish:
        """Return the objects that may be fish, each once, with the classifier's scores."""
        resized = image.resize(scale)
        boxes, box_scores, _ = detect_boxes(self.detector, resized, None, min_count=1)
        outlines, scores = [], []
        for box, is_confident in zip(
            boxes / scale, box_scores >= _CONFIDENT_BOX_SCORE, strict=True
        ):
            crop_pixels = Crop.from_box(box).extract_pixels(image)
            if not is_confident and self.classifier(crop_pixels) < _MIN_CROP_SCORE:
                continue
            if (outline := segment_box(self.segmenter, image, box)) is None:
                continue
            score = self.classifier(_extract_cutout(image, outline))
            if score >= self.min_score and (is_confident or score >= _MIN_OUTLINE_SCORE):
                outlines.append(outline * scale)
                scores.append(score)
        fish = suppress_duplicate_masks(outlines, np.array(scores), resized.shape[:2], scale)
        return fish[~fish.crowd]


def _extract_cutout(image: ImagePyramid, outline: np.ndarray) -> np.ndarray:
    """Return the pixels inside a (P, 2) outline, level and on a plain background."""
    crop = Crop.from_outline(outline)
    mask = fill_outline([crop.to_crop(outline)], CROP_SIZE, CROP_SIZE)
    return np.where(mask[..., None], crop.extract_pixels(image), np.uint8(_BACKGROUND_GRAY))
