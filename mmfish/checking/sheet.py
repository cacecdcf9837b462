"""The contact sheet of a check's findings."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from mmfish.checking.findings import TITLES
from mmfish.checking.report import LISTED_PER_KIND, CheckReport
from mmfish.io.media.frames import format_frame_name, read_frames
from mmfish.io.media.images import write_image
from mmfish.io.output_guard import guard_files
from mmfish.visualization.contact_sheet import build_contact_sheet, draw_tile

DEFAULT_SHEET = Path("mmfish-check.jpg")


def write_contact_sheet(
    report: CheckReport, path: Path | None, overwrite: bool = False
) -> Path | None:
    """Draw the worst findings of each kind.

    Args:
        report: The result of a check.
        path: The image to write, which the output guard checks even if there is nothing to draw.
            None means DEFAULT_SHEET, which is touched only if there is something to draw.
        overwrite: Also replace a file that mmfish did not write. An input is never replaced.

    Returns:
        The file that was written, or None if no finding has a readable image.
    """
    tiles = _draw_tiles(report)
    if path is None and not tiles:
        return None
    path, splits = path or DEFAULT_SHEET, report.splits.values()
    inputs = [labels.source for labels in splits if labels.source.is_file()]
    inputs += [file for s in splits for f in s.frames for file in (f.path, f.mask_path) if file]
    with guard_files([path], inputs=inputs, overwrite=overwrite) as guard:
        if not tiles:
            return None
        with guard.replace_file(path) as scratch_path:
            write_image(scratch_path, build_contact_sheet(tiles))
    return path


def _draw_tiles(report: CheckReport) -> list[tuple[np.ndarray, str, str]]:
    """A close-up and two caption lines for each listed finding that has a readable image."""
    listed = [(n, f, f.frame) for n, f in report.get_worst_findings(LISTED_PER_KIND) if f.frame]
    images = read_frames(frame for _, _, frame in listed)
    tiles = []
    for (number, finding, frame), pixels in zip(listed, images, strict=True):
        if isinstance(pixels, np.ndarray):
            fish = frame.fish if finding.fish is None else frame.fish[finding.fish]
            tile = draw_tile(pixels, fish, report.skeleton, finding.fish is None)
            title = f"{number}. {TITLES[finding.kind]}"
            tiles.append((tile, title, format_frame_name(frame, frame.path.parent)))
    return tiles
