"""A grid of close-ups of labeled fish, each with a caption."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from mmfish.geometry.sampling import ImagePyramid
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.structures import Fish, Skeleton
from mmfish.visualization.draw import draw_fish, draw_text

TILE_SIZE = 320, 220  # width and height in pixels
_MARGIN_FACTOR = 1.3  # the tile's extent relative to the fish's box; chosen empirically
_MIN_STEP = 0.15  # image pixels per tile pixel: limits the magnification of small fish
_CAPTION_HEIGHT = 38
_COLUMN_COUNT = 5
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_tile(
    image: np.ndarray, fish: Fish, skeleton: Skeleton, whole_image: bool = False
) -> np.ndarray:
    """Return a tile of one fish with numbered keypoints, or of the `whole` image with its fish."""
    box = (
        np.array([0, 0, image.shape[1], image.shape[0]])
        if whole_image
        else compute_upright_boxes(fish)[0]
    )
    step = max(
        ((box[2:] - box[:2]) / TILE_SIZE).max() * (1 if whole_image else _MARGIN_FACTOR), _MIN_STEP
    )
    center = (box[:2] + box[2:]) / 2
    tile = ImagePyramid(image).extract_crop(complex(*center), step, step * 1j, TILE_SIZE)
    tile_origin = center - step * np.array(TILE_SIZE) / 2
    rotated_boxes = fish.rotated_boxes.copy()
    rotated_boxes[:, :4] = (rotated_boxes[:, :4] - (*tile_origin, 0, 0)) / step
    tile_fish = replace(
        fish,
        keypoints=(fish.keypoints - tile_origin) / step,
        boxes=(compute_upright_boxes(fish) - np.tile(tile_origin, 2)) / step,
        rotated_boxes=rotated_boxes,
    )
    tile = draw_fish(tile, tile_fish, skeleton)
    for index in () if whole_image else np.flatnonzero(tile_fish.labeled[0]):
        draw_text(tile, str(index), tile_fish.keypoints[0, index] + (3, -3), (255, 255, 255), 0.33)
    return tile


def build_contact_sheet(tiles: Sequence[tuple[np.ndarray, str, str]]) -> np.ndarray:
    """Arrange (tile, first caption line, second caption line) items in one RGB image."""
    width, height = TILE_SIZE[0] + 4, TILE_SIZE[1] + _CAPTION_HEIGHT
    column_count = min(len(tiles), _COLUMN_COUNT)
    sheet = np.full(
        (-(-len(tiles) // column_count) * height, column_count * width, 3), 255, np.uint8
    )
    for index, (tile, *caption) in enumerate(tiles):
        left, top = index % column_count * width + 2, index // column_count * height
        sheet[top : top + TILE_SIZE[1], left : left + TILE_SIZE[0]] = tile
        for line, text in enumerate(caption):
            origin = left, top + TILE_SIZE[1] + 15 * (line + 1)
            cv2.putText(sheet, text[-40:], origin, _FONT, 0.42, (0, 0, 0), 1, cv2.LINE_AA)
    return sheet
