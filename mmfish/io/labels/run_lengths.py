"""COCO's run-length masks, which brush tools and crowd regions use in place of polygons."""

from __future__ import annotations

import numpy as np

from mmfish.geometry.outlines import trace_outline
from mmfish.io.media.image_headers import MAX_PIXELS


def trace_run_lengths(counts: str | list[int], height: int, width: int) -> list[np.ndarray]:
    """Trace (P, 2) polygons from alternating background and foreground runs, column by column."""
    runs = np.array(_decode_counts(counts) if isinstance(counts, str) else counts, dtype=np.int64)
    if not 0 <= runs.min() <= runs.max() <= runs.sum() == height * width <= MAX_PIXELS:
        raise ValueError(f"its run lengths do not fill {width}x{height} pixels")
    # Only the columns that hold fish are expanded.
    first_column, runs[0] = divmod(runs[0], height)
    if len(runs) % 2:
        runs[-1] %= height
    columns = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height)
    outline = trace_outline(columns.T) if columns.size else []
    return [polygon + np.array([first_column, 0]) for polygon in outline]


def _decode_counts(text: str) -> list[int]:
    """Five bits per character, lowest first. From the fourth run on, differences are stored."""
    runs: list[int] = []
    value = bits = 0
    for character in text:
        code = ord(character) - 48
        value |= (code & 0x1F) << bits
        bits += 5
        if bits > 60:
            raise ValueError("its run lengths are damaged")
        if not code & 0x20:
            value -= (1 << bits) if code & 0x10 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs
