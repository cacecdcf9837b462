"""Detects a calibration board in the frames of one camera or of a pair."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mmfish.errors import MmfishError
from mmfish.io.media.frames import format_frame_name, read_frames
from mmfish.io.media.images import read_orientation
from mmfish.morphometry.calibration.checkerboard import Checkerboard
from mmfish.morphometry.calibration.fitting import MIN_VIEWS
from mmfish.morphometry.calibration.frame_pairs import (
    crop_view,
    is_video,
    pair_images,
    pair_times,
    read_times,
)
from mmfish.morphometry.camera import reorient_points, reorient_size
from mmfish.morphometry.marker import Correspondences, Marker
from mmfish.progress import show_progress
from mmfish.structures import Frame, sample_evenly

MAX_SEARCHED_FRAMES = 200  # evenly spaced; bounds the time for a video


@dataclass
class BoardViews:
    """The detections of a board by frame index, in the EXIF orientation of the first."""

    board: Checkerboard | Marker
    views: dict[int, Correspondences] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)  # the reason, by name
    size: tuple[int, int] = (0, 0)
    orientation: int = 1

    @classmethod
    def detect(
        cls,
        board: Checkerboard | Marker,
        frames: Sequence[Frame],
        indices: Sequence[int] | None = None,
        side: int | None = None,
    ) -> BoardViews:
        """Search `frames` at ascending `indices`, in the half `side` if they are side by side.

        Raises:
            MmfishError: The frames differ in size, or fewer than MIN_VIEWS show the board.
        """
        detected = cls(board)
        indices = sample_evenly(len(frames), MAX_SEARCHED_FRAMES) if indices is None else indices
        images = read_frames(frames[index] for index in indices)
        with show_progress("Finding the board") as report_progress:
            for count, (index, pixels) in enumerate(zip(indices, images, strict=True), 1):
                frame = frames[index]
                name = detected.names[index] = format_frame_name(frame)
                if isinstance(pixels, MmfishError):
                    detected.rejected[name] = str(pixels).rstrip(".")
                    continue
                pixels = pixels if side is None else crop_view(pixels, side)
                if corners := board.detect_corners(pixels):
                    detected._add_view(index, frame, corners, (pixels.shape[1], pixels.shape[0]))
                elif frame.video_index is None:
                    detected.rejected[name] = "the board was not found"
                report_progress(count / len(indices), f"{len(detected.views)} views")
        if len(detected.views) < MIN_VIEWS:
            raise MmfishError(
                f"The board was detected in {len(detected.views)} of {len(indices)} frames, such "
                f"as {frames[0].path}; calibration needs {MIN_VIEWS}. For a plain checkerboard, "
                "pass checkerboard (--checkerboard) as its inner corners: 9x6 for 10x7 squares."
            )
        return detected

    def _add_view(
        self, index: int, frame: Frame, corners: Correspondences, size: tuple[int, int]
    ) -> None:
        orientation = read_orientation(frame.path)
        if not self.views:
            self.orientation, self.size = orientation, size
        if reorient_size(size, orientation, self.orientation) != self.size:
            width, height = self.size
            raise MmfishError(f"{frame.path} is not {width}x{height} like the other photos.")
        pixels = reorient_points(corners[0], orientation, self.orientation, self.size)
        self.views[index] = pixels, corners[1]


def detect_board_pairs(
    board: Checkerboard | Marker, frames: Sequence[Sequence[Frame]], time_offset: float
) -> tuple[BoardViews, BoardViews, list[tuple[int, int]]]:
    """Return the detections of each camera, and the frame indices of the simultaneous pairs.

    Args:
        board: What to detect.
        frames: The left and the right frames, or one list of side-by-side frames.
        time_offset: Seconds by which an event is later in the right video.
    """
    if len(frames) == 1:
        left, right = (BoardViews.detect(board, frames[0], side=side) for side in (0, 1))
        return left, right, [(index, index) for index in left.views]
    if is_video(frames[0]) != is_video(frames[1]):
        raise MmfishError("The two cameras must both have images, or both have a video.")
    if is_video(frames[0]):
        pairs = pair_times(read_times(frames[0])[0] + time_offset, *read_times(frames[1]))
    else:
        pairs = pair_images(frames[0], frames[1])
    index_pairs = [(index, pair.nearest) for index, pair in enumerate(pairs) if pair]
    if not index_pairs:
        raise MmfishError(f"The videos do not overlap at a time_offset of {time_offset:g} s.")
    index_pairs = [index_pairs[i] for i in sample_evenly(len(index_pairs), MAX_SEARCHED_FRAMES)]
    left, right = (
        BoardViews.detect(board, own_frames, sorted(set(indices)))
        for own_frames, indices in zip(frames, zip(*index_pairs, strict=True), strict=True)
    )
    for frame, pair in zip(frames[0], pairs, strict=True):
        if pair is None and frame.video_index is None:
            left.rejected[str(frame.path)] = "there is no right image of that name"
    return left, right, index_pairs
