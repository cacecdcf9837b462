"""Reads an image's scale from a line that is drawn along a ruler and labeled with its length."""

from __future__ import annotations

import re

import numpy as np

from mmfish.io.named_columns import MM_PER_UNIT, normalize_unit

# Two clicks, each within half a pixel, then give the scale to about 1%.
MIN_RULER_PX = 50
MAX_SCALE_SPREAD = 0.02  # relative, among the scales of one image; chosen empirically

_RULER_LABEL = re.compile(
    r"(?P<name>ruler|scale(?:[ _-]?bar)?)?[\s_:=(-]*"
    r"(?:(?P<length>\d+(?:[.,]\d+)?)[\s_]*(?P<unit>[cm]?m|in|inch|inches)?\)?)?"
    r"[\s_-]*(?P<suffix>ruler|scale(?:[ _-]?bar)?)?",
    re.IGNORECASE,
)


def is_ruler_label(label: str) -> bool:
    """Return whether a line's label, such as `ruler 100 mm` or `10cm`, marks a ruler."""
    match = _RULER_LABEL.fullmatch(label)
    return bool(match and (match["name"] or match["unit"] or match["suffix"]))


def compute_ruler_scale(rulers: list[tuple[str, np.ndarray]]) -> float:
    """Return the mm per pixel of an image, from the label and (2, 2) ends of each ruler line.

    Raises:
        ValueError: A line has no length with a unit or is too short, or the lines disagree.
    """
    lengths = []
    for label, points in rulers:
        match = _RULER_LABEL.fullmatch(label)
        number = match["length"] if match and match["unit"] else "0"
        if re.search(r",\d{3}$", number):
            raise ValueError(f"the comma in {label!r} may mark decimals or thousands")
        if not (match and (length := float(number.replace(",", ".")))):
            raise ValueError(f"the line {label!r} needs a length and a unit, as in 'ruler 100 mm'")
        length_px = float(np.linalg.norm(points[-1] - points[0]))
        if len(points) != 2 or length_px < MIN_RULER_PX:
            raise ValueError(f"the line {label!r} needs 2 points at least {MIN_RULER_PX} px apart")
        lengths.append((length * MM_PER_UNIT[normalize_unit(match["unit"])], length_px))
    lengths_mm, lengths_px = np.transpose(lengths)
    scales = lengths_mm / lengths_px
    if scales.max() > (1 + MAX_SCALE_SPREAD) * scales.min():
        raise ValueError(f"its rulers give {scales.min():.4g} to {scales.max():.4g} mm per pixel")
    return float(lengths_mm.sum() / lengths_px.sum())
