"""Selects the scale of each image: fixed, from a marker or a grid in it, or from a table."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mmfish.errors import MmfishError
from mmfish.geometry.sampling import ImagePyramid
from mmfish.io.media.images import read_image_size, read_orientation
from mmfish.morphometry.camera import Camera, reorient_points
from mmfish.morphometry.grid import detect_grid
from mmfish.morphometry.marker import Marker
from mmfish.morphometry.scale import MAX_SCALE_ERROR, Scale

logger = logging.getLogger(__name__)

# Without a stored image size, a principal point further than this fraction of the image from its
# center indicates another resolution. Chosen empirically; real lenses stay within about 0.05.
MAX_PRINCIPAL_POINT_OFFSET = 0.1


@dataclass(frozen=True)
class ScaleSource:
    """One scale for a fixed camera, a way to find the scale of each image, or neither."""

    fixed: Scale | None = None
    marker: Marker | None = None
    camera: Camera | None = None
    board: tuple[float, float] | None = None  # width and height in mm, if `fixed` is from a board
    corners: np.ndarray | None = None  # (4, 2) corners of that board in pixels
    grid_mm: float | None = None  # the distance between the boldest lines of a square grid
    table: str | None = None  # the path of a table or of labels with each image's scale

    @classmethod
    def from_options(
        cls,
        mm_per_px: float | None = None,
        board: Sequence[float] | None = None,
        corners: ArrayLike | None = None,
        marker: Marker | None = None,
        camera: Camera | None = None,
        grid: float | None = None,
        scales: str | Path | None = None,
    ) -> ScaleSource:
        """Validate a combination of scale options; see `mmfish.measure` for their meanings."""
        if sum(source is not None for source in (mm_per_px, board, marker, grid, scales)) > 1:
            raise MmfishError(
                "Pass only one of mm_per_px, board, marker, grid and scales "
                "(--mm-per-px, --board, --marker, --grid, --scales)."
            )
        if (board is None) != (corners is None):
            raise MmfishError("Pass board and corners (--board and --corners) together.")
        if mm_per_px is not None:
            return cls(Scale.from_mm_per_px(mm_per_px, camera), camera=camera)
        if board is not None and corners is not None:
            if np.size(board) != 2 or np.size(corners) != 8:
                raise MmfishError("board must be (width, height), and corners four (x, y) points.")
            points, size = np.array(corners, float).reshape(4, 2), (board[0], board[1])
            return cls(Scale.from_board(points, *size, camera), None, camera, size, points)
        if grid is not None:
            if not 0 < grid < math.inf:
                raise MmfishError(f"grid (--grid) must be positive and finite, not {grid}.")
            return cls(camera=camera, grid_mm=grid)
        if scales is not None:
            return cls(camera=camera, table=str(scales))
        if camera and marker is None:
            raise MmfishError("camera (--camera) corrects a scale, but no scale is given.")
        return cls(marker=marker, camera=camera)

    @property
    def depends_on_orientation(self) -> bool:
        """Whether it refers to positions on the sensor, which EXIF orientation moves."""
        return self.camera is not None or self.corners is not None

    def check_image_size(self, path: Path, size: tuple[int, int]) -> None:
        """Raise MmfishError if the camera was calibrated for another image size."""
        if self.camera is None:
            return
        message = f"{path} is {size[0]}x{size[1]} pixels, but the camera file"
        x, y = center = self.camera.matrix[:2, 2]
        if self.camera.size is None:
            if np.abs(center / size - 0.5).max() > MAX_PRINCIPAL_POINT_OFFSET:
                raise MmfishError(
                    f"{message} has its principal point at ({x:.0f}, {y:.0f}). If it is for this "
                    "resolution, add `image_width` and `image_height` to it."
                )
        elif size != self.camera.size:
            raise MmfishError(f"{message} is for {self.camera.size[0]}x{self.camera.size[1]}.")

    def find_reference_orientation(self, paths: Iterable[Path]) -> int:
        """Return the EXIF orientation that `corners`, or a camera without one, refer to.

        Where the images differ, it is an orientation that agrees with the corners and with the
        camera's image size: 1 (not rotated) if possible, otherwise the first.
        """
        examples: dict[int, tuple[Path, tuple[int, int]]] = {}
        for path in paths:
            try:
                if (orientation := read_orientation(path)) not in examples:
                    examples[orientation] = path, read_image_size(path)
            except MmfishError:
                continue  # a video, or a file that is reported when it is measured
        candidates = [key for key, (_, size) in examples.items() if self._fits_image_size(size)]
        reference = 1 if 1 in candidates else next(iter(candidates or examples), 1)
        is_assumed = self.corners is not None or not (self.camera and self.camera.orientation)
        if len(candidates) > 1 and is_assumed:
            logger.warning(
                "The images differ in EXIF orientation. The %s taken to refer to %s as a viewer "
                "shows it.",
                "camera file is" if self.corners is None else "corners are",
                examples[reference][0],
            )
        return reference

    def reorient(self, reference: int, orientation: int, size: tuple[int, int]) -> ScaleSource:
        """Convert it for images of EXIF `orientation` and displayed `size` from the same sensor.

        `reference` is the result of `find_reference_orientation`.
        """
        camera, fixed = self.camera, self.fixed
        if camera:
            rotated = camera.reorient(camera.orientation or reference, orientation, size)
            # An image that was rotated and saved again, such as a mask, has lost its orientation.
            camera = rotated if rotated.size in (size, None) else camera
        if self.board and self.corners is not None:
            corners = reorient_points(self.corners, reference, orientation, size)
            return ScaleSource.from_options(board=self.board, corners=corners, camera=camera)
        return replace(self, fixed=fixed and replace(fixed, camera=camera), camera=camera)

    def find_scale(self, rgb: np.ndarray) -> Scale | None:
        """Return the scale of an (H, W, 3) image; None if there is none or no marker is found."""
        if self.marker is None:
            return self.fixed
        points = self.marker.detect_corners(rgb)
        if points is None:
            return None
        scale = Scale.from_points(*points, self.camera)
        if scale is None or self.camera:
            return scale
        return scale.add_distortion_estimate(*points, (rgb.shape[1], rgb.shape[0]))

    def find_grid_scales(self, rgb: np.ndarray, points: Iterable[np.ndarray]) -> list[Scale | None]:
        """Return the scale of the grid around each fish's (P, 2) points; None where in doubt."""
        gray = ImagePyramid(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32))
        return [self._find_grid_scale(gray, fish_points) for fish_points in points]

    def _find_grid_scale(self, gray: ImagePyramid, points: np.ndarray) -> Scale | None:
        if self.grid_mm is None or (grid := detect_grid(gray, points)) is None:
            return None
        if grid.bold_interval > 1:
            _warn_of_bold_lines(self.grid_mm, grid.bold_interval)
        plane_mm = grid.indices * self.grid_mm / grid.bold_interval
        scale = Scale.from_points(grid.pixels, plane_mm, self.camera)
        diagonal = np.array([points.min(axis=0), points.max(axis=0)])
        is_certain = scale and scale.estimate_relative_error(diagonal) <= MAX_SCALE_ERROR
        return scale if is_certain else None

    def _fits_image_size(self, size: tuple[int, int]) -> bool:
        if self.corners is not None and (self.corners > size).any():
            return False
        if self.camera is None or self.camera.orientation:
            return True
        width, height = self.camera.size or self.camera.matrix[:2, 2]
        return (width > height) == (size[0] > size[1])


@cache  # once, and not for each image
def _warn_of_bold_lines(grid_mm: float, bold_interval: int) -> None:
    logger.warning(
        "One line in %d of the grid is bold. grid (--grid) is the distance between the boldest "
        "lines, so the small squares are taken as %g mm.",
        bold_interval,
        grid_mm / bold_interval,
    )
