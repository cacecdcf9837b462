"""Calibrates a camera or a stereo pair from photos or videos of a board."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.frame_source import FrameSource
from mmfish.io.output_guard import guard_files
from mmfish.morphometry.calibration.board_views import BoardViews, detect_board_pairs
from mmfish.morphometry.calibration.checkerboard import Checkerboard
from mmfish.morphometry.calibration.fitting import (
    MIN_VIEWS,
    compute_coverage,
    fit_camera,
    fit_rig,
    intersect_views,
)
from mmfish.morphometry.calibration.frame_pairs import list_frames
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import Camera
from mmfish.morphometry.camera_files import encode_camera
from mmfish.morphometry.marker import SQUARE_MM, Marker
from mmfish.structures import sample_evenly

logger = logging.getLogger(__name__)

MAX_VIEWS = 40  # the time of the fit grows with the cube of the view count
# Limits for a warning, chosen empirically.
MAX_ERROR_PX, MIN_COVERAGE = 1.0, 0.4

Inputs = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class CalibrationResult:
    camera: Camera | StereoRig  # for `measure(camera=...)`
    view_count: int  # the number of photos or pairs in the fit
    reprojection_error: float  # RMS, in pixels
    coverage: float  # the fraction of the image that the board covered; the lower one of a pair
    rejected: dict[str, str]  # why each unused photo was left out

    def __str__(self) -> str:
        lines = [f"Rejected {name}: {reason}." for name, reason in self.rejected.items()]
        rig = self.camera if isinstance(self.camera, StereoRig) else None
        lines.append(
            f"Calibrated from {self.view_count} {'pairs' if rig else 'photos'}. The RMS "
            f"reprojection error is {self.reprojection_error:.2f} pixels, and the board covered "
            f"{self.coverage:.0%} of the image."
        )
        if rig:
            lines.append(f"The cameras are {rig.baseline_mm:.1f} mm apart.")
        return "\n".join(lines)


def calibrate(
    inputs: Inputs,
    out: str | Path | None = None,
    *,
    right: Inputs | None = None,
    side_by_side: bool = False,
    checkerboard: tuple[int, int] | None = None,
    square_mm: float | None = None,
    marker: Marker | None = None,
    fisheye: bool = False,
    time_offset: float = 0.0,
    overwrite: bool = False,
) -> CalibrationResult:
    """Calibrate a camera or a stereo pair.

    Args:
        inputs: Photos or videos of a board at varied tilts, or their directories.
        out: A .json camera file. None writes no file.
        right: The simultaneous views of the right camera. `inputs` are then the left camera's.
        side_by_side: Each frame of `inputs` holds the left and the right view.
        checkerboard: The inner corners along each side of a plain checkerboard. By default the
            board is the printed ChArUco marker.
        square_mm: The side of a square. A pair needs it, because it sets every length.
        marker: Another ChArUco board, with its square size.
        fisheye: Fit the equidistant lens model, for a field of view above about 120 degrees.
        time_offset: Seconds by which an event is later in the right video.
        overwrite: Replace `out` even if it was modified or mmfish did not write it.
    """
    is_stereo = right is not None or side_by_side
    if right is not None and side_by_side:
        raise MmfishError("Pass either right (--right) or side_by_side (--side-by-side).")
    if marker and (checkerboard or square_mm is not None):
        raise MmfishError("Pass either marker, or checkerboard and square_mm.")
    if is_stereo and square_mm is None and marker is None:
        raise MmfishError(
            "A stereo calibration needs square_mm (--square-mm): the side of a square, measured "
            "on the board."
        )
    if not math.isfinite(time_offset) or (time_offset and right is None):
        raise MmfishError("time_offset (--time-offset) must be finite, and needs right (--right).")
    square_mm = SQUARE_MM if square_mm is None else square_mm
    board = Checkerboard(checkerboard, square_mm) if checkerboard else marker or Marker(square_mm)
    sources = [FrameSource(inputs)] if right is None else [FrameSource(inputs), FrameSource(right)]

    def fit_calibration() -> CalibrationResult:
        frames = list(map(list_frames, sources))
        if is_stereo:
            result = _fit_pair(*detect_board_pairs(board, frames, time_offset), fisheye)
        else:
            result = _fit_single(BoardViews.detect(board, frames[0]), fisheye)
        _warn_if_unreliable(result)
        return result

    if out is None:
        return fit_calibration()
    if Path(out).suffix.lower() != ".json":
        raise MmfishError(f"{out}: a camera file is written as .json.")
    files = [file for source in sources for file in source.files]
    with guard_files([out], inputs=files, overwrite=overwrite) as guard:
        result = fit_calibration()
        guard.write_bytes(Path(out), encode_camera(result.camera))
    return result


def _fit_single(detected: BoardViews, is_fisheye: bool) -> CalibrationResult:
    keys = list(detected.views)
    keys = [keys[index] for index in sample_evenly(len(keys), MAX_VIEWS)]
    views = [detected.views[key] for key in keys]
    camera, errors = fit_camera(views, detected.size, is_fisheye)
    outliers = (key for index, key in enumerate(keys) if index not in errors)
    rejected = {detected.names[key]: "its reprojection error is an outlier" for key in outliers}
    return CalibrationResult(
        replace(camera, orientation=detected.orientation),
        len(errors),
        _pool_errors(errors),
        compute_coverage([views[index] for index in errors], detected.size),
        detected.rejected | rejected,
    )


def _fit_pair(
    left: BoardViews, right: BoardViews, index_pairs: list[tuple[int, int]], is_fisheye: bool
) -> CalibrationResult:
    singles = [_fit_single(detected, is_fisheye) for detected in (left, right)]
    rejected = singles[0].rejected | singles[1].rejected
    named_pairs = [
        (left.names[i], pair)
        for i, j in index_pairs
        if i in left.views
        and j in right.views
        and not rejected.keys() & {left.names[i], right.names[j]}
        and (pair := intersect_views(left.views[i], right.views[j]))
    ]
    if len(named_pairs) < MIN_VIEWS:
        raise MmfishError(
            f"Both cameras see the board in {len(named_pairs)} pairs; calibration needs "
            f"{MIN_VIEWS}."
        )
    selected = [named_pairs[index] for index in sample_evenly(len(named_pairs), MAX_VIEWS)]
    cameras = [single.camera for single in singles if isinstance(single.camera, Camera)]
    symmetries = (
        left.board.list_symmetries() if isinstance(left.board, Checkerboard) else [np.s_[:]]
    )
    rig, errors = fit_rig(cameras[0], cameras[1], [pair for _, pair in selected], symmetries)
    if rig.baseline_mm < left.board.size_mm / 100:
        raise MmfishError("The left and the right views are from the same position.")
    for index, (name, _) in enumerate(selected):
        if index not in errors:
            rejected[name] = "its two views disagree, as if they were not simultaneous"
    coverage = min(single.coverage for single in singles)
    return CalibrationResult(rig, len(errors), _pool_errors(errors), coverage, rejected)


def _pool_errors(errors: dict[int, float]) -> float:
    return math.sqrt(sum(error**2 for error in errors.values()) / len(errors))


def _warn_if_unreliable(result: CalibrationResult) -> None:
    if result.reprojection_error > MAX_ERROR_PX:
        logger.warning(
            "The reprojection error is high. Check that the board is flat and sharp and that a "
            "pair is synchronized. A very wide lens needs fisheye=True (--fisheye)."
        )
    if result.coverage < MIN_COVERAGE:
        logger.warning(
            "The board covered %.0f%% of the image, so the distortion elsewhere is extrapolated. "
            "Add views near the edges and corners.",
            100 * result.coverage,
        )
