"""`mmfish review`: serve a local page on which labels are made, corrected or discarded."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmfish.annotation.assistant import Assistant
from mmfish.annotation.corrections import import_corrections
from mmfish.annotation.regions.session import draw_regions
from mmfish.annotation.server import serve_page
from mmfish.annotation.session import ReviewSession
from mmfish.annotation.state import ReviewState
from mmfish.annotation.tracks import is_track_result
from mmfish.autolabel.routes import DEFAULT_SEGMENTER
from mmfish.errors import MmfishError, validate_positive
from mmfish.extras import prepare_plugin, require_modules
from mmfish.io.files import to_path_list

logger = logging.getLogger(__name__)


def review(
    labels: str | Path,
    *,
    corrections: str | Path | Sequence[str | Path] = (),
    video: str | Path | None = None,
    regions: str | Path | None = None,
    rulers: str | Path | None = None,
    serve: bool = True,
    browser: bool = True,
    port: int = 0,
    minutes: float = 2,
    segmenter: str = DEFAULT_SEGMENTER,
) -> Path:
    """Import `corrections`, then serve the review page until Ctrl+C.

    Args:
        labels: Labels in any supported format, the result of `predict`, or unlabeled images: a
            directory of photos, or a video. For a result of `track`, identities are corrected.
        corrections: One or several label sets that were corrected in another tool or reviewed
            in an earlier round.
        video: The video or images of a `track` result, if they were moved.
        regions: Draw the regions for `track` on the video or photos `labels`, into this .json file.
        rulers: Draw the ruler lines for `measure` on the photos `labels`, into this directory.
        serve: Serve the page. If False, only import `corrections` and log the review's status.
        browser: Open the page in the default browser.
        port: Port on 127.0.0.1. 0 selects a free one.
        minutes: The time budget of each training run that the page starts.
        segmenter: The SAM or SAM 2 model that outlines a clicked fish: a Hugging Face name or a
            directory. It is loaded at the first click.

    Returns:
        The path of the COCO file of the reviewed frames. It exists once a frame is reviewed.
        For tracks, `regions` or `rulers`, the path that was edited.
    """
    if output := regions or rulers:
        if (regions and rulers) or corrections:
            raise MmfishError("Pass only one of regions, rulers and corrections.")
        return draw_regions(Path(labels), Path(output), bool(rulers), serve, port, browser)
    if is_track_result(Path(labels)) and not corrections:
        from mmfish.annotation.tracks.session import review_tracks  # imports pandas

        return review_tracks(Path(labels), video, serve, port, browser)
    if video:
        raise MmfishError(f"video (--video) needs a result of `track`, which {labels} is not.")
    validate_positive(minutes=minutes)
    with closing(ReviewState(Path(labels))) as state:
        _log_problems(state.labels.problems, labels)
        for path in to_path_list(corrections):
            imported = import_corrections(state, path)
            _log_problems(imported.problems, path)
            logger.info(
                f"{path}: {imported.changed_count:,} corrected frames are accepted, "
                f"{imported.unchanged_count:,} are unchanged, and {imported.added_count:,} that "
                f"{labels} lacks are added."
            )
        if serve:
            note = f"Each action is saved immediately in {state.directory}. Ctrl+C stops."
            outline_at = partial(_outline_point, segmenter)
            with closing(Assistant(state, _get_train_command, outline_at, minutes)) as assistant:
                serve_page(ReviewSession(state, assistant).create_page(), port, browser, note)
        state.flush_coco_export()  # also reads the steps of other servers
        logger.info(_format_summary(state.get_summary()))
    return state.coco_export.path


def _get_train_command() -> list[str]:
    prepare_plugin("Training")
    return [sys.executable, "-m", "mmfish", "train"]


def _outline_point(segmenter: str, pixels: np.ndarray, point: Sequence[float]) -> np.ndarray:
    require_modules("Outlining by a click", ("torch", "torchvision", "transformers"), "label")
    from mmfish.zero_shot.point_outliner import load_segmenter, outline_point

    return outline_point(load_segmenter(segmenter), pixels, point)


def _log_problems(problems: Sequence[str], path: str | Path) -> None:
    if len(problems) > 1:
        logger.warning(f"{problems[0]} `mmfish check {path}` lists all {len(problems):,} problems.")
    elif problems:
        logger.warning(problems[0])


def _format_summary(summary: dict[str, Any]) -> str:
    reviewed_count = summary["accepted"] + summary["corrected"]
    unreviewed_count = summary["total"] - reviewed_count - summary["discarded"]
    lines = [
        f"{reviewed_count:,} frames accepted or corrected, {summary['discarded']:,} discarded, "
        f"{unreviewed_count:,} unreviewed."
    ]
    if reviewed_count:
        training_count = reviewed_count + (unreviewed_count if summary["train_on_unseen"] else 0)
        lines.append(f"To train on {training_count:,} frames: {summary['command']}")
        lines.append(f"The reviewed frames as COCO: {summary['file']}")
    return "\n".join(lines)
