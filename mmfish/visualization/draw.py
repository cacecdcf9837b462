"""Draws fish on an image."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmfish.structures import VISIBLE, Fish, Skeleton

Color = tuple[int, int, int]
PALETTE: tuple[Color, ...] = (
    (255, 196, 0),
    (0, 214, 255),
    (255, 110, 200),
    (140, 255, 90),
    (255, 140, 60),
    (190, 160, 255),
)
HEAD_COLOR = (255, 50, 50)
SUBPIXEL_BITS = 4  # fractional bits of OpenCV's drawing coordinates
_PIXELS_PER_LINE_WIDTH = 900  # of the image's longer side; chosen empirically


def draw_fish(
    image: np.ndarray,
    fish: Fish,
    skeleton: Skeleton,
    color: Color | None = None,
    species: Sequence[str] = (),
) -> np.ndarray:
    """Draw skeletons, boxes and outlines. The head is red, and a hidden keypoint is a ring.

    Args:
        image: (H, W, 3) uint8 RGB, which is not modified.
        color: The color of all fish. By default each track, or else each row, has its own.
        species: The names that `fish.categories` indexes. If given, a fish without keypoints, or
            any fish if there are several names, is captioned with its species and score.

    Returns:
        The (H, W, 3) drawing.
    """
    canvas = image.copy()
    thickness = compute_line_width(image)
    has_captions = len(species) > (1 if len(skeleton) else 0)
    radius = int(1.6 * thickness * 2**SUBPIXEL_BITS)
    for row in range(len(fish)):
        color_index = row if fish.track_ids[row] < 0 else fish.track_ids[row]
        fish_color = color or PALETTE[color_index % len(PALETTE)]
        points, labeled = fish.keypoints[row], fish.labeled[row]
        lines = [points[list(edge)] for edge in skeleton.edges if labeled[list(edge)].all()]
        lines += _get_box_polylines(fish, row)
        lines += [np.vstack([p, p[:1]]) for p in fish.outlines[row] or () if not len(skeleton)]
        lines = [to_fixed_point(line) for line in lines]
        cv2.polylines(canvas, lines, False, fish_color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        for index in np.flatnonzero(labeled):
            center = to_fixed_point(points[index]).tolist()
            fill = -1 if fish.visibility[row, index] == VISIBLE else 1
            point_color = HEAD_COLOR if index == skeleton.head else fish_color
            cv2.circle(canvas, center, radius, point_color, fill, cv2.LINE_AA, SUBPIXEL_BITS)
        if has_captions and np.isfinite(fish.boxes[row]).all():
            caption = f"{species[fish.categories[row]]} {fish.scores[row]:.2f}"
            draw_text(canvas, caption, fish.boxes[row, :2] - (0, 3 * thickness), fish_color)
    return canvas


def draw_text(
    canvas: np.ndarray, text: str, origin: np.ndarray, color: Color, size: float = 0.45
) -> None:
    """Draw outlined `text` in place, from its bottom left `origin`, moved into the image.

    `size` is OpenCV's font scale at a line width of 1.
    """
    thickness = compute_line_width(canvas)
    font = cv2.FONT_HERSHEY_SIMPLEX, size * thickness
    (width, height), _ = cv2.getTextSize(text, *font, thickness)
    x = max(min(origin[0], canvas.shape[1] - width), 0)
    y = max(min(origin[1], canvas.shape[0] - 1), height)
    # Not one thicker pass for the outline: OpenCV 5 would select a wider font for it.
    for offset in ((-1, -1), (-1, 1), (1, -1), (1, 1), (0, 0)):
        position = int(x) + thickness * offset[0], int(y) + thickness * offset[1]
        pass_color = (0, 0, 0) if any(offset) else color
        cv2.putText(canvas, text, position, *font, pass_color, thickness, cv2.LINE_AA)


def compute_line_width(image: np.ndarray) -> int:
    return max(1, round(max(image.shape[:2]) / _PIXELS_PER_LINE_WIDTH))


def _get_box_polylines(fish: Fish, row: int) -> list[np.ndarray]:
    """Return the rotated box, or else the axis-aligned box of a fish without keypoints."""
    x, y, length, width, degrees = fish.rotated_boxes[row]
    if np.isfinite(degrees):
        return [cv2.boxPoints(((x, y), (length, width), degrees))[[0, 1, 2, 3, 0]]]
    if np.isfinite(fish.boxes[row]).all() and not fish.labeled[row].any():
        return [fish.boxes[row][[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]]
    return []


def to_fixed_point(points: np.ndarray) -> np.ndarray:
    """Convert (..., 2) coordinates to OpenCV's fixed point, where pixel centers are integers."""
    return np.rint((points - 0.5).clip(-1e6, 1e6) * 2**SUBPIXEL_BITS).astype(np.int32)


def draw_comparison(
    image: np.ndarray,
    predictions: Fish,
    ground_truth: Fish,
    skeleton: Skeleton,
    species: Sequence[str] = (),
) -> np.ndarray:
    """Draw `ground_truth` in green, and `predictions` over it in orange."""
    canvas = draw_fish(image, ground_truth, skeleton, (60, 230, 90))
    return draw_fish(canvas, predictions, skeleton, (255, 150, 30), species)


def format_drawing_name(number: int, source: Path, video_index: int | None) -> str:
    """Return the file name of the drawing of a run's `number`-th frame, counted from 1."""
    frame_suffix = "" if video_index is None else f"-{video_index}"
    # File systems limit a name to 255 bytes.
    stem = source.stem.encode(errors="replace")[:200].decode(errors="ignore")
    return f"{number:05d}-{stem}{frame_suffix}.jpg"
