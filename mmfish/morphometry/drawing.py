"""Draws measurements on their image, for visual checking."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from mmfish.morphometry.flags import flag_bent
from mmfish.morphometry.measurer import FishMeasurer, Measurement
from mmfish.visualization.draw import SUBPIXEL_BITS, Color, compute_line_width, to_fixed_point

VALID_COLOR, FLAGGED_COLOR, LINE_COLOR = (60, 230, 90), (255, 80, 60), (255, 225, 40)


def draw_measurements(
    rgb: np.ndarray, measurements: Sequence[Measurement], measurer: FishMeasurer
) -> np.ndarray:
    """Draw on a copy of an (H, W, 3) image. Fish are numbered as in the table; a dot is a head."""
    canvas = rgb.copy()
    draw_line = partial(_draw_line, canvas)
    for number, fish in enumerate(measurements, 1):
        color = FLAGGED_COLOR if fish.flags else VALID_COLOR
        if measurer.shape is None:
            draw_line(fish.points, color, closed=True)
        for path in measurer.distances.values():
            draw_line(fish.points[path], color)
        draw_line(fish.box, LINE_COLOR if measurer.shape is None else color, closed=True)
        draw_line(fish.midline if flag_bent(fish.midline[None])[0] else fish.ends, LINE_COLOR)
        draw_line(fish.ends[[1, 1]], color, scale=7)
        sizes, unit = (fish.millimeters, "mm") if fish.millimeters else (fish.pixels, "px")
        width = f" x {sizes['width']:.1f}" if np.isfinite(sizes["width"]) else ""
        text = " ".join([f"{number}: {sizes['length']:.1f}{width} {unit}", *fish.flags])
        _draw_caption(canvas, text, fish.box.min(axis=0), color)
    return canvas


def draw_stereo_rows(
    left: np.ndarray, right: np.ndarray, rows: Sequence[dict[str, Any]]
) -> np.ndarray:
    """Return two (H, W, 3) views side by side, with each fish of a stereo result in both."""
    canvases = left.copy(), right.copy()
    for canvas, prefix in zip(canvases, ("", "right_"), strict=True):
        for row in rows:
            names = [f"{prefix}{part}{axis}_px" for part in ("tail_", "", "head_") for axis in "xy"]
            points = np.reshape([row[name] for name in names], (3, 2))
            if not np.isfinite(points).all():
                continue
            color = FLAGGED_COLOR if row["flags"] else VALID_COLOR
            _draw_line(canvas, points, color)
            _draw_line(canvas, points[[2, 2]], color, scale=7)
            length = f" {row['length_mm']:.1f} mm" if row.get("length_mm", 0) > 0 else ""
            text = " ".join([f"{row['fish']}:{length}", *sorted(row["flags"])])
            _draw_caption(canvas, text, points.min(axis=0), color)
    height = max(len(left), len(right))
    return np.hstack([np.pad(c, ((0, height - len(c)), (0, 0), (0, 0))) for c in canvases])


def _draw_line(
    canvas: np.ndarray, points: np.ndarray, color: Color, closed: bool = False, scale: int = 1
) -> None:
    if np.isfinite(points).all():
        style = color, scale * compute_line_width(canvas), cv2.LINE_AA, SUBPIXEL_BITS
        cv2.polylines(canvas, [to_fixed_point(points)], closed, *style)


def _draw_caption(canvas: np.ndarray, text: str, corner: np.ndarray, color: Color) -> None:
    thickness = compute_line_width(canvas)
    font = cv2.FONT_HERSHEY_SIMPLEX, thickness * (0.6 if max(canvas.shape) > 700 else 0.35)
    (width, height), baseline = cv2.getTextSize(text, *font, thickness)
    limit = canvas.shape[1] - width, canvas.shape[0] - 4
    above = corner - (0, baseline + 2)
    origin = np.maximum(np.minimum(above, limit), (0, height)).astype(int).tolist()
    left, bottom = origin
    cv2.rectangle(canvas, (left, bottom - height), (left + width, bottom + baseline), (0, 0, 0), -1)
    cv2.putText(canvas, text, origin, *font, color, thickness, cv2.LINE_AA)
