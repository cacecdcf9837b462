"""Converts between masks and outlines. An outline is a list of (P, 2) polygons, one per part."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np


def fill_outline(outline: Sequence[np.ndarray], width: int, height: int) -> np.ndarray:
    """Return the (height, width) boolean mask of the pixels whose centers are inside `outline`.

    This is a scanline fill, because `cv2.fillPoly` dilates a polygon by half a pixel.
    """
    mask = np.zeros((height, width), bool)
    for start in outline:
        end = np.roll(start, -1, axis=0)
        first_rows, end_rows = np.clip(
            np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0) - 0.5), 0, height
        )
        row_counts = (end_rows - first_rows).astype(int)
        if not row_counts.any():
            continue
        edge_indices = np.repeat(np.arange(len(start)), row_counts)
        rows = (
            first_rows[edge_indices].astype(int)
            + np.arange(len(edge_indices))
            - (row_counts.cumsum() - row_counts)[edge_indices]
        )
        dx, dy = (end - start)[edge_indices].T
        crossings = start[edge_indices, 0] + (rows + 0.5 - start[edge_indices, 1]) * dx / dy
        columns = np.clip(np.ceil(crossings - 0.5), 0, width).astype(int)
        top, bottom = rows.min(), rows.max() + 1
        toggles = np.zeros((bottom - top, width + 1), bool)
        np.logical_xor.at(toggles, (rows - top, columns), True)
        mask[top:bottom] |= np.logical_xor.accumulate(toggles, axis=1)[:, :-1]
    return mask


def trace_outline(mask: np.ndarray) -> list[np.ndarray]:
    """Return the outer pixel boundary of each connected component of an (H, W) mask.

    `fill_outline` of the result reproduces the mask with its holes filled.
    """
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if width == 0:
        return []
    # OpenCV traces pixel centers. After 2x upsampling, those round to the pixel corners.
    upsampled = mask[top : top + height, left : left + width].repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(
        upsampled.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    polygons = [(contour[:, 0] + 1) // 2 + np.array([left, top], float) for contour in contours]
    return [points[(points != np.roll(points, 1, axis=0)).any(axis=1)] for points in polygons]


def compute_outline_area(outline: Sequence[np.ndarray]) -> float:
    """Return the total area of the polygons, in square pixels."""
    return sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in outline)
