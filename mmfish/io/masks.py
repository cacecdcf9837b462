"""Mask files: which pixels are background, and which fish the others belong to."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import lru_cache, reduce
from pathlib import Path

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.instance_maps import has_part_indices, label_instances
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.tracing import MaskTracer, trace_instances, trace_mask
from mmfish.io.files import get_file_version
from mmfish.io.media.frames import describe_size_mismatch
from mmfish.io.media.images import read_index_image
from mmfish.structures import Fish, Frame, sample_evenly

logger = logging.getLogger(__name__)

_LOSSY_SUFFIXES = (".jpg", ".jpeg")
# All limits were chosen empirically.
_MIN_BACKGROUND_BORDER = 0.9  # fraction of the border that a value must fill to replace 0
_MAX_EDGE_FRACTION = 0.2  # of the pixels that differ from their neighbor; a photo has more
_MIN_INTERIOR_FRACTION = 0.3  # of the pixels of secondary values; a blurred edge has less
_MAX_VOTING_MASKS, _MIN_VOTING_MASKS = 24, 4  # of a directory, on whether its values are parts
_MIN_MAJORITY = 0.7  # fraction of those masks that decides for all
_BLACK_LEVEL, _WHITE_LEVEL = 25, 230  # 8-bit limits for the background of a blurred mask


def read_mask_fish(frame: Frame, trace: MaskTracer = trace_mask) -> Fish:
    """Read the fish of `frame.mask_path` as outlines, the largest first.

    Args:
        frame: If it has fish already or has no mask file, `frame.fish` is returned.
        trace: Converts an (H, W) bool mask to (P, 2) polygons.
    """
    if frame.mask_path is None or len(frame.fish):
        return frame.fish
    values = _read_frame_values(frame, frame.mask_path)
    return _trace_fish(values, frame.mask_path, frame.fish.keypoints.shape[1], trace)


def decode_mask_fish(pixels: np.ndarray, path: Path) -> Fish:
    """As `read_mask_fish`, for the stored (H, W) or (H, W, C) `pixels` of the file at `path`."""
    return _trace_fish(_decode_values(pixels, path), path, 0, trace_mask)


def read_mask_file(path: Path, page: int = 0) -> np.ndarray:
    """Read a mask file as an (H, W) instance map: 0 for the background, 1 to N for the fish."""
    return _label_fish(_decode_values(read_index_image(path, page), path), path)


def read_mask(frame: Frame) -> np.ndarray:
    """Return an (H, W) bool foreground mask, from the mask file or else from the outlines."""
    if frame.mask_path is not None:
        return _read_frame_values(frame, frame.mask_path) > 0
    mask = np.zeros((frame.height, frame.width), bool)
    for outline in filter(None, frame.fish.outlines):
        mask |= fill_outline(outline, frame.width, frame.height)
    return mask


def _trace_fish(values: np.ndarray, path: Path, keypoint_count: int, trace: MaskTracer) -> Fish:
    outlines = trace_instances(_label_fish(values, path), trace)
    return Fish.create(np.full((len(outlines), keypoint_count, 2), np.nan), outlines=outlines)


def _label_fish(values: np.ndarray, path: Path) -> np.ndarray:
    """Shape alone can confuse two overlapping fish with two parts, so the directory decides."""
    are_parts = has_part_indices(values)
    if are_parts is None:
        return label_instances(values, are_parts=True)
    directory = path.parent.absolute()
    majority = _vote_on_parts(directory, path.suffix, get_file_version(directory))
    if majority is None and are_parts:
        _warn_of_assumed_parts(path)
    return label_instances(values, are_parts if majority is None else majority)


@lru_cache(maxsize=64)
def _vote_on_parts(directory: Path, suffix: str, version: object) -> bool | None:
    """Return whether the masks in `directory` number body parts; None without a clear majority."""
    paths, votes = sorted(directory.glob(f"[!.]*{suffix}")), []
    for index in sample_evenly(len(paths), _MAX_VOTING_MASKS):
        with suppress(MmfishError):  # a photo, or a file that is reported when it is read
            values = _decode_values(read_index_image(paths[index]), paths[index])
            if values.any():  # a fish of one value has no parts
                votes.append(bool(has_part_indices(values)))
    is_decided = max(votes.count(True), votes.count(False)) >= _MIN_MAJORITY * len(votes)
    return 2 * sum(votes) > len(votes) if is_decided and len(votes) >= _MIN_VOTING_MASKS else None


@lru_cache(maxsize=1024)
def _warn_of_assumed_parts(path: Path) -> None:
    logger.warning(
        "%s: adjacent values are read as parts of one fish, by their shape. If they are separate "
        "fish, keep the mask beside the others of its set, or label the fish as polygons.",
        path,
    )


def _read_frame_values(frame: Frame, path: Path) -> np.ndarray:
    pixels = read_index_image(path)
    if message := describe_size_mismatch(frame, path, (pixels.shape[1], pixels.shape[0])):
        raise MmfishError(message)
    return _decode_values(pixels, path)


def _decode_values(pixels: np.ndarray, path: Path) -> np.ndarray:
    """(H, W) integers: 0 for the background, and one number for each id, index or color."""
    planes = _select_planes(pixels)
    codes = reduce(lambda high, low: high * np.float32(256) + low, planes)
    if codes.min() == codes.max() != 0:
        raise MmfishError(
            f"{path} has one non-zero value in every pixel, so fish and background cannot be "
            "separated. A mask without fish is 0 everywhere."
        )
    is_foreground = codes != _find_background_code(codes)
    if not is_foreground.any() or np.ptp(codes[is_foreground]) == 0:
        return is_foreground.view(np.uint8)
    is_interior = cv2.morphologyEx(codes, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    is_lossy = path.suffix.lower() in _LOSSY_SUFFIXES
    _, indices, counts = np.unique(codes[is_foreground], return_inverse=True, return_counts=True)
    interior_fraction = is_interior[is_foreground][indices != counts.argmax()].mean()
    is_textured = (codes[::4, 1:] != codes[::4, :-1]).mean() > _MAX_EDGE_FRACTION
    if not (is_lossy or is_textured) and interior_fraction > _MIN_INTERIOR_FRACTION:
        values = np.zeros(codes.shape, np.int32)
        values[is_foreground] = indices + 1
        return _remove_void_band(values)
    # A binary mask with blurred edges, or a probability map.
    background = [float(plane[~is_foreground][0]) for plane in planes]
    is_gray = any(_BLACK_LEVEL < level < _WHITE_LEVEL for level in background)
    if is_gray or (is_textured and pixels.dtype.kind != "f"):
        raise MmfishError(f"{path} is a photo, not a mask. Photos need a model (--model).")
    contrast = reduce(np.maximum, map(np.abs, map(np.subtract, planes, background)))
    peak = contrast.max() if is_lossy else contrast[is_interior].max(initial=0) or contrast.max()
    return (contrast > peak / 2).view(np.uint8)


def _select_planes(pixels: np.ndarray) -> list[np.ndarray]:
    """The (H, W) float32 channels that hold the mask: alpha if it varies, else gray or color."""
    planes = list(np.moveaxis(np.atleast_3d(pixels), -1, 0))
    if len(planes) in (2, 4):
        alpha = planes.pop()
        if alpha.min() < alpha.max():
            planes = [alpha]
    if all(np.array_equal(plane, planes[0]) for plane in planes[1:]):
        planes = planes[:1]
    return [np.ascontiguousarray(plane, np.float32) for plane in planes]


def _find_background_code(codes: np.ndarray) -> float:
    """0, unless it does not occur on the image border or another value nearly fills that."""
    border = np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]])
    candidates, counts = np.unique(border, return_counts=True)
    if counts.max() >= _MIN_BACKGROUND_BORDER * len(border) or border.all():
        return candidates[counts.argmax()]
    return 0


def _remove_void_band(values: np.ndarray) -> np.ndarray:
    """Pascal VOC masks and trimaps draw a band of the highest value around each object."""
    band = values == values.max()
    contours, _ = cv2.findContours(band.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    enclosed = cv2.drawContours(np.zeros(values.shape, np.uint8), contours, -1, 1, cv2.FILLED)
    if np.count_nonzero(values[enclosed > 0]) > 2 * np.count_nonzero(band):
        values[band] = 0
    return values
