"""The records that readers pass to the builder, and validation of their values."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmfish.structures import UNKNOWN_SPECIES, VISIBLE

# Limits that bound memory, far above any real label.
MAX_KEYPOINTS = 1000
MAX_COORDINATE = 1e7

# What parsing an invalid record raises. msgspec.ValidationError is a ValueError.
INVALID_RECORD_ERRORS = (IndexError, KeyError, OverflowError, ValueError)

_NUMBER_TYPES = (float, int, str, np.number)

# Labels, such as Labelme's `__ignore__`, of a region that is neither fish nor background.
_IGNORED_LABEL = re.compile(
    r"_*ignored?([ _-]regions?)?_*|_*background_*|_*(crowd|void)_*", re.IGNORECASE
)


@dataclass(slots=True)
class FishRecord:
    category: str = UNKNOWN_SPECIES
    point_names: tuple[str, ...] = ()
    points: np.ndarray | None = None  # (K, 3) x, y and visibility, in the order of `point_names`
    box: tuple[float, float, float, float] | None = None
    corners: np.ndarray | None = None  # (4, 2) of a rotated box
    outline: list[np.ndarray] | None = None
    area: float = math.nan
    score: float = math.nan
    track: Hashable = None  # a number or a name
    crowd: bool = False

    @property
    def has_extent(self) -> bool:
        return self.box is not None or self.corners is not None or bool(self.outline)


@dataclass(slots=True)
class ImageRecord:
    label_file: Path
    image: str | Path  # a name as the label file spells it, or a resolved path
    fish: list[FishRecord] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)
    id: int | None = None
    video_index: int | None = None
    mask_path: Path | None = None
    mm_per_px: float | None = None
    seconds: float | None = None  # since the start of its video, if that is recorded
    has_embedded_copy: bool = False  # `label_file` holds the pixels too
    has_skipped_fish: bool = False  # if so, an empty `fish` does not make it a negative


def is_ignored_label(label: str) -> bool:
    """Whether a class label marks an ignored region instead of a species."""
    return _IGNORED_LABEL.fullmatch(label) is not None


def describe_error(error: Exception) -> str:
    """Format the cause of one of INVALID_RECORD_ERRORS for a message."""
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]


def to_float(value: object) -> float:
    """Convert a number or its text. Raises ValueError for any other value."""
    if not isinstance(value, _NUMBER_TYPES):
        raise ValueError(f"{str(value)[:40]} is not a number")
    return float(value)


def to_array(values: Any) -> np.ndarray:
    """Convert nested lists of numbers; None becomes NaN. Raises ValueError for other content."""
    try:
        return np.array(values, dtype=float)
    except TypeError:
        raise ValueError(f"{str(values)[:40]} is not a list of numbers") from None


def parse_scale(value: object) -> float | None:
    """Validate millimeters per pixel. None, 0 and NaN mean that there is no scale."""
    scale = to_float(value or 0)
    if scale < 0 or scale == math.inf:
        raise ValueError(f"its scale {scale} must be positive and finite")
    return scale if scale > 0 else None


def parse_box_corners(*coordinates: Any) -> tuple[float, float, float, float]:
    """Return left, top, right and bottom from x, y, x, y of any two opposite corners."""
    x1, y1, x2, y2 = map(to_float, coordinates)
    if not abs(x1) + abs(y1) + abs(x2) + abs(y2) < MAX_COORDINATE:
        raise ValueError(f"its box {[x1, y1, x2, y2]} must be finite and below {MAX_COORDINATE:g}")
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def parse_vertices(values: Any, min_count: int = 3) -> np.ndarray:
    """Validate pairs or a flat list of coordinates, and return them as (P, 2)."""
    flat = to_array(values).ravel()
    if flat.size % 2 or flat.size < 2 * min_count:
        raise ValueError(
            f"it has {flat.size} coordinates, not x and y of {min_count} or more points"
        )
    if not np.vdot(flat, flat) < flat.size * MAX_COORDINATE**2:
        raise ValueError(f"its coordinates must be finite and below {MAX_COORDINATE:g}")
    return flat.reshape(-1, 2)


def append_visibility(points: np.ndarray, visibility: ArrayLike = VISIBLE) -> np.ndarray:
    """Append a visibility column to (..., 2) `points`."""
    flagged = np.empty((*points.shape[:-1], 3))
    flagged[..., :2], flagged[..., 2] = points, visibility
    return flagged


def parse_image_size(width: Any, height: Any) -> tuple[int, int]:
    """Parse the image size that a label file states. Returns zeros if it is absent or invalid."""
    size = int(to_float(width or 0)), int(to_float(height or 0))
    return size if 0 < min(size) <= max(size) < MAX_COORDINATE else (0, 0)
