"""Fish masks, from mask files or from outlines in any format."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmfish.datasets.fish_dataset import FishDataset
from mmfish.errors import MmfishError
from mmfish.geometry.line_fit import Extent, fit_extent
from mmfish.geometry.midline import fit_directed_extent
from mmfish.geometry.sampling import ImagePyramid
from mmfish.geometry.tracing import trace_mask
from mmfish.inference.ignored_regions import find_ignored_regions
from mmfish.inference.mask_predictor import MAX_IMAGE_SIDE, MaskDatasetStats
from mmfish.io.masks import read_mask, read_mask_fish
from mmfish.io.media.frames import read_frame
from mmfish.registry import DATASETS
from mmfish.structures import Frame, LabelSet

STATS_FRAME_COUNT = 40  # frames sampled for the statistics; chosen empirically
FINEST_FISH_PIXELS = 320  # the minimum fish length in the cached image; chosen empirically


class MaskTrainingFrame(NamedTuple):
    """A training frame, in the pixels of its file."""

    image: ImagePyramid
    size: tuple[int, int]
    outlines: list[np.ndarray]
    extents: list[Extent]  # head first
    ignored: list[np.ndarray]  # (P, 2) polygons that are neither fish nor background


def _trace_fish(frame: Frame) -> list[np.ndarray]:
    """Return the (P, 2) outline of each fish, without crowd regions."""
    if frame.mask_path:
        return [polygon for outline in read_mask_fish(frame).outlines for polygon in outline]
    return trace_mask(read_mask(replace(frame, fish=frame.fish[~frame.fish.crowd])))


def compute_mask_stats(
    labels: LabelSet, fish_pixels: int = 128, photo_side: int | None = None
) -> MaskDatasetStats:
    """Compute the statistics. By default `photo_side` scales the median fish to `fish_pixels`."""
    frames = [f for f in labels.frames if f.mask_path or any(f.fish.outlines)]
    fractions = []
    for frame in frames[:: len(frames) // STATS_FRAME_COUNT + 1]:
        try:
            outlines = _trace_fish(frame)
        except MmfishError:
            continue  # training reports it
        fractions += [
            fit_extent(outline).length / max(frame.width, frame.height) for outline in outlines
        ]
    if not fractions:
        raise MmfishError(f"{labels.source} has no masks or outlines with a fish in them.")
    fraction = float(np.median(fractions))
    side = photo_side or min(round(fish_pixels / fraction), MAX_IMAGE_SIDE)
    fish = labels.concatenate_fish()
    present = np.unique(fish.categories[~fish.crowd & (fish.categories >= 0)]).tolist() or [0]
    species = tuple(labels.categories[index] for index in present)
    return MaskDatasetStats(side, side * fraction, species, labels.category_ids[present[0]])


@DATASETS.register_module()
class FishMaskDataset(FishDataset):
    """Its `prior` argument goes to `compute_mask_stats`."""

    @cached_property
    def prior(self) -> Any:
        return compute_mask_stats(self.labels, **self.prior_options)

    def _has_targets(self, frame: Frame) -> bool:
        return bool(frame.mask_path) or any(frame.fish.outlines)

    def _build_example(self, index: int) -> Any:
        frame = self.labels.frames[index]
        pixels, outlines = read_frame(frame), _trace_fish(frame)
        extents = [fit_directed_extent(outline) for outline in outlines]
        image, size = ImagePyramid(pixels), (pixels.shape[1], pixels.shape[0])
        scales = [FINEST_FISH_PIXELS / extent.length for extent in extents]
        image.drop_finer_than(max([self.prior.photo_side / max(size), *scales]))
        return MaskTrainingFrame(image, size, outlines, extents, find_ignored_regions(frame))
