"""Tracking in photos from a fixed camera whose EXIF orientation changes between them."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.media.frames import transform_fish
from mmfish.io.media.images import read_image_size, read_orientation
from mmfish.io.media.sequences import FrameList, FrameSequence
from mmfish.morphometry.camera import reorient_points, reorient_size
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.structures import Problem
from mmfish.tracking.frame_detections import FrameDetections

logger = logging.getLogger(__name__)


class OrientationAligner:
    """Converts detections to one orientation. A camera that points down changes it at random.

    Attributes:
        scale: `scale` for that orientation.
        is_mixed: Whether any frame needs converting.
    """

    def __init__(self, clip: FrameSequence, scale: ScaleSource) -> None:
        self._orientations: dict[Path, int] = {}
        for frame in clip.frames if isinstance(clip, FrameList) else ():
            if frame.video_index is None:
                with suppress(MmfishError):  # labels need no images
                    self._orientations[frame.path] = read_orientation(frame.path)
        examples = {value: path for path, value in reversed(self._orientations.items())}
        self._reference = next(iter(self._orientations.values()), 1)
        self.scale, self.is_mixed = scale, len(examples) > 1
        if examples and scale.depends_on_orientation:
            reference = self._reference = scale.find_reference_orientation(self._orientations)
            self.scale = scale.reorient(reference, reference, read_image_size(examples[reference]))
        if self.is_mixed:
            logger.warning(
                "The images of %s differ in EXIF orientation. All positions and angles refer to "
                "the orientation of %s.",
                *(clip.path, examples[self._reference]),
            )

    def align_frame(self, item: FrameDetections | Problem) -> FrameDetections | Problem:
        """Return a frame in the reference orientation, or a problem unchanged."""
        if isinstance(item, Problem):
            return item
        orientation = self._orientations.get(item.path, self._reference)
        if orientation == self._reference:
            return item
        size = reorient_size(item.size, orientation, self._reference)
        basis = np.array([[0.0, 0], [1, 0], [0, 1]])
        origin, *axes = reorient_points(basis, orientation, self._reference, size)
        return replace(item, size=size, fish=transform_fish(item.fish, axes - origin, origin))
