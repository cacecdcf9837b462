"""Converts between rotated boxes (center x, center y, length, width, degrees) and corners."""

import cv2
import numpy as np

from mmfish.geometry.points import to_complex, to_xy


def rotated_to_corners(boxes: np.ndarray) -> np.ndarray:
    """Convert (N, 5) boxes to (N, 4, 2) corners, clockwise on screen."""
    along, across = np.array([-0.5, 0.5, 0.5, -0.5]), np.array([-0.5, -0.5, 0.5, 0.5])
    offsets = boxes[:, 2:3] * along + 1j * boxes[:, 3:4] * across
    return to_xy(to_complex(boxes[:, None, :2]) + offsets * np.exp(1j * np.radians(boxes[:, 4:5])))


def fit_rotated_box(points: np.ndarray) -> np.ndarray:
    """Return the (5,) minimum-area box around (P, 2) points, with its angle in [-90, 90)."""
    origin = points[0]  # OpenCV works in single precision
    (x, y), (length, width), degrees = cv2.minAreaRect((points - origin).astype(np.float32))
    if length < width:
        length, width, degrees = width, length, degrees + 90
    return np.array([x + origin[0], y + origin[1], length, width, (degrees + 90) % 180 - 90])
