"""Synchronizes two views, and reconstructs each pair of frames."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.media.frames import format_frame_name
from mmfish.io.results.frame_journal import JournalEntry, JournalItem
from mmfish.morphometry.calibration.frame_pairs import FramePair, pair_images, pair_times
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.stereo.bodies import Bodies
from mmfish.morphometry.stereo.geometry import EpipolarGeometry, EpipolarImage
from mmfish.morphometry.stereo.pairing import match_frames
from mmfish.morphometry.stereo.reconstruction import Correspondences, Row
from mmfish.morphometry.stereo.synchronization import estimate_time_offset
from mmfish.morphometry.stereo.views import SizeError, View, ViewFrame
from mmfish.structures import Fish, Problem

logger = logging.getLogger(__name__)

# The first frames of each video that are searched for the time offset, until one is found. An
# offset of up to about half of them can be found.
_SYNCHRONIZATION_FRAME_COUNTS = (60, 300, 2400)
# Without a stored image size, the principal point must be this central, as a fraction of the size.
_MAX_PRINCIPAL_POINT_OFFSET = 0.15

DrawCallback = Callable[[JournalEntry, np.ndarray, np.ndarray], None]


class StereoPipeline:
    """Measures the frames of `left` and `right`.

    Args:
        left: The left view.
        right: The right view.
        rig: The calibration; None for rectified pairs without one.
        is_predicted: The fish are a model's, and their correspondences are refined on the images.
    """

    def __init__(self, left: View, right: View, rig: StereoRig | None, is_predicted: bool) -> None:
        self._views, self._is_predicted, self._has_scale = (left, right), is_predicted, bool(rig)
        if not (left.has_fish or right.has_fish):
            raise MmfishError(
                f"Neither {left.files[0]} nor {right.files[0]} has labeled fish. Pass labels for "
                "at least one view, or a model (--model)."
            )
        if (left.times is None) != (right.times is None):
            raise MmfishError("The two cameras must both have images, or both have a video.")
        if rig:
            _check_image_sizes(rig, left, right)
            self._geometry = EpipolarGeometry(rig, [left.size, right.size])
        elif left.size != right.size:
            raise MmfishError(f"{right.files[0]}: rectified views must have the same size.")
        else:
            self._geometry = EpipolarGeometry.from_rectified_size(left.size)

    def estimate_time_offset(self) -> float:
        """Return the seconds by which an event is later in the right video."""
        left, right = views = self._views
        for count in _SYNCHRONIZATION_FRAME_COUNTS if left.has_fish and right.has_fish else ():
            midlines = [
                [self._to_epipolar(side, b).midlines for b in view.detect_first_frames(count)]
                for side, view in enumerate(views)
            ]
            times = [np.asarray(view.times)[:count] for view in views]
            if (offset := estimate_time_offset(times, midlines, right.period)) is not None:
                logger.info("An event is %.4f s later in the right video than in the left.", offset)
                return offset
        raise MmfishError(
            f"The time offset of {left.files[0]} and {right.files[0]} cannot be estimated from "
            "their fish. Pass time_offset (--time-offset): the seconds by which a flash or a clap "
            "is later in the right video, or 0 for synchronized cameras."
        )

    def iter_frames(
        self, time_offset: float, start: int = 0, draw: DrawCallback | None = None
    ) -> Iterator[JournalItem]:
        """Yield an entry for each left frame from index `start`, with a `Row` list as its data.

        `draw` receives each entry with its left and right pixels, if those can be read.
        """
        left, right = self._views
        if left.times is None or right.times is None:
            pairs = pair_images(left.frames, right.frames)
        else:
            pairs = pair_times(left.times + time_offset, right.times, right.period)
            if not any(pairs):
                raise MmfishError(
                    f"{left.files[0]} and {right.files[0]} have no simultaneous frames at a "
                    f"time_offset (--time-offset) of {time_offset:g} s."
                )
        if start == 0:
            yield from (Problem(problem) for problem in left.problems + right.problems)
        for record, pair in zip(left.frames[start:], pairs[start:], strict=True):
            # A video may start before the other, but an image or a label needs its partner.
            if start == 0 and not pair and (len(record.fish) or left.times is None):
                name = record.path if left.times is None else format_frame_name(record)
                yield Problem(f"{name} has no right view.", "missing_image", record.path)
        selected = {index: pair for index, pair in enumerate(pairs) if pair and index >= start}
        requests = [sorted({pair.nearest, pair.neighbor}) for pair in selected.values()]
        right_indices = list(dict.fromkeys(index for request in requests for index in request))
        last_uses = {index: step for step, request in enumerate(requests) for index in request}
        right_frames = zip(right_indices, right.iter_frames(right_indices), strict=True)
        buffer: dict[int, ViewFrame] = {}
        for step, (index, frame) in enumerate(
            zip(selected, left.iter_frames([*selected]), strict=True)
        ):
            while not all(right_index in buffer for right_index in requests[step]):
                right_index, right_frame = next(right_frames)
                buffer[right_index] = replace(
                    right_frame, bodies=self._to_epipolar(1, right_frame.bodies)
                )
            frame.bodies = self._to_epipolar(0, frame.bodies)
            entry = self._build_entry(index, frame, selected[index], buffer)
            pixels = frame.pixels, buffer[selected[index].nearest].pixels
            if draw and isinstance(entry, JournalEntry):
                if isinstance(pixels[0], np.ndarray) and isinstance(pixels[1], np.ndarray):
                    draw(entry, pixels[0], pixels[1])
                else:
                    logger.warning("%s is not drawn, since a view cannot be read.", entry.path)
            yield entry
            buffer = {key: value for key, value in buffer.items() if last_uses[key] > step}

    def _build_entry(
        self, index: int, frame: ViewFrame, pair: FramePair, right_frames: dict[int, ViewFrame]
    ) -> JournalItem:
        left = self._views[0]
        record = left.frames[index]
        neighbor = right_frames[pair.neighbor].bodies
        try:
            rows = self._reconstruct_fish(frame, right_frames[pair.nearest], neighbor, pair.weight)
        except MmfishError as error:
            return Problem(str(error), "unreadable_image", record.path)
        seconds = None if left.times is None else float(left.times[index])
        position = {
            "image": escape_invalid_utf8(record.path),
            "frame": record.video_index,
            "time_s": seconds,
        }
        rows = [position | {"fish": number} | row for number, row in enumerate(rows, 1)]
        fish = Fish.create(np.empty((len(rows), 0, 2)))
        entry = JournalEntry(record.path, index + 1, index, seconds, left.size, fish, data=rows)
        return replace(entry, video_index=record.video_index)

    def _reconstruct_fish(
        self, left: ViewFrame, right: ViewFrame, neighbor: Bodies, weight: float
    ) -> list[Row]:
        geometry, images = self._geometry, None
        errors = [frame.pixels for frame in (left, right) if isinstance(frame.pixels, MmfishError)]
        # Labels in both views can be measured without their images.
        needs_images = self._is_predicted or not all(view.has_fish for view in self._views)
        for error in errors:
            if needs_images or isinstance(error, SizeError):
                raise error
        if isinstance(left.pixels, np.ndarray) and isinstance(right.pixels, np.ndarray):
            images = (
                EpipolarImage(geometry, 0, left.pixels),
                EpipolarImage(geometry, 1, right.pixels),
            )
        side = 0 if self._views[0].has_fish else 1
        matches = Correspondences.from_view((left, right)[side].bodies, side)
        if not len(matches.bodies):
            return []
        if side == 0:
            bodies, motion = right.bodies, np.zeros_like(right.bodies.midlines)
            if weight:
                rows, displacements = match_frames(bodies.midlines, neighbor.midlines)
                bodies, motion = bodies[rows], weight * displacements
            matches.add_pairs(geometry, bodies, motion, images, self._is_predicted)
        if images and not self._is_predicted:
            matches.search_unmatched(images, side)
        return matches.measure(geometry, self._has_scale)

    def _to_epipolar(self, side: int, bodies: Bodies) -> Bodies:
        midlines = self._geometry.to_epipolar(side, bodies.midlines)
        return replace(bodies, midlines=midlines)[np.isfinite(midlines).all(axis=(1, 2))]


def _check_image_sizes(rig: StereoRig, left: View, right: View) -> None:
    for camera, view in ((rig.left, left), (rig.right, right)):
        x, y = center = camera.matrix[:2, 2]
        message = f"{view.frames[0].path} has views of {view.size[0]}x{view.size[1]} pixels, but"
        if camera.size and tuple(camera.size) != view.size:
            raise MmfishError(
                f"{message} the calibration is for {camera.size[0]}x{camera.size[1]}."
            )
        if not camera.size and np.abs(center / view.size - 0.5).max() > _MAX_PRINCIPAL_POINT_OFFSET:
            raise MmfishError(f"{message} the calibration is for about {2 * x:.0f}x{2 * y:.0f}.")
