"""Printed ChArUco boards and ArUco codes that give an image its scale."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.line_fit import get_perpendicular
from mmfish.morphometry.camera import HALF_PIXEL

SQUARES = (10, 7)
SQUARE_MM = 24.0  # the default board then fits both A4 and US Letter
CODE_FRACTION = 0.75  # side of a code over side of a square
DICTIONARY = "4X4_50"
MIN_CORNERS = 8  # twice the minimum of a homography, so that its residuals estimate the noise
PRINT_PIXELS_PER_MM = 20  # 508 dpi
MAX_PRINT_MM = 1200  # the long side of an A0 sheet, rounded up

Correspondences = tuple[np.ndarray, np.ndarray]  # (N, 2) corners in pixels, and in marker mm


@dataclass(frozen=True)
class Marker:
    """A ChArUco board, or a single ArUco code.

    Args:
        size_mm: The side of a square of the board, or of the single code.
        squares: The board's columns and rows; None for a single code.
        dictionary: OpenCV's name of the ArUco dictionary, with or without `DICT_`.
    """

    size_mm: float = SQUARE_MM
    squares: tuple[int, int] | None = SQUARES
    dictionary: str = DICTIONARY

    def __post_init__(self) -> None:
        if not 0 < self.size_mm < np.inf:
            raise MmfishError(f"The marker size must be positive and finite, not {self.size_mm}.")
        code_count = len(self._get_dictionary().bytesList)
        if self.squares and (min(self.squares) < 3 or np.prod(self.squares) // 2 > code_count):
            raise MmfishError(
                f"A board needs at least 3 squares per side, and with the dictionary "
                f"{self.dictionary} at most {2 * code_count} in total; got {self.squares}."
            )

    def detect_corners(self, rgb: np.ndarray) -> Correspondences | None:
        """Detect the marker in an (H, W, 3) image; None if too little of it is visible."""
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        if self.squares is None:
            return self._detect_code(gray)
        corners = self._detect_board(gray, is_legacy=False)
        # OpenCV 4.6 changed the layout of boards with an even number of rows.
        if corners is None and self.squares[1] % 2 == 0:
            return self._detect_board(gray, is_legacy=True)
        return corners

    def render_image(self, pixels_per_mm: float) -> np.ndarray:
        """Render the marker as an (H, W) uint8 image with no margin."""
        side = round(self.size_mm * pixels_per_mm)
        if self.squares is None:
            return self._get_dictionary().generateImageMarker(0, side)
        return self._create_board().generateImage((self.squares[0] * side, self.squares[1] * side))

    def _detect_board(self, gray: np.ndarray, is_legacy: bool) -> Correspondences | None:
        board = self._create_board()
        board.setLegacyPattern(is_legacy)
        corners, ids, _, _ = cv2.aruco.CharucoDetector(board).detectBoard(gray)
        if ids is None or len(ids) < MIN_CORNERS or board.checkCharucoCornersCollinear(ids):
            return None
        plane = np.array(board.getChessboardCorners(), float)[ids.ravel(), :2]
        # OpenCV versions differ by half a pixel in `detectBoard`, but agree in `cornerSubPix`.
        pixels_per_mm = np.sqrt(corners.reshape(-1, 2).var(axis=0).sum() / plane.var(axis=0).sum())
        window = int(np.clip(pixels_per_mm * self.size_mm / 10, 2, 10))
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.001)
        corners = cv2.cornerSubPix(gray, corners, (window, window), (-1, -1), criteria)
        return corners.reshape(-1, 2).astype(float) + HALF_PIXEL, plane

    def _detect_code(self, gray: np.ndarray) -> Correspondences | None:
        codes, _, _ = cv2.aruco.ArucoDetector(self._get_dictionary()).detectMarkers(gray)
        if not len(codes):
            return None
        plane = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * float(self.size_mm)
        corners = max(codes, key=cv2.contourArea).reshape(4, 2).astype(float)
        return _refine_corners(gray, _refine_corners(gray, corners)) + HALF_PIXEL, plane

    def _get_dictionary(self) -> cv2.aruco.Dictionary:
        name = "DICT_" + self.dictionary.strip().upper().rpartition("DICT_")[2]
        if not hasattr(cv2.aruco, name):
            raise MmfishError(
                f"OpenCV has no ArUco dictionary {self.dictionary!r}. Use a name such as 4X4_50."
            )
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, name))

    def _create_board(self) -> cv2.aruco.CharucoBoard:
        code_mm = CODE_FRACTION * self.size_mm
        return cv2.aruco.CharucoBoard(self.squares, self.size_mm, code_mm, self._get_dictionary())


def _refine_corners(gray: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Refine the (4, 2) corners of a black square by intersecting lines fitted to its sides.

    A single code gives only these four points, and OpenCV's are off by tenths of a pixel.
    """
    lines = []
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        length = np.linalg.norm(end - start)
        normal = get_perpendicular(start - end) / length
        samples = np.linspace(start, end, 100)[10:-10]
        offsets = np.linspace(-1, 1, 25) * np.clip(length / 20, 1.5, 6)
        positions = (samples[:, None] + offsets[:, None] * normal).astype(np.float32)
        profiles = cv2.remap(gray, positions, None, cv2.INTER_LINEAR).astype(float)
        weights = np.diff(profiles, axis=1).clip(0) ** 2 + 1e-9
        shifts = weights @ (offsets[1:] + offsets[:-1]) / 2 / weights.sum(axis=1)
        edge = (samples + shifts[:, None] * normal).astype(np.float32)
        dx, dy, x, y = cv2.fitLine(edge, cv2.DIST_HUBER, 0, 1e-3, 1e-5).ravel().astype(float)
        lines.append([dy, -dx, dx * y - dy * x])
    intersections = np.cross(np.roll(lines, 1, axis=0), lines)
    return intersections[:, :2] / intersections[:, 2:]


def write_marker(marker: Marker, path: Path) -> None:
    """Write a .pdf or .png page that prints the marker at its true size."""
    from PIL import Image, ImageDraw, ImageOps

    width_mm, height_mm = np.multiply(marker.squares or (1, 1), marker.size_mm)
    side = round(marker.size_mm * PRINT_PIXELS_PER_MM)
    if max(width_mm, height_mm) > MAX_PRINT_MM or marker.size_mm < 1:
        raise MmfishError(
            f"A printed marker has squares of at least 1 mm and sides of at most {MAX_PRINT_MM} "
            f"mm; got squares of {marker.size_mm:g} mm."
        )
    margin = 12 * PRINT_PIXELS_PER_MM
    page = ImageOps.expand(Image.fromarray(marker.render_image(PRINT_PIXELS_PER_MM)), margin, 255)
    caption = f"Print at 100%. The pattern must be {width_mm:g} mm wide."
    ImageDraw.Draw(page).text((margin, page.height - margin / 2), caption, 0, font_size=margin / 5)
    dpi = 25.4 * side / marker.size_mm
    page.convert("1", dither=Image.Dither.NONE).save(path, dpi=(dpi, dpi))
